"""Holds `cb.ops` to its targets at shapes that programs bring. Needs a GPU, PyTorch and what newer_cub.py does.

Times are in µs. The targets are for an H100, and the script exits with 1 if one is missed or an output is wrong.
"""

import functools
import math
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cub_library
import newer_cub
import torch
from graph_timing import Call, compile_ahead, copy_time, microseconds, report

from coopbench.primitives.machine.targets import current_gpu

ITEMS = 1 << 26
#: For each count of rows, width and k: the best time of FlashInfer 0.7.8, DeepSelect, CUB 3.5 and 3.6 and PyTorch on
#: an H100, sorted and unsorted. The first two take many minutes to build, and are not timed here.
TOPK_PEERS = {
    (1, 128_256, 50): (24, 13),
    (256, 128_256, 50): (67, 67),
    (1, 131_072, 2048): (59, 17),
    (64, 32_768, 2048): (38, 22),
    (64, 131_072, 2048): (61, 61),
    (1024, 65_536, 2048): (354, 354),
    (256, 32_768, 256): (36, 36),
    (1024, 10_000, 100): (90, 79),
    (4096, 256, 8): (59, 59),
    (32_768, 2048, 32): (1378, 1378),
    (1, 1 << 24, 1000): (355, 79),
    (1, 1 << 24, 100_000): (390, 144),
}
CUB_3_5_WHOLE_SORT = 1413
TOPKS = [Call("topk", "float32", *shape, is_sorted) for shape in TOPK_PEERS for is_sorted in (True, False)]
PATTERNED = [*TOPKS[::2], Call("topk", "float32", 2048, 16_384, 50), Call("topk", "bfloat16", 64, 128_256, 50)]
PATTERNS = (
    "periodic",
    "rising",
    "falling",
    "equal",
    "narrow",
    "sine",
    "square wave",
    "one large in four",
    "mostly NaN",
)
#: Calls whose k is the last that some kernel takes.
K_LIMITS = [Call("topk", "float32", 1024, 65_536, k) for k in (64, 2048, 4096)]
K_LIMITS += [Call("topk", "float32", 8192, 2048, 64), Call("topk", "float32", 8, 65_536, 2048)]
PAST_K_LIMITS = [call._replace(k=call.k + 1) for call in K_LIMITS]
#: With the most µs that each may take.
ROW_SORTS = {
    Call("sort", "float32", ITEMS // 512, 512): 330,
    Call("sort", "float32", ITEMS // 2048, 2048): 400,
    Call("argsort", "bfloat16", ITEMS // 512, 512): 350,
    Call("argsort", "float32", ITEMS // 2048, 2048): 700,
}
ONE_ROW_SORTS = [Call("argsort", "float32", 1, width) for width in (32_768, 65_536, 128_256, 131_072)]
ONE_ROW_SORTS.append(Call("argsort", "int64", 1, 32_768, pattern="bytes"))
SOFTMAXES = [
    Call("softmax", dtype, *shape) for dtype in ("float32", "bfloat16") for shape in ((8192, 50_257), (4096, 128_256))
]
WHOLE_SORT = Call("sort", "float32", 1, ITEMS)
WHOLE_SCAN = Call("scan", "float32", 1, ITEMS)
CALLS = [*TOPKS, *PATTERNED, *K_LIMITS, *PAST_K_LIMITS, *ROW_SORTS, *ONE_ROW_SORTS, *SOFTMAXES, WHOLE_SORT, WHOLE_SCAN]


def cub_algorithms(call: Call) -> list[newer_cub.Algorithm]:
    if call in TOPKS:
        return newer_cub.topk_algorithms(call.rows, call.width, call.k, call.is_sorted)
    return {WHOLE_SORT: [newer_cub.SORT], WHOLE_SCAN: [newer_cub.REPEATABLE_SCAN]}.get(call, [])


@functools.cache
def library(algorithm: newer_cub.Algorithm) -> Path:
    return newer_cub.build(algorithm, current_gpu().arch.name)


@functools.cache
def ours(call: Call) -> float:
    """NaN if the output is wrong, which then misses any target."""
    x = call.data()
    return microseconds(lambda: call.ours(x)) if call.is_right(x, call.ours(x)) else math.nan


def pytorch(call: Call) -> float:
    x = call.data()
    return microseconds(lambda: call.pytorch(x))


def copy(call: Call) -> float:
    """Twice as many bytes can take less than twice as long."""
    moved_bytes = 2 * call.rows * call.width * getattr(torch, call.dtype).itemsize
    return min(copy_time(moved_bytes), copy_time(2 * moved_bytes) / 2)


def recorded(call: Call) -> float:
    """The best peer's time on an H100, which is not measured here."""
    if call == WHOLE_SORT:
        return CUB_3_5_WHOLE_SORT
    return TOPK_PEERS[call.rows, call.width, call.k][0 if call.is_sorted else 1]


def cub(call: Call) -> float:
    """The time of its fastest algorithm, or infinity if it has none for the call."""
    x = call.data()
    out = x.new_empty(call.rows, call.k or call.width)
    indices = torch.empty(call.rows, call.k, device="cuda", dtype=torch.int64)
    times = []
    for algorithm in cub_algorithms(call):
        run = cub_library.runner(library(algorithm), x, out, indices, *x.shape, out.shape[1])
        run()
        if call.k:
            # It may pick any of several equal keys.
            is_right = torch.equal(out.sort().values, x.topk(call.k).values.sort().values)
            is_right &= torch.equal(out, x.gather(1, indices))
        else:
            is_right = call.is_right(x, out)
        if not is_right:
            sys.exit(f"CUB's output is wrong for {call}")
        times.append(microseconds(run))
    return min(times, default=math.inf)


def results() -> Iterator[tuple[str, bool]]:
    """Each line of the report, and whether it meets its target."""
    speed_ups = []
    for call in TOPKS:
        peers = {"PyTorch": pytorch(call), "CUB": cub(call), "recorded": recorded(call)}
        speed_ups.append(min(peers.values()) / ours(call))
        times = ", ".join(f"{name} {time:.1f}" for name, time in peers.items())
        yield f"{call}: {ours(call):.1f}; {times}; {speed_ups[-1]:.2f} × the best", speed_ups[-1] >= 0.95
    yield f"topk, geometric mean: {statistics.geometric_mean(speed_ups):.2f} × the best", True
    for call in PATTERNED:
        ratios = {pattern: ours(call._replace(pattern=pattern)) / ours(call) for pattern in PATTERNS}
        listed = ", ".join(f"{pattern} {ratio:.2f}" for pattern, ratio in ratios.items())
        yield f"{call}, against random data: {listed}", all(ratio <= 3 for ratio in ratios.values())
    for below, above in zip(K_LIMITS, PAST_K_LIMITS, strict=True):
        yield f"{below}: {ours(below):.1f}, and for one more {ours(above):.1f}", 0.5 < ours(above) / ours(below) < 2
    for call, most in ROW_SORTS.items():
        yield f"{call}: {ours(call):.1f}", ours(call) <= most
    against = [(call, pytorch, 1.2) for call in ONE_ROW_SORTS] + [(call, copy, 0.85) for call in SOFTMAXES]
    against += [(WHOLE_SORT, cub, 1.0), (WHOLE_SORT, recorded, 1.0), (WHOLE_SCAN, cub, 1.15), (WHOLE_SCAN, copy, 0)]
    for call, peer, least in against:
        time = peer(call)
        yield (
            f"{call}: {ours(call):.1f}; {peer.__name__} {time:.1f}; {time / ours(call):.3f} ×",
            time / ours(call) >= least,
        )


def main() -> None:
    with ThreadPoolExecutor() as threads:
        list(threads.map(library, {algorithm for call in CALLS for algorithm in cub_algorithms(call)}))
    compile_ahead(CALLS)
    report(results())


if __name__ == "__main__":
    main()
