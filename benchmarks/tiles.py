"""Times each tuned tile workload beside its CUDA C++ twin, CUB's defaults and memcpy. Needs a GPU.

Exits with 1 if a target is missed.
"""

import functools
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cuda.core import LEGACY_DEFAULT_STREAM, LaunchConfig, Program, ProgramOptions, launch
from numba import cuda

import coopbench as cb
from coopbench.primitives import toolchain
from coopbench.primitives.dtypes import INT32
from coopbench.primitives.knobs import tile_size
from coopbench.primitives.policies import all_knobs, default_policy
from coopbench.primitives.targets import current_gpu
from coopbench.tuning.bench import Bench
from coopbench.tuning.timing import Action, time_interleaved
from coopbench.tuning.workload import Workload
from coopbench.workloads import WORKLOADS

ROUNDS = 101


def compile_twin(workload: Workload, policy: cb.Policy, arch: str) -> Any:
    knobs = [f"K_{knob.name.upper()}={knob.cpp(policy.knobs)}" for knob in all_knobs(workload.primitive(INT32))]
    macros = [f"K_{workload.name.upper()}", *knobs]
    options = ProgramOptions(arch=arch, std="c++17", include_path=toolchain.include_dirs()[1:], define_macro=macros)
    return Program(Path(__file__).with_name("twins.cu").read_text(), "c++", options).compile("cubin")


def numba_launcher(bench: Bench, kernel: Any, policy: cb.Policy) -> Action:
    """An ordinary launch of the `@cuda.jit` kernel, on the bench's memory."""
    views = [
        {"shape": (bench.items,), "typestr": "<i4", "data": (at, False), "version": 3} for at in (bench.src, bench.dst)
    ]
    arrays = [cuda.as_cuda_array(SimpleNamespace(__cuda_array_interface__=view)) for view in views]
    blocks = -(-bench.items // tile_size(policy.knobs))
    return functools.partial(kernel[blocks, policy.knobs["threads_per_block"]], *arrays)


def compare(workload: Workload, size: int | None, bench: Bench) -> list[str]:
    """Print one row, and return the targets that it misses."""
    arch = current_gpu().arch
    policy = cb.find_policy(workload.name, INT32, size=size)
    defaults = default_policy(workload.primitive(INT32), size, arch)
    threads, tile = policy.knobs["threads_per_block"], tile_size(policy.knobs)
    kernel = workload.kernel(INT32, policy)
    twin = compile_twin(workload, policy, arch.name).get_kernel("twin")
    config = LaunchConfig(grid=-(-bench.items // tile), block=threads)
    runs = [
        numba_launcher(bench, kernel, policy),
        functools.partial(launch, LEGACY_DEFAULT_STREAM, config, twin, bench.src, bench.dst, bench.items),
        numba_launcher(bench, workload.kernel(INT32, defaults), defaults),
    ]
    for run, its_tile in zip(runs, (tile, tile, tile_size(defaults.knobs)), strict=True):
        if fault := bench.check(run, its_tile):
            sys.exit(f"{workload.name}: {fault}")
    ours, cpp, stock, memcpy = (timing.time_ms for timing in time_interleaved([*runs, bench.memcpy], ROUNDS))
    calls = len(re.findall(r"\bcall\b", *kernel.inspect_lto_ptx().values()))
    (local,), twin_local = kernel.get_local_mem_per_thread().values(), twin.attributes.local_size_bytes
    share = (bench.items + workload.output_count(bench.items, tile)) / (2 * bench.items) * memcpy / ours
    print(
        f"| {workload.name} | {size or 'free'} | {threads} × {policy.knobs['items_per_thread']} | {ours:.4f} "
        f"| {cpp:.4f} | {ours / cpp:.3f} | {stock:.4f} | {stock / ours:.2f} | {memcpy:.4f} | {share:.1%} "
        f"| {calls} | {local} / {twin_local} |"
    )
    targets = {
        "at most 1.02 times its twin": ours <= 1.02 * cpp,
        "no call": calls == 0,
        "no local memory unless the twin has it": not local or twin_local > 0,
        "97% of memcpy": workload.name not in ("copy", "scan") or share >= 0.97,
        "1.7 times CUB's defaults": workload.name != "radix_sort" or stock / ours >= 1.7,
    }
    return [f"{workload.name}, tile {size or 'free'}: {target}" for target, met in targets.items() if not met]


def main() -> None:
    print(f"{current_gpu().gpu}, {toolchain.found_versions()}, int32, median of {ROUNDS}, times in ms")
    print("| Workload | Tile | Shape | Ours | C++ | Ratio | Defaults | Gain | memcpy | Share | Calls | Local bytes |")
    missed = []
    for workload in WORKLOADS.values():
        bench = Bench(workload, INT32)
        for size in [2048] if workload.primitive(INT32).fixed_tile else [None, 2048]:
            missed += compare(workload, size, bench)
        bench.close()
    sys.exit("Missed: " + "; ".join(missed) if missed else 0)


if __name__ == "__main__":
    main()
