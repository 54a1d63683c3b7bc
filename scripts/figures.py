"""Writes the GPU's figures into the README and docs/benchmarks.md, from the shipped records.

A page has `<!-- figures: NAME -->` and `<!-- end -->` around the text that the function of that name gives.
"""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shipped_points import (
    ABSENT,
    H100,
    H200,
    LIBRARIES,
    NAMES,
    Point,
    grouped,
    mean_speed_up,
    number,
    points,
    span,
    table,
)

from coopbench.results.records import DEFAULTS, MEMCPY, OURS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "docs/benchmarks.md"]
UNTUNED = f"{OURS}, untuned"
KERNELS = {
    "add_norm_quantise": "Add, RMS norm and FP8 quantisation",
    "cross_entropy": "Cross-entropy, in chunks",
    "plain_cross_entropy": "Cross-entropy, of a whole row",
    "cross_entropy_backward": "Its backward pass",
    "softmax": "Softmax",
    "row_statistics": "Mean, variance and argmax of float32",
    "route": "Router: 8 of 256 experts, from 4 of 8 groups",
}
_BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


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
            *(cell(pair, x) for x in (DEFAULTS, MEMCPY, *LIBRARIES[:4])),
        ]
        for name, pair in pairs.items()
    ]
    return table(["Call", "Ours", "Defaults", "memcpy", *LIBRARIES[:4]], rows)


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


def _size(point: Point) -> str:
    return f"{point.rows:,} × {point.width:,}"


def tile_kernels() -> str:
    rows = [
        [title, _size(each), each.cell(UNTUNED), number(each.us), each.cell("Triton"), each.cell("torch.compile")]
        for kernel, title in KERNELS.items()
        for each in points("tile_kernels", kernel=kernel)
    ]
    (structs,) = points("tile_compaction")
    return (
        table(["Kernel", "Rows × width", "Untuned", "Tuned", "Triton", "`torch.compile`"], rows)
        + f"\n\nA compaction of {structs.structs:,} structs of 32 bytes, as two tile kernels and a scan, takes "
        f"{structs.cell(UNTUNED)} untuned and {number(structs.us)} tuned.\n"
        f"PyTorch's mask takes {structs.cell('PyTorch')} with its wait."
    )


def tile_kernels_in_brief() -> str:
    calls = points("tile_kernels")
    speeds = span(each.speed_up(*LIBRARIES) for each in calls)
    slowdowns = [each.speed_up(UNTUNED) for each in calls]
    return (
        f"**A tuned tile kernel has {speeds} times the speed of the better of Triton and `torch.compile`,** and "
        f"{mean_speed_up(calls, *LIBRARIES)} as a geometric mean\nover {len(calls)} calls. "
        f"Untuned, it takes {statistics.geometric_mean(slowdowns):.2f} times as long, "
        f"and {max(slowdowns):.2f} at worst."
    )


def tile_examples() -> str:
    rows = (
        [f"[{name}.py](../examples/{name}.py)", _size(each), each.cell(UNTUNED), number(each.us), each.cell("wrappers")]
        for name in ("tile_sampler", "tile_linear_recurrence", "tile_quantize")
        for each in points(name)
    )
    return table(["Example", "Rows × width", "Untuned", "Tuned", "Its twin on the wrappers"], rows)


def untuned_wrappers() -> str:
    def row(title: str, size: str, point: Point) -> list[str]:
        return [title, size, point.cell(UNTUNED), number(point.us), number(point.speed_up(UNTUNED))]

    rows = [
        row(title, _size(each), each)
        for kernel, title in KERNELS.items()
        for each in points("wrapper_kernels", H100, kernel=kernel)
    ]
    (structs,) = points("wrapper_compaction", H100)
    rows.append(row("Compaction of 32-byte structs", f"{structs.structs:,}", structs))
    return table(["Kernel", "Rows × width", "Untuned", "Tuned", "Untuned over tuned"], rows)


def autotuners() -> str:
    def row(point: Point) -> list[str]:
        seconds = (f"{each.first_call_s:.1f}" for each in (point.ours, point.peer("Triton")))
        return [f"`{point.kernel}`, {point.dtype}", _size(point), number(point.us), point.cell("Triton"), *seconds]

    headings = ["Kernel", "Rows × width", "Ours (µs)", "Triton (µs)", "Our tuning (s)", "Triton's (s)"]
    return table(headings, map(row, points("autotuners")))


def recorded_program() -> str:
    calls = points("recorded_program", H100)
    gains = [each.speed_up("untuned") for each in calls]
    before = sum(each.times * each.us * gain for each, gain in zip(calls, gains, strict=True))
    return (
        f"After {calls[0].tuning_s:.0f} s of `coopbench tune --calls`, the program's GPU work was "
        f"**{before / sum(each.times * each.us for each in calls):.2f} times as fast**. Its calls had\n"
        f"{span(gains)} times their earlier speed, and {sum(gain > 1.05 for gain in gains)} of them gained over 5%."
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
        ("tile_kernels", H200): "Tile kernels",
        ("autotuners", H200): "Tuned kernels on the wrappers",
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
    kernels = points("twins", compiler="numba-cuda", tile="2048")
    costs = span((1 / each.speed_up("C++") for each in kernels), "{:.3f}".format)
    gains = span((each.speed_up(DEFAULTS) for each in kernels), "{:.1f}".format)
    return (
        f"**A kernel over the primitives takes {costs} times as long as the same kernel in CUDA C++.** "
        f"Tuning makes it {gains} times\nas fast as CUB's default settings do."
    )


def operations_in_brief() -> str:
    shapes = points("random_shapes")
    return (
        f"**The operations are {mean_speed_up(shapes, 'PyTorch')} times as fast as PyTorch,** as a geometric mean over "
        f"{len(shapes)} random shapes in several dtypes.\n"
        f"Top-k is {mean_speed_up(points('real_topk'), *LIBRARIES)} times "
        "as fast as the better of PyTorch and CUB over twelve real shapes. On ragged data, the operations are\n"
        f"{span(each.speed_up('CUB') for each in points('ragged'))} times as fast as CUB's segmented algorithms."
    )


def with_figures(page: str) -> str:
    return _BLOCK.sub(lambda block: f"{block[1]}\n{globals()[block[2]]()}\n\n{block[3]}", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_figures(path.read_text()))
