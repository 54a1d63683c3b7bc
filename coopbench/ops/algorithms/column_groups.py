"""How the column kernels divide their work. A column is a row whose neighbours lie beside it in memory.

Neighbouring threads take neighbouring columns, so their accesses coalesce. A block has several levels of such threads,
which share each column. A column that is long, in an array with few, is also cut into parts for several blocks.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.primitives import warp
from coopbench.primitives.items.dtypes import ItemType

from .bools import converting_load
from .item_maps import Arrangement, ItemMap, Loader, mapping_loader, plain_loader
from .words import word_of


class ColumnShape(NamedTuple):
    """What a column kernel is compiled for.

    Attributes:
        items: How many of a column's items a thread takes at a time.
        vector: How many columns a thread takes. If several, the arrays hold words, with an item of each.
    """

    threads: int
    items: int
    vector: int
    arch: str | None


class ColumnGroup:
    """Makes the wrappers and device functions of a column kernel that computes in `work`."""

    def __init__(self, shape: ColumnShape, work: ItemType) -> None:
        self._shape = shape
        self._work = work

    def own(self, factory: str, dtype: ItemType, items: int | None = None, **options: Any) -> Any:
        """The wrapper of that name from `cb.warp`, for each thread by itself."""
        shape = self._shape
        plain = {"threads_per_warp": 1, "min_blocks_per_sm": 0, "arch": shape.arch}
        return getattr(warp, factory)(dtype, shape.threads, items or shape.items, **plain, **options)

    def word(self, dtype: ItemType) -> ItemType:
        """What a thread loads from an array of that type, or stores to it."""
        return word_of(dtype, self._shape.vector) if self._shape.vector > 1 else self._work

    def transfer(self, factory: str, dtype: ItemType, algorithm: str = "direct") -> Any:
        """A load or a store of words."""

        def make(word: ItemType, memory_dtype: ItemType) -> Any:
            return self.own(factory, word, algorithm=algorithm, cache_modifier="default", memory_dtype=memory_dtype)

        word = self.word(dtype)
        memory_dtype = word if self._shape.vector > 1 else dtype
        return converting_load(make, word, memory_dtype) if factory == "load" else make(word, memory_dtype)

    def reader(self, dtype: ItemType, item_map: ItemMap | None) -> tuple[Loader, Any, int, Any]:
        """A loader, its unpacker, and the length and dtype of the local array between the two."""
        count, vector, work = self._shape.items, self._shape.vector, self._work
        if item_map is None:
            return plain_loader(self.transfer("load", dtype)), self.unpacker(dtype), count, self.word(dtype).numpy

        @cuda.jit(device=True, forceinline=True)
        def unpack(mapped: Any, slot: int, items: Any) -> None:
            for i in range(count):
                items[i] = mapped[i * vector + slot]

        make_load = functools.partial(self.own, "load", algorithm="direct", cache_modifier="default")
        loader = mapping_loader(item_map, work, make_load, Arrangement(1, vector=vector))
        return loader, unpack, count * vector, work.numpy

    def unpacker(self, dtype: ItemType) -> Any:
        """A device function `unpack(words, slot, items)`, which takes one column's items out of the words."""
        count, vector = self._shape.items, self._shape.vector
        kind = dtype.numpy

        @cuda.jit(device=True, forceinline=True)
        def unpack(words: Any, slot: int, items: Any) -> None:
            for i in range(count):
                if vector > 1:
                    items[i] = words.view(kind)[i * vector + slot]
                else:
                    items[i] = words[i]

        return unpack

    def packer(self, dtype: ItemType) -> Any:
        """A device function `pack(items, slot, words)`, which does the reverse."""
        count, vector = self._shape.items, self._shape.vector
        kind = dtype.numpy

        @cuda.jit(device=True, forceinline=True)
        def pack(items: Any, slot: int, words: Any) -> None:
            for i in range(count):
                if vector > 1:
                    words.view(kind)[i * vector + slot] = items[i]
                else:
                    words[i] = items[i]

        return pack

    def joiner(self, op: Any) -> Any:
        """`join(later, initial=earlier)` applies the operator, which may be a `RawOp`."""
        return self.own("inclusive_scan", self._work, 1, op=op)

    def level_folder(self, op: Any) -> Any:
        """A device function that folds each of a thread's `totals` over the levels, in order.

        A level's items begin at `level * stretch`, and it has no totals unless that is less than `length`.
        The whole block calls it, and every thread gets its columns' results.
        """
        threads, vector = self._shape.threads, self._shape.vector
        slots = threads * vector
        item = self._work.numpy
        join = self.joiner(op)

        @cuda.jit(device=True, forceinline=True)
        def fold_levels(totals: Any, stretch: int, length: int, across_bits: int) -> None:
            shared = cuda.shared.array(slots, item)
            rank = np.int64(cuda.threadIdx.x)
            level = rank >> across_bits
            distance = 1
            while distance << across_bits < threads:
                # A thread passes its totals on once, and is then done.
                if level & (2 * distance - 1) == distance:
                    for slot in range(vector):
                        shared[np.uint32(slot * threads + rank)] = totals[slot]
                cuda.syncthreads()
                if level & (2 * distance - 1) == 0 and (level + distance) * stretch < length:
                    for slot in range(vector):
                        later = np.uint32(slot * threads + rank + (distance << across_bits))
                        totals[slot] = join(shared[later], initial=totals[slot])
                distance *= 2
            if level == 0:
                for slot in range(vector):
                    shared[np.uint32(slot * threads + rank)] = totals[slot]
            cuda.syncthreads()
            for slot in range(vector):
                totals[slot] = shared[np.uint32(slot * threads + rank - (level << across_bits))]

        return fold_levels


@cuda.jit(device=True)
def locate_column(across_bits: int, column_blocks: int) -> tuple[Any, Any, Any]:
    """This thread's column, part and level. A level has `2 ** across_bits` threads."""
    part = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(column_blocks))
    rank = np.int64(cuda.threadIdx.x)
    level = rank >> across_bits
    column_block = np.int64(cuda.blockIdx.x) - part * column_blocks
    # This is `column_block * columns_per_block + lane`, where the lane is `rank - level * columns_per_block`.
    column = ((column_block - level) << across_bits) + rank
    return column, part, level
