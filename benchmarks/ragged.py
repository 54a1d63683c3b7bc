"""Holds the operations on segments to their targets beside CUB 3.6. Needs a GPU, PyTorch, nvcc and that CUB."""

import functools
import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from contests import OURS, Algorithm, Contest, Cub, Times, main, newer_cub

import coopbench as cb

ITEMS = 1 << 26
LONGEST_ZIPF = 2_000_000
OPERATIONS = ("reduce", "scan", "sort")
LENGTHS = {
    "under 20": lambda rng: rng.integers(0, 20, ITEMS // 9),
    "under 200": lambda rng: rng.integers(0, 200, ITEMS // 90),
    "Zipf 1.5": lambda rng: np.minimum(rng.zipf(1.5, ITEMS // 1000), LONGEST_ZIPF),
    "Zipf 2": lambda rng: np.minimum(rng.zipf(2, ITEMS // 6), LONGEST_ZIPF),
    "one segment": lambda rng: np.array([ITEMS]),
}


@functools.cache
def offsets_of(lengths: str) -> Any:
    ends = LENGTHS[lengths](np.random.default_rng(0)).cumsum()
    return torch.tensor(np.r_[0, ends[ends < ITEMS], ITEMS]).int().cuda()


class Segments(NamedTuple):
    operation: str
    lengths: str

    @property
    def algorithms(self) -> list[Algorithm]:
        return [newer_cub(f"DeviceSegmented{self.operation.title()}")]

    def contest(self) -> Contest:
        cub = Cub(*self.algorithms)

        def in_cub(x: Any, offsets: Any) -> Any:
            out = x.new_empty(len(offsets) - 1 if self.operation == "reduce" else ITEMS)
            cub(x, len(offsets) - 1, out=out, offsets=offsets)
            return out

        entrants = {OURS: lambda x, offsets: getattr(cb.ops, self.operation)(x, offsets=offsets), cub.name: in_cub}
        x = torch.randn(ITEMS, device="cuda")
        # The items of a sum are small integers, so any order of adding them is exact.
        return Contest(
            entrants, [x if self.operation == "sort" else torch.randint_like(x, -3, 4), offsets_of(self.lengths)]
        )


BENCHMARKS = {"ragged": [Segments(operation, lengths) for operation in OPERATIONS for lengths in LENGTHS]}


def targets(times: Mapping[Segments, Times]) -> Iterator[tuple[str, bool]]:
    for operation in OPERATIONS:
        speed_ups = [each.speed_up("CUB") for case, each in times.items() if case.operation == operation]
        yield f"{operation}: CUB's speed for all lengths", min(speed_ups) >= 1
        yield f"{operation}: 1.5 times CUB's speed in the mean", statistics.geometric_mean(speed_ups) >= 1.5


if __name__ == "__main__":
    main(BENCHMARKS, targets)
