"""Holds `select`, `runs` and `bincount` to 0.95 of the speed of the toolkit's CUB. Needs a GPU, PyTorch and nvcc."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from contests import OURS, Algorithm, Contest, Cub, Times, main

import coopbench as cb
from coopbench.ops import registry
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.runtime.scalars import Untyped

ITEMS = 1 << 26
#: CUB keeps a histogram for each of its blocks in global memory, so it is not asked for more bins than this.
MOST_CUB_BINS = 1 << 20
SKEWS = ("uniform", "equal", "zipf", "half padding", "narrow")


def empty(length: int, dtype: Any = torch.int64) -> Any:
    return torch.empty(length, dtype=dtype, device="cuda")


def chance(probability: float) -> Any:
    """A bool for each item."""
    return torch.rand(ITEMS, device="cuda") < probability


def finished(result: Any, *inputs: Any) -> Any:
    """An entrant that does not wait for its count returns a function, which cuts its outputs to length."""
    return result() if callable(result) else result


class Select(NamedTuple):
    dtype: str
    density: float
    flag: str = "bool"

    @property
    def algorithms(self) -> list[Algorithm]:
        flag = "bool" if self.flag == "bool" else parse_dtype(self.flag).cpp
        return [Algorithm("DeviceSelect", parse_dtype(self.dtype), (f"FLAG={flag}",))]

    def contest(self) -> Contest:
        def counted(select: Any) -> Any:
            def entrant(x: Any, flags: Any) -> Any:
                out, count = torch.empty_like(x), empty(1)
                select(x, flags=flags, out=out, count=count)
                return lambda: out[: count.item()]

            return entrant

        cub = Cub(*self.algorithms)
        entrants = {
            OURS: counted(lambda x, flags, **outputs: cb.ops.select(x, flags, **outputs)),
            cub.name: counted(cub),
            f"{OURS}, waiting": cb.ops.select,
            "PyTorch": lambda x, flags: x[flags.bool()],
        }
        x = torch.randint(100, (ITEMS,), device="cuda").to(getattr(torch, self.dtype))
        return Contest(entrants, [x, chance(self.density).to(getattr(torch, self.flag))], finished)


class Runs(NamedTuple):
    dtype: str
    mean_length: int

    @property
    def algorithms(self) -> list[Algorithm]:
        return [Algorithm("DeviceRunLengthEncode", parse_dtype(self.dtype))]

    def contest(self) -> Contest:
        """Each entrant's outputs become the values and the lengths."""

        def counted(runs: Any, to_lengths: Any = torch.diff) -> Any:
            def entrant(x: Any) -> Any:
                values, offsets, count = torch.empty_like(x), empty(ITEMS + 1), empty(1)
                runs(x, values, offsets, count)
                return lambda: (values[: count.item()], to_lengths(offsets)[: count.item()])

            return entrant

        def launch_of_waiting_call(x: Any, values: Any, offsets: Any, count: Any) -> None:
            """With count=, the call would also fill the spare offsets, which CUB does not."""
            registry.callers()["runs"].run(
                ({"x": x, "count": Untyped(count.data_ptr())}, (), (), (values, offsets), None)
            )

        def waiting(x: Any) -> Any:
            values, offsets = cb.ops.runs(x)
            return lambda: (values, offsets.diff())

        cub = Cub(*self.algorithms)
        entrants = {
            OURS: counted(launch_of_waiting_call),
            cub.name: counted(
                lambda x, out, lengths, count: cub(x, out=out, indices=lengths, count=count), torch.clone
            ),
            f"{OURS}, with count=": counted(lambda x, *out: cb.ops.runs(x, count=out[2], out=out[:2])),
            f"{OURS}, waiting": waiting,
            "PyTorch": lambda x: torch.unique_consecutive(x, return_counts=True),
        }
        x = (chance(1 / self.mean_length).cumsum(0) % 100).to(getattr(torch, self.dtype))
        return Contest(entrants, [x], finished)


class Bincount(NamedTuple):
    dtype: str
    bins: int
    skew: str

    @property
    def algorithms(self) -> list[Algorithm]:
        return [Algorithm("DeviceHistogram", parse_dtype(self.dtype))] if self.bins <= MOST_CUB_BINS else []

    def data(self) -> Any:
        uniform = torch.randint(self.bins, (ITEMS,), device="cuda")
        if self.skew == "equal":
            return uniform.fill_(self.bins // 2)
        if self.skew == "zipf":
            # A bin's share falls as one over its number.
            return (self.bins ** torch.rand(ITEMS, device="cuda")).long() - 1
        if self.skew == "narrow":
            return self.bins // 2 + uniform % min(self.bins // 2, 200)
        if self.skew == "half padding":
            uniform.view(-1, 2048)[:, 1024:] = 0
        return uniform

    def contest(self) -> Contest:
        def count_with(cub: Cub, x: Any) -> Any:
            cub(x, k=self.bins, count=(counts := empty(self.bins, torch.int32)))
            return counts

        entrants = {OURS: lambda x: cb.ops.bincount(x, self.bins)}
        entrants |= {cub.name: functools.partial(count_with, cub) for cub in map(Cub, self.algorithms)}
        entrants["PyTorch"] = lambda x: torch.bincount(x, minlength=self.bins)
        return Contest(entrants, [self.data().to(getattr(torch, self.dtype))])


BENCHMARKS = {
    "select_flagged": [
        *(Select("float32", density) for density in (0.01, 0.1, 0.5, 0.9, 1.0)),
        *(Select(dtype, 0.5) for dtype in ("uint8", "int64")),
        Select("float32", 0.5, "int32"),
    ],
    "run_lengths": [
        *(Runs("int32", length) for length in (1, 2, 16, 1000, 1_000_000)),
        *(Runs(dtype, length) for dtype in ("float32", "int64") for length in (2, 1000)),
    ],
    "histograms": [
        *(Bincount("uint8", 256, skew) for skew in SKEWS),
        *(Bincount("int32", bins, skew) for bins in (16, 256, 2048, 50_257, 1 << 16, 1 << 20) for skew in SKEWS),
        *(Bincount("int64", bins, skew) for bins in (256, 1 << 24) for skew in ("uniform", "zipf")),
    ],
}


def targets(times: Mapping[Any, Times]) -> Iterator[tuple[str, bool]]:
    for case, each in times.items():
        if case.algorithms:
            yield f"{case}: 0.95 of CUB's speed", each.speed_up("CUB") >= 0.95
        if isinstance(case, Bincount):
            on_uniform = times[case._replace(skew="uniform")][OURS]
            yield f"{case}: 1.5 times its time on uniform items", each[OURS] <= 1.5 * on_uniform


if __name__ == "__main__":
    main(BENCHMARKS, targets)
