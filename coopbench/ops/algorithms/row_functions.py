"""Launches a function in the tile language that takes 1-D arrays, and is handed rows, columns or segments as those.

Unlike the arrays of tile_rows.py, these may differ in length, as a top-k's results do from its row. The kernel is
lowered knowing no length, so one serves them all. A function that must hold a row bounds it by a slice.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numba import cuda

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.rows import is_dense, row_count
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.policy.rules import USUAL_BLOCK
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.primitives.tile import knobs as tile_knobs
from coopbench.primitives.tile import language as tile
from coopbench.primitives.tile.graph.ranges import UpTo
from coopbench.primitives.tile.lowering.kernel import lower
from coopbench.primitives.tile.reading.kernel import read_kernel
from coopbench.results.policy import Knobs, Policy

from .shares import place_in

_ANY_LENGTH = UpTo(1 << 40)
_SIMULATED_THREADS = 4
# The knobs that the operations' tables have under other names than a tile kernel's.
_RENAMED = {"method": "sort_algorithm", "spare": "spare_candidates"}


class RowFunction(NamedTuple):
    """`write(**options)` gives the function. `knobs` are those that it needs, whatever the policy."""

    write: Callable[..., Any]
    options: Mapping[str, Any]
    knobs: Knobs | None = None

    def __call__(self) -> Any:
        return self.write(**self.options)


class Layout(NamedTuple):
    """All that a kernel knows of an array. Each of its rows starts and ends at a multiple of `vector` items."""

    item: ItemType
    axes: int = 1
    is_dense: bool = True
    vector: int = 1

    def example(self) -> View:
        far = VECTOR_BYTES * self.item.size
        strides = *[far] * (self.axes - 1), self.item.size if self.is_dense else far
        misalignment = self.vector * self.item.size % VECTOR_BYTES if self.item.is_real else 1
        shape = *[_ANY_LENGTH] * (self.axes - 1), UpTo(_ANY_LENGTH, self.vector)
        return View(self.item, shape, strides, misalignment=misalignment)


def whole_rows(function: Any) -> Any:
    """A program for each row. The function takes that row of each array, and then the other arguments."""

    def run(rows: Any, others: Any) -> None:
        function(*_rows_at(rows, tile.program_id()), *others)

    return run


def _parts_of_rows(function: Any) -> Any:
    def run(rows: Any, others: Any) -> None:
        row, part = divmod(tile.program_id(), others[0])
        function(*_rows_at(rows, row), *others[1:], part)

    return run


def _parts_of_columns(function: Any) -> Any:
    def run(rows: Any, others: Any) -> None:
        part, row = divmod(tile.program_id(), others[0])
        function(*_rows_at(rows, row), *others[1:], part)

    return run


def _rows_at(arrays: Any, row: Any) -> Any:
    at = place_in(arrays[0].shape[:-1], row)
    return [None if each is None else each[at] for each in arrays]


def launch_function(
    planner: Planner,
    policy: Policy,
    function: RowFunction,
    rows: Sequence[View | None],
    *others: View | Size,
    hand: Callable[[Any], Any] = whole_rows,
    programs: Size | None = None,
) -> None:
    """The kernel checks no index, so the arrays must be as the function expects.

    Args:
        rows: Arrays with the same batch axes, or None for one that is not wanted. The knob `vector_items` says how
            well the first is aligned.
        others: Vectors, and counts of at least 1.
        hand: Takes the function, and gives the kernel that hands it its rows.
        programs: By default there is one for each row.
    """
    knobs, first = policy.knobs, rows[0]
    assert first
    vectors = [knobs.get(tile_knobs.VECTOR.name, 1), *[1] * (len(rows) - 1)]
    layouts = {
        "rows": tuple(view and _layout_of(view, vector) for view, vector in zip(rows, vectors, strict=True)),
        "others": tuple(_layout_of(each, 1) if isinstance(each, View) else int for each in others),
    }
    threads = knobs[THREADS.name]
    programs = row_count(first) if programs is None else programs
    blocks = ceil_div(programs, threads // (knobs.get("lanes") or threads)) * knobs.get(CLUSTER.name, 1)
    kernel = Kernel(_kernel, threads, {"policy": policy, "function": function, "hand": hand, "layouts": layouts})
    planner.launch(kernel, blocks, *filter(None, rows), *others, programs, 1, 1)


def launch_on_parts(
    planner: Planner, policy: Policy, function: RowFunction, rows: Sequence[View | None], parts: Size, *others: View
) -> None:
    """Each row has so many programs, and the function takes the number of its own last.

    Programs of one thread are for columns. Neighbouring ones take neighbouring columns, so their accesses coalesce.
    """
    assert rows[0]
    count = row_count(rows[0])
    hand, divisor = (_parts_of_columns, count) if policy.knobs["lanes"] == 1 else (_parts_of_rows, parts)
    launch_function(planner, policy, function, rows, divisor, *others, hand=hand, programs=count * parts)


def plain_policy(planner: Planner, lanes: int, items: int, vector: int = 1) -> Policy:
    """For a kernel that is not tuned. With no `lanes`, a program has a whole block."""
    threads = USUAL_BLOCK if planner.target else max(lanes, _SIMULATED_THREADS)
    knobs = {THREADS.name: threads, "lanes": lanes, ITEMS.name: items, tile_knobs.VECTOR.name: vector}
    return Policy(knobs, arch=planner.arch_name)


def _layout_of(view: View, vector: int) -> Layout:
    return Layout(view.item, len(view.shape), bool(is_dense(view)), vector)


def _kernel(policy: Policy, function: RowFunction, hand: Callable[[Any], Any], layouts: Mapping[str, Any]) -> Any:
    return cuda.jit(lowered(policy, function, hand, layouts))


def lowered(
    policy: Policy, function: RowFunction, hand: Callable[[Any], Any], layouts: Mapping[str, Any], **options: Any
) -> Any:
    """`layouts` has a tuple for each parameter of the kernel, with `int` for a count. `options` are the lowering's."""
    example = {
        name: tuple(_ANY_LENGTH if each is int else each and each.example() for each in members)
        for name, members in layouts.items()
    }
    written = function()
    program = read_kernel(hand(written), example, (_ANY_LENGTH, 1, 1), {}, checks_only_asserts=True)
    of_tiles = Policy({**_as_tile_knobs(policy.knobs), **(function.knobs or {})}, arch=policy.arch)
    found = lower(replace(program, name=written.__name__), of_tiles, cuda, **options)
    assert not found.temporaries, f"{written.__name__} needs a buffer that shared memory has no room for"
    return found.function


def _as_tile_knobs(given: Knobs) -> Knobs:
    knobs = {knob.name: knob.default for knob in tile_knobs.KNOBS} | {tile_knobs.VECTOR.name: 1}
    knobs |= {_RENAMED.get(name, name): value for name, value in given.items()}
    lanes = knobs.pop("lanes", 0)
    load = given.get("warp_load_algorithm" if lanes else "load_algorithm", "direct")
    knobs[tile_knobs.LOAD_ALGORITHM.name] = "vectorize" if load == "direct" else load
    return knobs | {tile_knobs.PROGRAM_THREADS.name: lanes or knobs[THREADS.name]}
