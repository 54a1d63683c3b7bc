"""Writes the GPU's figures into the README and docs/benchmarks.md, from the shipped records.

A page has `<!-- figures: NAME -->` and `<!-- end -->` around the text that the function of that name gives.
"""

import ast
import functools
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from coopbench.results import paths
from coopbench.results.records import DEFAULTS, MEMCPY, OURS, Study, Trial, read_records
from coopbench.results.reports.noise import SLOWER, verdict_on

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "docs/benchmarks.md"]
H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
WHOLE = 1 << 26
NAMES = {"argsort": "Sort with indices", "sort": "Sort of keys", "topk": "Top-k", "softmax": "Softmax"}
NAMES |= {"scan": "Scan", "reduce": "Sum", "kth": "Median"}
LIBRARIES = ("CUB", "PyTorch", "CuPy", "Triton")
ABSENT = "\N{EN DASH}"
_BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


class Point:
    """One record. Its axes are its attributes. A peer's name stands for the fastest entrant whose name starts so."""

    def __init__(self, study: Study, trials: Sequence[Trial]) -> None:
        problem = study.problem
        self.study = study
        self._axes = study.point or {"operation": problem.workload[4:], "dtype": problem.dtype, "size": problem.size}
        self._trials = sorted((trial for trial in trials if trial.time_ms), key=lambda trial: trial.cost)
        self.ours = next(trial for trial in self._trials if trial.entrant == OURS)
        self.us = 1000 * self.ours.cost
        self.share = study.bytes_moved / self.us / 1000 / study.memcpy_gb_per_s

    def __getattr__(self, axis: str) -> Any:
        return self._axes[axis]

    def peer(self, *names: str) -> Trial | None:
        return next((trial for trial in self._trials if trial.entrant.startswith(names)), None)

    def speed_up(self, *names: str) -> float:
        return self.peer(*names).cost / self.ours.cost

    def loses_to(self, name: str) -> bool:
        return bool(peer := self.peer(name)) and verdict_on(vars(self.ours), vars(peer)) == SLOWER

    def cell(self, name: str, format_ms: Callable[[float], str] = lambda ms: number(1000 * ms)) -> str:
        """A peer's time, which is bold if we lose to it."""
        text = format_ms(peer.cost) if (peer := self.peer(name)) else ABSENT
        return f"**{text}**" if name in LIBRARIES and self.loses_to(name) else text

    def __str__(self) -> str:
        """The axes in words, but for those that say nothing."""
        usual = {"k": 0, "is_sorted": True, "pattern": "random", "axis": -1, "permutation": "None", "flag": "bool"}
        wording = {
            "operation": lambda value: NAMES.get(value, value),
            "shape": lambda value: " × ".join(map("{:,}".format, ast.literal_eval(value))),
            "size": lambda value: "whole" if value == WHOLE else f"rows of {value:,}",
            "is_sorted": lambda value: "unsorted",
            "permutation": lambda value: f"permuted {value}",
            "axis": lambda value: "all axes" if value == "None" else f"axis {value}",
        }

        def worded(axis: str, value: Any) -> str:
            plain = value if isinstance(value, str) else f"{axis.replace('_', ' ')} = {value:,}"
            return wording[axis](value) if axis in wording else plain

        return ", ".join(worded(axis, value) for axis, value in self._axes.items() if usual.get(axis) != value)


@functools.cache
def _shipped() -> list[Point]:
    records = map(read_records, paths.SHIPPED_TRIALS.glob("bench+*"))
    return sorted((Point(*each) for each in records), key=lambda point: _in_natural_order(str(point._axes)))


def _in_natural_order(text: str) -> list[Any]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def points(benchmark: str, gpu: str = H200, **axes: Any) -> list[Point]:
    """Those of the benchmarks whose names start so."""
    found = [each for each in _shipped() if each.study.gpu == gpu and each.study.problem.workload.startswith(benchmark)]
    return [point for point in found if all(getattr(point, axis) == value for axis, value in axes.items())]


def grouped(items: Iterable[Point], key: Callable[[Point], Any]) -> dict[Any, list[Point]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in (headings, *rows))
    return "\n".join([head, "|" + "---|" * len(headings), *body])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def span(values: Iterable[float], show: Callable[[float], str] = number) -> str:
    ends = sorted(values)
    return " to ".join(dict.fromkeys([show(ends[0]), show(ends[-1])]))


def mean_speed_up(among: Iterable[Point], *peers: str) -> str:
    return number(statistics.geometric_mean(point.speed_up(*peers) for point in among))


def summary(groups: dict[Any, list[Point]], peer: str, *, with_share: bool = True) -> str:
    """A row for each group of points."""
    headings = ["Work", "Calls", "Ours (µs)", f"Speed against {peer}", "Its mean", "Share of memcpy"]
    rows = []
    for name, group in groups.items():
        speeds = span(each.speed_up(peer) for each in group), mean_speed_up(group, peer)
        share = span((each.share for each in group), "{:.0%}".format)
        rows.append([name, len(group), span(each.us for each in group), *speeds, share])
    return table(headings[: 5 + with_share], (row[: 5 + with_share] for row in rows))


def operations() -> str:
    def cell(pair: Sequence[Point], name: str) -> str:
        times = [point.cell(name, lambda ms: f"{ms:.3f}" if ms < 1 else number(ms)) for point in pair]
        return " / ".join(times) if set(times) != {ABSENT} else ""

    pairs = grouped([*points("ops.", H100), *points("ops.")], str)
    rows = [
        [
            name,
            " / ".join(f"{each.ours.cost:.3f}" for each in pair),
            *(cell(pair, x) for x in (DEFAULTS, MEMCPY, *LIBRARIES)),
        ]
        for name, pair in pairs.items()
    ]
    return table(["Call", "Ours", "Defaults", "memcpy", *LIBRARIES], rows)


def topk() -> str:
    rows = []
    for unsorted, ordered in grouped(points("real_topk"), lambda each: (each.shape, each.k)).values():
        pair = ordered, unsorted
        cells = [
            [number(each.us), each.cell("PyTorch"), each.cell("CUB"), number(each.speed_up(*LIBRARIES))]
            for each in pair
        ]
        rows.append([str(ordered).removeprefix("Top-k, float32, "), *map(" / ".join, zip(*cells, strict=True))])
    return table(["Rows × width", "Ours", "PyTorch", "CUB", "Speed against the best"], rows)


def topk_extremes() -> str:
    by_call = grouped(points("topk_patterns"), lambda each: (each.dtype, each.shape, each.k)).values()
    slowdowns = {
        each: each.us / usual.us for call in by_call for usual in call if usual.pattern == "random" for each in call
    }
    worst = max(slowdowns, key=slowdowns.get)
    steps = grouped(points("topk_limits"), lambda each: (each.shape, each.k // 2)).values()
    return (
        f"Of {len(by_call)} shapes on periodic, sorted, equal, mostly NaN and other patterned rows, the worst takes "
        f"{slowdowns[worst]:.2f} times its time on random data:\n{worst}. Where one more `k` needs another kernel, "
        f"it costs at most {max(above.us / below.us for below, above in steps):.2f} times as much."
    )


def real_shapes() -> str:
    rows = (
        [each, number(each.us), each.cell("PyTorch"), each.cell("CUB"), f"{each.share:.0%}"]
        for each in points("real_shapes")
    )
    return table(["Call", "Ours", "PyTorch", "CUB", "Share of memcpy"], rows)


def random_shapes() -> str:
    calls = points("random_shapes")
    return summary(grouped(calls, lambda each: NAMES[each.operation]) | {"All": calls}, "PyTorch", with_share=False)


def other_axes() -> str:
    def kind(point: Point) -> str:
        is_view = point.permutation != "None"
        return NAMES[point.operation] + (
            " of a view" if is_view else " of rows" if point.axis == -1 else " along other axes"
        )

    return summary(dict(sorted(grouped(points("other_axes"), kind).items())), "PyTorch")


def ragged() -> str:
    rows = (
        [each, number(each.us), each.cell("CUB"), number(each.speed_up("CUB")), f"{each.share:.0%}"]
        for each in points("ragged")
    )
    return table(["Operation and lengths", "Ours", "CUB", "Speed against it", "Share of memcpy"], rows)


def compaction() -> str:
    def kind(point: Point) -> str:
        return f"`bincount` of {point.dtype}" + (", with 2^16 or 2^20 bins" if point.bins >= 1 << 16 else "")

    groups = {"`select`": points("select_flagged"), "`runs`": points("run_lengths")}
    counted = grouped((each for each in points("histograms") if each.peer("CUB")), kind)
    filling = max(1000 * each.peer(f"{OURS}, with count=").cost - each.us for each in groups["`runs`"])
    waiting = (1000 * each.peer(f"{OURS}, waiting").cost - each.us for group in groups.values() for each in group)
    return (
        f"{summary(groups | counted, 'CUB', with_share=False)}\n\n`runs` is timed without the spare offsets that "
        f"`count=` fills, which take up to {number(filling)} µs more. A call that waits for its\n"
        f"count takes {span(waiting)} µs more."
    )


def examples() -> str:
    names = ("sampler", "nearest_neighbours", "group_by", "moe_routing")
    rows = (
        [f"[{name}.py](../examples/{name}.py)", each, number(each.us), each.cell("PyTorch")]
        for name in names
        for each in points(name)
    )
    return table(["Example", "Work", "Ours", "PyTorch"], rows)


def twins() -> str:
    def row(name: str, tile: str, point: Point) -> list[str]:
        gain = f"{point.speed_up(DEFAULTS):.2f}" if point.peer(DEFAULTS) else ""
        times = f"{point.ours.cost:.4f}", f"{point.peer('C++').cost:.4f}", f"{1 / point.speed_up('C++'):.3f}"
        return [name, tile, point.shape, *times, gain, f"{point.share:.0%}"]

    rows = [row(each.kernel, each.tile, each) for each in points("twins", compiler="numba-cuda")]
    rows += [row("Scan of structs", "", each) for each in points("struct_scan")]
    return table(
        ["Workload", "Tile", "Shape", "Ours", "C++", "Ours / C++", "Gain over the defaults", "Share of memcpy"], rows
    )


def losses() -> str:
    """Each kind of call in which a library was faster by more than the noise."""
    kinds = {
        ("ops.", H100): "Common shapes on the H100",
        ("ops.", H200): "Common shapes",
        ("real_", H200): "Real shapes",
        ("topk_", H200): "Patterned top-k",
        ("random_shapes", H200): "Random shapes",
        ("other_axes", H200): "Other axes and views",
        ("ragged", H200): "Ragged data",
        ("select_flagged", H200): "`select`",
        ("run_lengths", H200): "`runs`",
        ("histograms", H200): "`bincount`",
    }
    rows = []
    for kind, name in kinds.items():
        for peer in LIBRARIES:
            met = [point for point in points(*kind) if point.peer(peer)]
            if lost := [point for point in met if point.loses_to(peer)]:
                worst = min(lost, key=lambda point, peer=peer: point.speed_up(peer))
                times = f"{number(worst.us)} to {number(1000 * worst.peer(peer).cost)}"
                rows.append([name, peer, f"{len(lost)} of {len(met)}", worst, times])
    return table(["Calls", "Lost to", "How many", "The worst", "Our µs to theirs"], rows)


def twins_in_brief() -> str:
    def row(point: Point) -> list[str]:
        name = point.kernel.replace("_", " ").capitalize()
        return [name, f"{1 / point.speed_up('C++'):.3f}", f"{point.speed_up(DEFAULTS):.1f}×", f"{point.share:.0%}"]

    headings = ["Kernel", "Its time over that of CUDA C++", "Speed-up over CUB's default settings", "Share of memcpy"]
    return table(headings, map(row, points("twins", compiler="numba-cuda", tile="2048")))


def operations_in_brief() -> str:
    def row(name: str, peer: str, operation: str, *sizes: int) -> list[str]:
        found = [each for size in sizes for each in points("ops.", operation=operation, dtype="float32", size=size)]
        return [name, peer, ", ".join(number(each.speed_up(peer)) for each in found) + "×"]

    shapes = points("random_shapes")
    rows = [
        row("Top 32 of 2,048", "PyTorch", "topk", 2048),
        row("Sort with indices, rows of 512, 2,048 and 8,192", "PyTorch", "argsort", 512, 2048, 8192),
        row("Sort of keys, rows of 2,048", "CUB DeviceSegmentedSort", "sort", 2048),
        row("Sort of the keys of a whole array", "CUB DeviceRadixSort", "sort", WHOLE),
        row("Scan of a whole array, with the same bits in every run", "CUB DeviceScan", "scan", WHOLE),
    ]
    return (
        f"**The operations are {mean_speed_up(shapes, 'PyTorch')} times as fast as PyTorch,** as a geometric mean over "
        f"{len(shapes)} random shapes in several dtypes.\n"
        f"Top-k is {mean_speed_up(points('real_topk'), *LIBRARIES)} times "
        "as fast as the better of PyTorch and CUB over twelve real shapes. On ragged data, the operations are\n"
        f"{span(each.speed_up('CUB') for each in points('ragged'))} times as fast as CUB's segmented algorithms.\n\n"
        + table(["`cb.ops`, float32", "Compared with", "Speed-up"], rows)
    )


def with_figures(page: str) -> str:
    return _BLOCK.sub(lambda block: f"{block[1]}\n{globals()[block[2]]()}\n\n{block[3]}", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_figures(path.read_text()))
