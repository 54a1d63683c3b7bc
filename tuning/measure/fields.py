"""Compares, gathers and perturbs one field of an array's items on the GPU, with the kernels of instruments.cu."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .expected import ItemField
from .instruments import Instruments, allocate, download, free, upload
from .probes import Probe

#: A comparison lists at most this many items for each of its tolerances.
MOST_LISTED = 1 << 15
# If too many items are beyond the tolerance, those that are beyond these multiples of it are listed too. A gross
# error then cannot hide among the many that come from rounding.
_WIDENINGS = (1, 16, 256, 4096)
# The members of instruments.cu's enum Kind.
_UNSIGNED, _SIGNED = 0, 1
FLOAT_KINDS = {"float16": 2, "bfloat16": 3, "float32": 4, "float64": 5, "float8_e4m3fn": 6, "float8_e5m2": 7}


class Items(NamedTuple):
    """A run of items on the GPU."""

    address: int
    length: int
    item_bytes: int


class FieldTools:
    def __init__(self, tools: Instruments) -> None:
        self._tools = tools
        # A comparison's count of differences, the index of the first, and how many it wanted to list.
        self._report = allocate(24, 0)
        self._indices = allocate(8 * (len(_WIDENINGS) * MOST_LISTED + 1), 0)

    def close(self) -> None:
        free(self._report)
        free(self._indices)

    def count_unequal_bytes(self, first: int, second: int, begin: int, end: int) -> int:
        return self._compare("compare_bytes", first, second, begin, end)[0]

    def read_into_cache(self, address: int, begin: int, end: int) -> None:
        """Queue a read of those bytes, without waiting for it."""
        self._tools.spread("compare_bytes", address, address, begin, end, self._report)()

    def find_suspects(
        self, found: Items, expected: int, before: int | None, field: ItemField, room: int
    ) -> tuple[int, NDArray[np.int64]]:
        """How many items are beyond the field's tolerance or look unwritten, and their indices in order.

        If there are more than `room`, the indices are the first, a sample of the rest, and those that are furthest off.
        """
        addresses = found.address + field.offset, expected + field.offset, before + field.offset if before else 0
        layout = found.length, found.item_bytes, field.dtype.itemsize, _kind(field.dtype)
        total, listed = 0, [np.zeros(0, np.int64)]
        for factor in _WIDENINGS:
            # An integer has no `rtol` to multiply.
            atol = field.atol if field.is_float else field.atol + factor // 8
            arguments = *addresses, *layout, np.float64(field.rtol * factor), np.float64(atol)
            count, first, _ = self._compare("compare_field", *arguments, 1, self._indices, 0)
            if not count:
                break
            every = 1 if count <= room else math.ceil(2 * count / room)
            _, _, length = self._compare("compare_field", *arguments, every, self._indices, room)
            listed.append(download(self._indices, min(length, room), np.int64))
            if not total:
                total = count
                listed.append(np.array([first]))
            if every == 1:
                break
        return total, np.unique(np.concatenate(listed))

    def count_apart(
        self, found: Items, found_field: ItemField, right: Items, right_field: ItemField
    ) -> tuple[int, int]:
        """How many items differ in value by more than the right field's tolerance, and the index of the first."""
        sides = [
            (items.address + field.offset, items.item_bytes, field.dtype.itemsize, _kind(field.dtype))
            for items, field in ((found, found_field), (right, right_field))
        ]
        tolerance = np.float64(right_field.rtol), np.float64(right_field.atol)
        count, first, _ = self._compare("compare_numbers", *sides[0], *sides[1], right.length, *tolerance)
        return count, first

    def pack(self, target: Items, source: int, shape: Sequence[int], strides: Sequence[int]) -> None:
        """Give the target the items of a strided array, in C order."""
        upload(self._indices, np.array([*zip(shape, strides, strict=True)][::-1], np.int64))
        self._tools.spread("pack", target.address, source, self._indices, len(shape), *target[1:])()

    def gather(self, items: Items, field: ItemField, indices: NDArray[np.int64]) -> NDArray[np.uint64]:
        """The bits of those items' field."""
        upload(self._indices, indices)
        layout = items.item_bytes, field.dtype.itemsize
        self._tools.spread("gather", items.address + field.offset, *layout, self._indices, len(indices))()
        return download(self._indices, len(indices), np.uint64)

    def perturb(self, target: Items, source: int, field: ItemField, units: int, probe: Probe) -> None:
        """Give a float field the source's values, as the probe moves them. A step is `units` in the last place."""
        addresses = target.address + field.offset, source + field.offset
        layout = target.length, target.item_bytes, field.dtype.itemsize, _kind(field.dtype)
        move = int(ml_dtypes.finfo(field.dtype).nmant), units, probe.line, abs(probe.steps), int(probe.steps < 0)
        self._tools.spread("perturb", *addresses, *layout, *move)()

    def _compare(self, kernel: str, *arguments: Any) -> list[int]:
        upload(self._report, np.array([0, -1, 0], np.int64))
        self._tools.spread(kernel, *arguments, self._report)()
        return list(map(int, download(self._report, 3, np.int64)))


def _kind(dtype: np.dtype[Any]) -> int:
    return FLOAT_KINDS.get(dtype.name, _SIGNED if dtype.kind == "i" else _UNSIGNED)
