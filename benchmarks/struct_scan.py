"""Times a tile scan of structs with a Python operator beside its CUDA C++ twin. Needs a GPU.

Exits with 1 if it takes more than 1.05 times as long.
"""

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np
from common import time_interleaved
from cuda.core import LEGACY_DEFAULT_STREAM, LaunchConfig, Program, ProgramOptions, launch
from numba import cuda

import coopbench as cb
from coopbench.primitives.build import toolchain
from coopbench.primitives.machine.targets import current_gpu

AFFINE = np.dtype([("a", np.float32), ("b", np.float32)])
COUNT, ROUNDS = 1 << 26, 101


def then(first: Any, second: Any) -> tuple[float, float]:
    return second.a * first.a, second.a * first.b + second.b


def make_kernel(threads: int, per_thread: int) -> Any:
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

    return scan_tiles


def compile_twin(threads: int, per_thread: int, arch: str) -> Any:
    macros = [f"K_THREADS={threads}", f"K_ITEMS={per_thread}"]
    options = ProgramOptions(arch=arch, std="c++17", include_path=toolchain.include_dirs()[1:], define_macro=macros)
    return Program(Path(__file__).with_suffix(".cu").read_text(), "c++", options).compile("cubin")


def main() -> None:
    gpu = current_gpu()
    # Products of ±1 and sums of small whole numbers are exact, so the two outputs must be equal.
    data = (np.random.default_rng(0).integers(0, 2, 2 * COUNT, np.int8) * 2 - 1).astype(np.float32).view(AFFINE)
    src, ours, theirs = cuda.to_device(data), cuda.device_array_like(data), cuda.device_array_like(data)
    addresses = [array.__cuda_array_interface__["data"][0] for array in (src, theirs)]
    print(f"{gpu.gpu}, {toolchain.found_versions()}, {COUNT:,} pairs of float32, median of {ROUNDS}, times in ms")
    print("| Shape | Ours | C++ | Ratio |")
    ratios = []
    for threads, per_thread in ((128, 8), (64, 23)):
        blocks = -(-COUNT // (threads * per_thread))
        twin = compile_twin(threads, per_thread, gpu.arch.name).get_kernel("twin")
        runs = [
            functools.partial(make_kernel(threads, per_thread)[blocks, threads], src, ours),
            functools.partial(
                launch, LEGACY_DEFAULT_STREAM, LaunchConfig(grid=blocks, block=threads), twin, *addresses, COUNT
            ),
        ]
        python, cpp = (timing.time_ms for timing in time_interleaved(runs, ROUNDS))
        if not np.array_equal(ours.copy_to_host().view(np.float32), theirs.copy_to_host().view(np.float32)):
            sys.exit("The outputs differ.")
        ratios.append(python / cpp)
        print(f"| {threads} × {per_thread} | {python:.4f} | {cpp:.4f} | {ratios[-1]:.3f} |")
    sys.exit("Missed: at most 1.05 times the twin" if max(ratios) > 1.05 else 0)


if __name__ == "__main__":
    main()
