"""Times each tuned tile workload beside its CUDA C++ twin, CUB's defaults and memcpy. Needs a GPU.

With `--compiler numba-cuda-mlir`, the kernels are that compiler's. Exits with 1 if a target is missed.
"""

import argparse
import functools
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from common import ROUNDS, open_bench, time_interleaved
from cuda.bindings import driver
from cuda.core import LEGACY_DEFAULT_STREAM, LaunchConfig, Program, ProgramOptions, launch

import coopbench as cb
from coopbench.primitives import frontends
from coopbench.primitives.build import toolchain
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import current_gpu
from coopbench.primitives.policy.knobs import tile_size
from coopbench.primitives.wrappers.policies import all_knobs, default_policy
from coopbench.tuning.measure.bench import Bench
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.measure.instruments import Action
from coopbench.tuning.workload.workload import Workload
from coopbench.workloads.kernels import CUB_WORKLOADS

MOST_RATIOS = {frontends.NUMBA_CUDA: 1.02, frontends.MLIR: 1.03}


def compile_twin(workload: Workload, policy: cb.Policy, arch: str) -> Any:
    knobs = [f"K_{knob.name.upper()}={knob.cpp(policy.knobs)}" for knob in all_knobs(workload.collective(INT32))]
    macros = [f"K_{workload.name.upper()}", *knobs]
    options = ProgramOptions(arch=arch, std="c++17", include_path=toolchain.include_dirs()[1:], define_macro=macros)
    return Program(Path(__file__).with_name("twins.cu").read_text(), "c++", options).compile("cubin")


def numba_launcher(bench: Bench, kernel: Any, policy: cb.Policy) -> Action:
    """An ordinary launch of the `@cuda.jit` kernel, on the bench's memory."""
    views = [
        {"shape": b.view.shape, "typestr": "<i4", "data": (b.address, False), "version": 3}
        for b in bench.buffers.values()
    ]
    arrays = [frontends.active().cuda.as_cuda_array(SimpleNamespace(__cuda_array_interface__=view)) for view in views]
    blocks = -(-arrays[0].size // tile_size(policy.knobs))
    return functools.partial(kernel[blocks, policy.knobs["threads_per_block"]], *arrays)


def compare(workload: Workload, size: int | None, case: Case, bench: Bench, most_ratio: float) -> list[str]:
    """Print one row, and return the targets that it misses."""
    arch, items = current_gpu().arch, case.arrays["src"].size
    src, dst = (buffer.address for buffer in bench.buffers.values())
    policy = cb.find_policy(workload.name, INT32, size=size)
    defaults = default_policy(workload.collective(INT32), size, arch)
    threads, tile = policy.knobs["threads_per_block"], tile_size(policy.knobs)
    kernel = workload.kernel(INT32, size, policy)
    twin = compile_twin(workload, policy, arch.name).get_kernel("twin")
    config = LaunchConfig(grid=-(-items // tile), block=threads)
    runs = [
        numba_launcher(bench, kernel, policy),
        functools.partial(launch, LEGACY_DEFAULT_STREAM, config, twin, src, dst, items),
        numba_launcher(bench, workload.kernel(INT32, size, defaults), defaults),
    ]
    for run, its_policy in zip(runs, (policy, policy, defaults), strict=True):
        bench.expect(case.expected(its_policy.knobs))
        if fault := bench.check_action(run):
            sys.exit(f"{workload.name}: {fault}")
    runs.append(lambda: driver.cuMemcpyDtoDAsync(dst, src, 4 * items, 0))
    ours, cpp, stock, memcpy = (timing.time_ms for timing in time_interleaved(runs, ROUNDS))
    calls = len(re.findall(r"\bcall\b", *kernel.inspect_lto_ptx().values()))
    (local,), twin_local = kernel.get_local_mem_per_thread().values(), twin.attributes.local_size_bytes
    share = (items + case.expected(policy.knobs)["dst"].values.size) / (2 * items) * memcpy / ours
    print(
        f"| {workload.name} | {size or 'free'} | {threads} × {policy.knobs['items_per_thread']} | {ours:.4f} "
        f"| {cpp:.4f} | {ours / cpp:.3f} | {stock:.4f} | {stock / ours:.2f} | {memcpy:.4f} | {share:.1%} "
        f"| {calls} | {local} / {twin_local} |"
    )
    targets = {
        f"at most {most_ratio} times its twin": ours <= most_ratio * cpp,
        "no call": calls == 0,
        "no local memory unless the twin has it": not local or twin_local > 0,
        "97% of memcpy": workload.name not in ("copy", "scan") or share >= 0.97,
        "1.7 times CUB's defaults": workload.name != "radix_sort" or stock / ours >= 1.7,
    }
    return [f"{workload.name}, tile {size or 'free'}: {target}" for target, met in targets.items() if not met]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", choices=MOST_RATIOS, default=frontends.NUMBA_CUDA)
    compiler = parser.parse_args().compiler
    # The workloads take the one compiler that is loaded.
    frontends.load(compiler)
    print(f"{current_gpu().gpu}, {compiler}, {toolchain.found_versions()}, int32, median of {ROUNDS}, times in ms")
    print("| Workload | Tile | Shape | Ours | C++ | Ratio | Defaults | Gain | memcpy | Share | Calls | Local bytes |")
    missed = []
    for workload in CUB_WORKLOADS.values():
        with open_bench(workload, INT32) as (case, bench):
            for size in [2048] if workload.collective(INT32).fixed_tile else [None, 2048]:
                missed += compare(workload, size, case, bench, MOST_RATIOS[compiler])
    sys.exit("Missed: " + "; ".join(missed) if missed else 0)


if __name__ == "__main__":
    main()
