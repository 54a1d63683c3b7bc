"""The workloads of the tile kernels on columns, and how their knobs are fitted to an array's sizes.

A block's programs run side by side, and each has `lanes` threads. The knobs that are tuned are bounds and aims, from
which those follow, so one policy can serve arrays of every shape.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.algorithms.shares import ColumnLinks, ColumnParts
from coopbench.ops.algorithms.tile_rows import COLUMNS, Split
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import power_of_two_up_to
from coopbench.ops.core.rows import address_bits, is_dense, row_count, widest_vector
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.primitives.tile.knobs import LOAD_MODIFIER, STORE_MODIFIER, VECTOR
from coopbench.results.arguments import power_of_two
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.space.any_width import ANY_WIDTH, HELD, IN_PASSES

from .rows import RowWorkload, knobs_of
from .samples import Array, DType, RowTask
from .tiles import CacheModifiers, any_size_workload

MOST_THREADS = 512
MOST_WORD_BYTES = 8
#: The values of the knobs that columns have of their own, the default first.
_KNOBS = {
    # A thread moves an item of each of its columns together, in a word of up to this size.
    "word_bytes": (MOST_WORD_BYTES, 4),
    # A block reads at least this much in one piece.
    "piece_bytes": (64, 32, 128),
    # A column gets more threads until there are so many. With 0, it gets them until they hold it.
    "threads_per_sm": (2048, 0, 1024, 4096),
}
# A thread has at most this much on its way from memory, and this much in the totals of its columns.
_BYTES_PER_TURN, _BYTES_OF_TOTALS = 128, 32
# A block's totals take this much shared memory, unless one warp's need more.
_SHARED_BYTES = 8192
# Parts need further launches. They pay if a thread would otherwise take more turns than this.
_FEW_TURNS = 8
_BLOCKS_OF_PARTS_PER_MULTIPROCESSOR = 8
# A study has columns of this length. Its winner serves arrays with at least so many columns, of at least that length.
_TUNED_LENGTH, _LEAST_MANY_COLUMNS, _LEAST_LONG_COLUMN = 1000, 1 << 15, 512


def split_columns(planner: Planner, policy: Policy, x: View, least_blocks: int) -> Split | None:
    """Columns are cut into parts if they are long, and would have fewer than `least_blocks`."""
    knobs = policy.knobs
    lanes = knobs["lanes"] or knobs[THREADS.name]
    blocks = ceil_div(row_count(x) // knobs[COLUMNS], knobs[THREADS.name] // lanes)
    turn: int = lanes * knobs[ITEMS.name]
    turns = ceil_div(x.shape[-1], turn)
    if (blocks >= least_blocks) | (turns <= _FEW_TURNS):
        return None
    parts = ceil_div(planner.multiprocessors * _BLOCKS_OF_PARTS_PER_MULTIPROCESSOR, blocks)
    length = turn * maximum(ceil_div(turns, parts), 2)
    return Split(ColumnParts(), ceil_div(x.shape[-1], length), ColumnLinks(length))


def for_columns(knobs: Knobs, rows: Sequence[View], work: ItemType, multiprocessors: int) -> Knobs:
    """`rows` are the arrays that the kernel loads or stores, and it computes in `work`."""
    x, length = rows[0], rows[0].shape[-1]
    widest_bytes = max(view.item.size for view in rows)
    most_columns = power_of_two_up_to(max(min(knobs["word_bytes"] // widest_bytes, _BYTES_OF_TOTALS // work.size), 1))
    columns = _columns_in_words(rows, most_columns)
    threads = min(max(power_of_two_up_to(_SHARED_BYTES // work.size), WARP), knobs[THREADS.name], MOST_THREADS)
    held_bytes = columns * widest_bytes if columns > 1 else max(widest_bytes, work.size)
    items = min(max(_BYTES_PER_TURN // held_bytes, 1), knobs[ITEMS.name])
    while items >= 4 and length <= items // 4:
        items //= 4

    programs = row_count(x) // columns
    across = min(power_of_two(programs), power_of_two(max(knobs["piece_bytes"] // (columns * x.item.size), 1)), threads)
    lanes = min(power_of_two(ceil_div(length, items)), threads // across)
    if knobs["threads_per_sm"]:
        lanes = min(lanes, power_of_two(ceil_div(multiprocessors * knobs["threads_per_sm"], programs)))
    mode = HELD if not knobs["threads_per_sm"] and length <= lanes * items else IN_PASSES
    vector = _vector_of_rows(rows, items) if columns == 1 else 1
    shape = {THREADS.name: threads, "lanes": lanes % threads, ITEMS.name: items, VECTOR.name: vector}
    return {**shape, COLUMNS: columns, ANY_WIDTH: mode}


def _columns_in_words(rows: Sequence[View], most: int) -> int:
    def have_words(view: View, count: int) -> Size:
        *pitches, step, stride = view.strides
        bits = view.misalignment | stride
        for pitch in pitches:
            bits |= pitch
        return (step == view.item.size) & (view.shape[-2] % count == 0) & (bits % (count * view.item.size) == 0)

    if any(view.item.kind not in "biuf" for view in rows):
        return 1
    while most > 1 and not all(have_words(view, most) for view in rows):
        most //= 2
    return most


def _vector_of_rows(rows: Sequence[View], items: int) -> int:
    """If some of the arrays have rows where the first has columns, a thread moves runs of those."""
    if not (dense := [view for view in rows if is_dense(view)]):
        return 1
    vector = math.gcd(widest_vector(min(view.item.size for view in dense)), items)
    are_aligned = all(address_bits(view) % VECTOR_BYTES == 0 for view in dense) and rows[0].shape[-1] % vector == 0
    return vector if are_aligned else 1


def _has_many_long_columns(query: Query) -> bool:
    rows = query.facts.get("rows")
    return not rows or bool((row_count(rows[0]) >= _LEAST_MANY_COLUMNS) & (rows[0].shape[-1] >= _LEAST_LONG_COLUMN))


class ColumnTask(RowTask):
    """The same call along the columns of a matrix. `in_numpy` still takes rows."""

    def inputs(self, rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
        x = self._of_rows.inputs(rng, dtype, min(size, _TUNED_LENGTH), items)["x"]
        # An even count of columns lets narrow items be moved as words.
        x = x[: len(x) // MOST_WORD_BYTES * MOST_WORD_BYTES or len(x)]
        return {name: np.ascontiguousarray(each.T) for name, each in self._of_rows.with_outputs(x, size).items()}

    def reference(self, x: Array, size: int | None = None) -> dict[str, Array]:
        return {name: np.ascontiguousarray(each.T) for name, each in self._of_rows.reference(x.T, size).items()}

    @property
    def _of_rows(self) -> RowTask:
        return RowTask(self.work, self.in_numpy, has_exact_sums=self.has_exact_sums)


_USUAL = {
    THREADS.name: 256,
    ITEMS.name: 16,
    **{knob.name: knob.default for knob in (MIN_BLOCKS, LOAD_MODIFIER, STORE_MODIFIER)},
    **{name: values[0] for name, values in _KNOBS.items()},
}


def column_workload(name: str, task: RowTask, usual: Knobs | None = None, **settings: Any) -> RowWorkload:
    """`task` is that of the workload for rows. `usual` has the untuned knobs that are not those of other operations."""
    of_columns = ColumnTask(task.work, task.on_rows, lambda size: {"axis": 0}, task.has_exact_sums)
    pin = {THREADS.name: (128, 256, 512), ITEMS.name: (4, 8, 16), MIN_BLOCKS.name: 0}
    space = {"knobs": _KNOBS, "pin": pin, "restrictions": [for_columns], "is_like_study": _has_many_long_columns}
    return any_size_workload(
        name, knobs_of(CacheModifiers.wrapper), of_columns, {**_USUAL, **(usual or {})}, **space, **settings
    )
