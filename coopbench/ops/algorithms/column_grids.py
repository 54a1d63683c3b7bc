"""The shape of a column kernel's blocks and grid, for an array's sizes. column_groups.py has the terms."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.row_sizes import power_of_two_up_to
from coopbench.ops.core.rows import row_count
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, minimum, where
from coopbench.primitives.runtime.views import View

from .column_groups import ColumnShape
from .item_maps import ItemMap
from .words import MOST_WORD_BYTES, can_unpack, word_of

MOST_THREADS = 256
_MOST_ITEMS = 16
# A thread has at most this much on its way from memory.
_BYTES_PER_TURN = 128
# A block passes its threads' totals through this much shared memory, unless one warp's need more.
_SHARED_BYTES = 8192
# A level reads at least this much in one piece. Less would waste the memory's bursts.
_PIECE_BYTES = 64
_THREADS_PER_MULTIPROCESSOR = 2048
# Parts need further launches. They pay if a thread would otherwise take more turns than this.
_FEW_TURNS = 8
_BLOCKS_OF_PARTS_PER_MULTIPROCESSOR = 8


class ColumnGrid(NamedTuple):
    """Each of a column's `parts` has `part_length` items, a whole number of turns for the block."""

    shape: ColumnShape
    across_bits: Size
    column_blocks: Size
    parts: Size
    part_length: Size

    def launch(self, planner: Planner, make: Callable[..., Any], arguments: Sequence[Any], **options: Any) -> None:
        """The kernel's last parameters are `across_bits`, `column_blocks` and `part_length`."""
        kernel = Kernel(make, self.shape.threads, {"shape": self.shape, **options})
        sizes = self.across_bits, self.column_blocks, self.part_length
        planner.launch(kernel, self.column_blocks * self.parts, *arguments, *sizes)

    def words(self, view: View) -> View:
        """The array as the kernel loads or stores it."""
        vector = self.shape.vector
        return self._grouped(view)._replace(item=word_of(view.item, vector)) if vector > 1 else view

    def slots(self, view: View) -> View:
        """An array with an item for each part, as `array[column][part, slot]`."""
        return self._grouped(view).with_axis(self.shape.vector, view.strides[-2])

    def for_each_part(self, planner: Planner, x: View, item: ItemType, *, is_needed: bool = True) -> View:
        """A temporary whose columns have an item for each part of those of `x`, or none if it is not needed."""
        batch = x.shape[:-1]
        return planner.temporary(item, (self.parts if is_needed else 0, *batch)).permuted(
            [*range(1, len(batch) + 1), 0]
        )

    def _grouped(self, view: View) -> View:
        *outer, columns, length = view.shape
        *pitches, step, stride = view.strides
        vector = self.shape.vector
        return view._replace(shape=(*outer, columns // vector, length), strides=(*pitches, step * vector, stride))


def column_grid(
    planner: Planner,
    arrays: Sequence[View],
    work: ItemType,
    *,
    least_blocks: int,
    prefers_one_turn: bool = False,
    item_map: ItemMap | None = None,
) -> ColumnGrid:
    """The kernel loads or stores `arrays`. If it would have fewer than `least_blocks`, columns are cut into parts.

    An `item_map` takes the first of the arrays.
    """
    x = arrays[0]
    length = x.shape[-1]
    vector = _vector_for(arrays, work, len(item_map.dtypes) if item_map else 0)
    threads = min(max(power_of_two_up_to(_SHARED_BYTES // (vector * work.size)), 32), MOST_THREADS)
    held_bytes = vector * max(view.item.size for view in arrays) if vector > 1 else work.size
    if item_map:
        held_bytes = vector * max(work.size, sum(item.size for item in item_map.dtypes))
    items = min(max(_BYTES_PER_TURN // held_bytes, 1), _MOST_ITEMS)
    while items >= 4 and length <= items // 4:
        items //= 4
    columns = row_count(x) // vector

    thread_bits = _bits_for(threads)
    piece_threads = max(_PIECE_BYTES // (vector * x.item.size), 1)
    most_level_bits = thread_bits - minimum(_bits_for(minimum(columns, piece_threads)), thread_bits)
    level_bits = minimum(_bits_for(ceil_div(length, items)), most_level_bits)
    if not prefers_one_turn:
        enough_levels = ceil_div(planner.multiprocessors * _THREADS_PER_MULTIPROCESSOR, columns)
        level_bits = minimum(level_bits, _bits_for(enough_levels))
    across_bits = thread_bits - level_bits
    column_blocks = ceil_div(columns, 1 << across_bits)

    turn_length = items << level_bits
    turns = ceil_div(length, turn_length)
    wanted_parts = ceil_div(planner.multiprocessors * _BLOCKS_OF_PARTS_PER_MULTIPROCESSOR, column_blocks)
    is_cut = (column_blocks < least_blocks) & (turns > _FEW_TURNS)
    part_length = turn_length * where(is_cut, maximum(ceil_div(turns, wanted_parts), 2), turns)
    shape = ColumnShape(threads, items, vector, planner.arch_name)
    return ColumnGrid(shape, across_bits, column_blocks, ceil_div(length, part_length), part_length)


def _vector_for(arrays: Sequence[View], work: ItemType, mapped: int) -> int:
    if any(view.item.kind not in "biuf" for view in arrays[:mapped]):
        return 1
    if not all(can_unpack(view.item, work) for view in arrays[mapped:]):
        return 1
    # A thread also holds a few values of the type `work` for each of its columns.
    vector = min(MOST_WORD_BYTES // max(view.item.size for view in arrays), power_of_two_up_to(max(32 // work.size, 1)))
    while vector > 1 and not all(_has_words(view, vector) for view in arrays):
        vector //= 2
    return vector


def _has_words(view: View, vector: int) -> Size:
    *pitches, step, stride = view.strides
    address_bits = view.misalignment | stride
    for pitch in pitches:
        address_bits |= pitch
    return (step == view.item.size) & (view.shape[-2] % vector == 0) & (address_bits % (vector * view.item.size) == 0)


def _bits_for(count: Size) -> Size:
    """The exponent of the least power of two that is at least `count`."""
    return (count - 1).bit_length()
