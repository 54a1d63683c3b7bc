"""Holds the operations on segments to their targets beside CUB 3.6. Needs a GPU, PyTorch and what newer_cub.py does.

Times are in µs, for 2^26 float32 items and int32 offsets. It exits with 1 if a target is missed or an output is wrong.
"""

import math
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cub_library
import newer_cub
import numpy as np
import torch
from graph_timing import Run, back_to_back, copy_time, microseconds, one_run, report

import coopbench as cb
from coopbench.primitives.machine.targets import current_gpu

ITEMS = 1 << 26
LONGEST_ZIPF = 2_000_000
PEERS = {
    name: newer_cub.Algorithm(f"device_segmented_{name}", (name.upper(),), Path(__file__).with_suffix(".cu"))
    for name in ("reduce", "scan", "sort")
}
# A peer that takes longer than this is timed once.
_SLOW_MICROSECONDS = 20_000


def layouts() -> dict[str, Any]:
    """The offsets for each kind of lengths."""
    rng = np.random.default_rng(0)
    lengths = {
        "under 20": rng.integers(0, 20, ITEMS // 9),
        "under 200": rng.integers(0, 200, ITEMS // 90),
        "Zipf 1.5": np.minimum(rng.zipf(1.5, ITEMS // 1000), LONGEST_ZIPF),
        "Zipf 2": np.minimum(rng.zipf(2, ITEMS // 6), LONGEST_ZIPF),
        "one segment": np.array([ITEMS]),
    }
    ends = {name: each.cumsum() for name, each in lengths.items()}
    return {name: torch.tensor(np.r_[0, each[each < ITEMS], ITEMS]).int().cuda() for name, each in ends.items()}


def expected(operation: str, x: Any, offsets: Any) -> Any:
    """The items of a sum are small integers, so any order of adding them is exact."""
    bounds = offsets.long()
    owners = torch.repeat_interleave(bounds.diff())
    if operation == "sort":
        keys, order = x.sort()
        return keys[owners[order].argsort(stable=True)]
    before = torch.nn.functional.pad(x.double().cumsum(0), (1, 0))
    return (before[bounds].diff() if operation == "reduce" else before[1:] - before[bounds][owners]).float()


def peer_time(run: Run) -> float:
    """CUB's sort waits for the GPU, so no peer is timed in a graph."""
    once = one_run(run)
    return once if once > _SLOW_MICROSECONDS else back_to_back(run)


def times(operation: str, library: Path, offsets: Any) -> tuple[float, float]:
    """Ours and CUB's. A wrong output gives NaN, which then misses any target."""
    x = (
        torch.randn(ITEMS, device="cuda")
        if operation == "sort"
        else torch.randint(-3, 4, (ITEMS,), device="cuda").float()
    )
    right = expected(operation, x, offsets)
    ours, theirs = torch.empty_like(right), torch.empty_like(right)
    own_time = microseconds(lambda: getattr(cb.ops, operation)(x, offsets=offsets, out=ours))
    cub_time = peer_time(cub_library.runner(library, x, theirs, offsets, ITEMS, len(offsets) - 1))
    return own_time if ours.equal(right) else math.nan, cub_time if theirs.equal(right) else math.nan


def results() -> Iterator[tuple[str, bool]]:
    """Each line of the report, and whether it meets its target."""
    arch = current_gpu().arch.name
    with ThreadPoolExecutor() as threads:
        libraries = dict(zip(PEERS, threads.map(lambda peer: newer_cub.build(peer, arch), PEERS.values()), strict=True))
    copy = copy_time(8 * ITEMS)
    all_offsets = layouts()
    for operation, library in libraries.items():
        speed_ups = []
        for name, offsets in all_offsets.items():
            ours, theirs = times(operation, library, offsets)
            speed_ups.append(theirs / ours)
            moved = ITEMS + len(offsets) + (len(offsets) if operation == "reduce" else ITEMS)
            share = copy * moved / (2 * ITEMS) / ours
            line = f"{operation}, {name}: {ours:.0f}; CUB {theirs:.0f}; {speed_ups[-1]:.2f} ×; {share:.2f} of a copy"
            yield line, speed_ups[-1] >= 1
        mean = math.exp(statistics.fmean(map(math.log, speed_ups)))
        yield f"{operation}, geometric mean: {mean:.2f} ×", mean >= 1.5


def main() -> None:
    report(results())


if __name__ == "__main__":
    main()
