"""Holds `select`, `runs` and `bincount` to 0.95 of the speed of the toolkit's CUB. Needs a GPU, PyTorch and nvcc.

Times are in µs, for 2^26 items. Ours and CUB's are the GPU's time in a CUDA graph. PyTorch's calls wait for the GPU,
so they are timed with their waits, as are our own that wait.
It exits with 1 if a target is missed or an output is wrong.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cub_library
import torch
from graph_timing import Run, back_to_back, compile_ahead, microseconds, one_run, report

import coopbench as cb
from coopbench.benchmarking.peers import with_cub
from coopbench.ops import registry
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import current_gpu
from coopbench.primitives.runtime.scalars import Untyped

SOURCE = Path(__file__).with_suffix(".cu")
ITEMS = 1 << 26
LEAST_SPEED = 0.95
#: CUB keeps a histogram for each of its blocks in global memory, so it is not asked for more bins than this.
MOST_CUB_BINS = 1 << 20
#: Skewed items may take this many times as long to count as uniform ones.
MOST_SKEW_COST = 1.5
SKEWS = ("uniform", "equal", "zipf", "half padding", "narrow")

Times = dict[str, float]


class Peer(NamedTuple):
    """One build of CUB. `dtype` is the items'."""

    operation: str
    dtype: str
    flag: str = "bool"

    def build(self, arch: str) -> Path:
        flag = "bool" if self.flag == "bool" else parse_dtype(self.flag).cpp
        names = self.operation.upper(), f"ITEM={parse_dtype(self.dtype).cpp}", f"FLAG={flag}"
        return cub_library.build(SOURCE, [f"COOPBENCH_{name}" for name in names], arch, with_cub.version())

    def runner(self, x: Any, arrays: Sequence[Any], bins: int = 0) -> Run:
        addresses = (ctypes.c_void_p * len(arrays))(*(array.data_ptr() for array in arrays))
        return cub_library.runner(self.build(current_gpu().arch.name), x, addresses, len(x), bins)


def empty(length: int, dtype: str = "int64") -> Any:
    return torch.empty(length, dtype=getattr(torch, dtype), device="cuda")


def chance(probability: float) -> Any:
    """A bool for each item."""
    return torch.rand(ITEMS, device="cuda") < probability


def checked_time(run: Run, is_right: Run) -> float:
    """NaN if the output is wrong, which then misses any target. The check sees what the last replay wrote."""
    time = microseconds(run)
    return time if is_right() else math.nan


class Select(NamedTuple):
    dtype: str
    density: float
    flag: str = "bool"

    @property
    def peer(self) -> Peer:
        return Peer("select", self.dtype, self.flag)

    def compile(self) -> None:
        cb.ops.select(empty(ITEMS, self.dtype), empty(ITEMS, self.flag), count=empty(1))

    def times(self) -> Times:
        x = torch.randint(100, (ITEMS,), device="cuda").to(getattr(torch, self.dtype))
        mask = chance(self.density)
        flags = mask.to(getattr(torch, self.flag))
        expected = x[mask]
        out, count = torch.empty_like(x), empty(1)

        def is_right() -> bool:
            matches = count.item() == len(expected) and torch.equal(out[: len(expected)], expected)
            out.zero_()
            count.fill_(-1)
            return bool(matches)

        return {
            "ours": checked_time(lambda: cb.ops.select(x, flags, count=count, out=out), is_right),
            "CUB": checked_time(self.peer.runner(x, [flags, out, count]), is_right),
            "ours, waiting": back_to_back(lambda: cb.ops.select(x, flags)),
            "PyTorch": back_to_back(lambda: x[mask]),
        }


class Runs(NamedTuple):
    dtype: str
    mean_length: int

    @property
    def peer(self) -> Peer:
        return Peer("runs", self.dtype)

    def compile(self) -> None:
        x = empty(ITEMS, self.dtype)
        cb.ops.runs(x)
        cb.ops.runs(x, count=empty(1))

    def times(self) -> Times:
        x = (chance(1 / self.mean_length).cumsum(0) % 100).to(getattr(torch, self.dtype))
        expected, lengths = torch.unique_consecutive(x, return_counts=True)
        runs = len(expected)
        values, offsets, count = torch.empty_like(x), empty(ITEMS + 1), empty(1)

        def matches(found_lengths: Any) -> bool:
            is_right = count.item() == runs and torch.equal(values[:runs], expected)
            is_right = is_right and torch.equal(found_lengths[:runs], lengths)
            for array in (values, offsets, count):
                array.fill_(101)
            return bool(is_right)

        def has_offsets() -> bool:
            return offsets[0].item() == 0 and matches(offsets.diff())

        def launch_of_waiting_call() -> None:
            """With count=, the call would also fill the spare offsets, which CUB does not."""
            inputs = {"x": x, "count": Untyped(count.data_ptr())}
            registry.callers()["runs"].run((inputs, (), (), (values, offsets), None))

        return {
            "ours": checked_time(launch_of_waiting_call, has_offsets),
            "CUB": checked_time(self.peer.runner(x, [values, offsets, count]), lambda: matches(offsets)),
            "ours, with count=": checked_time(
                lambda: cb.ops.runs(x, count=count, out=(values, offsets)),
                lambda: bool((offsets[runs:] == ITEMS).all()) and has_offsets(),
            ),
            "ours, waiting": back_to_back(lambda: cb.ops.runs(x)),
            "PyTorch": back_to_back(lambda: torch.unique_consecutive(x, return_counts=True)),
        }


class Bincount(NamedTuple):
    dtype: str
    bins: int
    skew: str

    @property
    def peer(self) -> Peer:
        return Peer("bincount", self.dtype)

    def compile(self) -> None:
        cb.ops.bincount(empty(ITEMS, self.dtype), self.bins)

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

    def times(self) -> Times:
        x = self.data().to(getattr(torch, self.dtype))
        expected = torch.bincount(x, minlength=self.bins)
        counts, narrow_counts = empty(self.bins), empty(self.bins, "int32")
        times = {
            "ours": checked_time(lambda: cb.ops.bincount(x, self.bins, out=counts), lambda: counts.equal(expected))
        }
        if self.bins <= MOST_CUB_BINS:
            run = self.peer.runner(x, [narrow_counts], self.bins)
            times["CUB"] = checked_time(run, lambda: narrow_counts.long().equal(expected))
        return times | {"PyTorch": one_run(lambda: torch.bincount(x, minlength=self.bins))}


Case = Select | Runs | Bincount
CASES: list[Case] = [
    *(Select("float32", density) for density in (0.01, 0.1, 0.5, 0.9, 1)),
    *(Select(dtype, 0.5) for dtype in ("uint8", "int64")),
    Select("float32", 0.5, "int32"),
    *(Runs("int32", length) for length in (1, 2, 16, 1000, 1_000_000)),
    *(Runs(dtype, length) for dtype in ("float32", "int64") for length in (2, 1000)),
    *(Bincount("uint8", 256, skew) for skew in SKEWS),
    *(Bincount("int32", bins, skew) for bins in (16, 256, 2048, 50_257, 1 << 16, 1 << 20) for skew in SKEWS),
    *(Bincount("int64", bins, skew) for bins in (256, 1 << 24) for skew in ("uniform", "zipf")),
]


def compile_all() -> None:
    """Fill the caches of both sides at once."""
    arch = current_gpu().arch.name
    # The cases of one peer share our kernels too, but for a bincount's second kernel.
    distinct = {(case.peer, isinstance(case, Bincount) and case.bins >= 1 << 16): case for case in CASES}
    with ThreadPoolExecutor(len(CASES)) as threads:
        libraries = threads.map(lambda peer: peer.build(arch), {case.peer for case in CASES})
        compile_ahead(distinct.values())
        list(libraries)


def results() -> Iterator[tuple[str, bool]]:
    """Each line of the report, and whether it meets its target."""
    ours: dict[Case, float] = {}
    for case in CASES:
        torch.manual_seed(0)
        times = case.times()
        ours[case] = times["ours"]
        line = f"{case}: " + ", ".join(f"{name} {time:.1f}" for name, time in times.items())
        is_met = not any(map(math.isnan, times.values()))
        if "CUB" in times:
            line += f"; {times['CUB'] / ours[case]:.2f} × CUB"
            is_met &= times["CUB"] / ours[case] >= LEAST_SPEED
        if isinstance(case, Bincount):
            is_met &= ours[case] <= MOST_SKEW_COST * ours[case._replace(skew="uniform")]
        yield line, is_met


def main() -> None:
    compile_all()
    report(results())


if __name__ == "__main__":
    main()
