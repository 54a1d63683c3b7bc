"""Times each tuned tile workload, and a scan of structs with a Python operator, beside its C++ twin. Needs a GPU.

With `--compiler numba-cuda-mlir`, the workloads' kernels are that compiler's.
"""

import argparse
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import report
from cuda.core import LEGACY_DEFAULT_STREAM, LaunchConfig, Program, ProgramOptions, launch

import coopbench as cb
from coopbench.primitives import frontends
from coopbench.primitives.build import toolchain
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import current_gpu
from coopbench.primitives.policy.knobs import tile_size
from coopbench.primitives.wrappers.policies import all_knobs, default_policy
from coopbench.results.records import DEFAULTS, OURS
from coopbench.workloads.kernels import CUB_WORKLOADS

ITEMS = 1 << 26
ROUNDS = 101
MOST_RATIOS = {frontends.NUMBA_CUDA: 1.02, frontends.MLIR: 1.03}
AFFINE = np.dtype([("a", np.float32), ("b", np.float32)])


def grid_of(policy: cb.Policy) -> tuple[int, int]:
    return -(-ITEMS // tile_size(policy.knobs)), policy.knobs["threads_per_block"]


def twin(file: str, macros: Iterable[str], policy: cb.Policy) -> tuple[Any, Callable[[Any, Any], None]]:
    """The C++ kernel, and its launch."""
    arch = current_gpu().arch.name
    options = ProgramOptions(arch=arch, std="c++17", include_path=toolchain.include_dirs()[1:], define_macro=[*macros])
    kernel = Program(Path(__file__).with_name(file).read_text(), "c++", options).compile("cubin").get_kernel("twin")
    blocks, threads = grid_of(policy)
    config = LaunchConfig(grid=blocks, block=threads)

    def run(*arrays: Any) -> None:
        launch(LEGACY_DEFAULT_STREAM, config, kernel, *(each.device_ctypes_pointer.value for each in arrays), ITEMS)

    return kernel, run


def race(name: str, entrants: dict[str, Any], inputs: tuple[Any, Any], policy: cb.Policy, **point: Any) -> Any:
    point["shape"] = f"{policy.knobs['threads_per_block']} × {policy.knobs['items_per_thread']}"
    return cb.bench(entrants, lambda **_: inputs, [point], name=name, rounds=ROUNDS, rtol=0).set_index("entrant")


def workloads(compiler: str) -> Iterator[tuple[str, bool]]:
    # The workloads take the one compiler that is loaded.
    cuda = frontends.load(compiler).cuda
    src = cuda.to_device(np.random.default_rng(0).integers(-(2**31), 2**31, ITEMS, np.int32))
    for name, workload in CUB_WORKLOADS.items():
        collective = workload.collective(INT32)
        for size in [2048] if collective.fixed_tile else [None, 2048]:
            policy = cb.find_policy(name, INT32, size=size)
            ours = workload.kernel(INT32, size, policy)
            knobs = [f"K_{knob.name.upper()}={knob.cpp(policy.knobs)}" for knob in all_knobs(collective)]
            theirs, in_cpp = twin("twins.cu", [f"K_{name.upper()}", *knobs], policy)
            entrants = {OURS: ours[grid_of(policy)], "C++": in_cpp}
            # With another tile, the defaults would give another answer.
            if size:
                defaults = default_policy(collective, size, current_gpu().arch)
                entrants[DEFAULTS] = workload.kernel(INT32, size, defaults)[grid_of(defaults)]
            dst = cuda.device_array(grid_of(policy)[0] if name == "reduce" else ITEMS, np.int32)
            rows = race("twins", entrants, (src, dst), policy, compiler=compiler, kernel=name, tile=str(size or "free"))
            (local_bytes,) = ours.get_local_mem_per_thread().values()
            targets = {
                "right outputs": (rows.status == "ok").all(),
                f"{MOST_RATIOS[compiler]} times its twin's time": rows.speed_up["C++"] <= MOST_RATIOS[compiler],
                "no call": not re.search(r"\bcall\b", *ours.inspect_lto_ptx().values()),
                "no local memory unless the twin has it": not local_bytes or theirs.attributes.local_size_bytes > 0,
                "97% of memcpy": name not in ("copy", "scan") or rows.ceiling_share[OURS] >= 0.97,
                "1.7 times the defaults' speed": name != "radix_sort" or rows.speed_up[DEFAULTS] <= 1 / 1.7,
            }
            yield from ((f"{name}, tile {size or 'free'}: {target}", is_met) for target, is_met in targets.items())


def then(first: Any, second: Any) -> tuple[float, float]:
    return second.a * first.a, second.a * first.b + second.b


def struct_scan(threads: int, per_thread: int) -> tuple[str, bool]:
    from numba import cuda

    policy = cb.Policy({"threads_per_block": threads, "items_per_thread": per_thread})
    load = cb.block.load(AFFINE, algorithm="warp_transpose", cache_modifier="default", policy=policy)
    scan = cb.block.inclusive_scan(AFFINE, algorithm="warp_scans", op=then, policy=policy)
    store = cb.block.store(AFFINE, algorithm="warp_transpose", cache_modifier="default", policy=policy)

    @cuda.jit
    def scan_tiles(src: Any, dst: Any) -> None:
        start = cuda.blockIdx.x * scan.tile_size
        items = cuda.local.array(scan.items_per_thread, AFFINE)
        load(src[start:], items)
        scan(items, items)
        store(dst[start:], items)

    _, in_cpp = twin("struct_scan.cu", [f"K_THREADS={threads}", f"K_ITEMS={per_thread}"], policy)
    # Products of ±1 and sums of small whole numbers are exact, so the two outputs must be equal.
    data = (np.random.default_rng(0).integers(0, 2, 2 * ITEMS, np.int8) * 2 - 1).astype(np.float32).view(AFFINE)
    inputs = cuda.to_device(data), cuda.device_array_like(data)
    rows = race("struct_scan", {OURS: scan_tiles[grid_of(policy)], "C++": in_cpp}, inputs, policy)
    return f"the scan of structs at {threads} × {per_thread}: 1.05 times its twin's time", rows.speed_up["C++"] <= 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", choices=MOST_RATIOS, default=frontends.NUMBA_CUDA)
    compiler = parser.parse_args().compiler
    targets = list(workloads(compiler))
    if compiler == frontends.NUMBA_CUDA:
        targets += [struct_scan(128, 8), struct_scan(64, 23)]
    report(targets)


if __name__ == "__main__":
    main()
