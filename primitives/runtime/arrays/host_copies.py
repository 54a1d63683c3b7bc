"""The copies on the GPU that stand for NumPy's arrays during a call."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from coopbench.primitives.runtime.driver import Driver
from coopbench.primitives.runtime.library_pools import LibraryPool
from coopbench.primitives.runtime.overlaps import overlaps_itself, share_memory
from coopbench.primitives.runtime.streams import StreamScope
from coopbench.primitives.runtime.views import VECTOR_BYTES, View, dense_strides

from .library import Layout, Library, Loan, is_array, pool_of, view_of


class _DenseCopy:
    """One array's items with no gaps between them, in C order or, if that is the array's own, in Fortran's."""

    def __init__(self, array: NDArray[Any], on_host: int) -> None:
        flags = array.flags
        self.room = array.nbytes
        self._on_host = on_host
        self._has_gaps = not flags.forc
        self._strides = array.strides if flags.fnc else dense_strides(array.shape, array.itemsize)

    def place_of(self, array: NDArray[Any]) -> tuple[int, tuple[int, ...]]:
        """The offset of the array's first item in the copy, and its strides there."""
        return 0, self._strides

    def upload(self, scope: StreamScope, address: int, array: NDArray[Any]) -> None:
        if self._has_gaps:
            # The host gathers the items, and a queued kernel may still be writing them, if the memory is managed.
            _wait(scope)
            dense = np.ascontiguousarray(array)
            _transfer(scope, address, dense.ctypes.data, self.room)
        else:
            _transfer(scope, address, self._on_host, self.room)

    def download(self, scope: StreamScope, address: int, array: NDArray[Any]) -> None:
        if self._has_gaps:
            dense = np.empty(array.shape, array.dtype)
            _transfer(scope, dense.ctypes.data, address, self.room)
            array[...] = dense
        else:
            _transfer(scope, self._on_host, address, self.room)


class _SpanCopy:
    """All the bytes that some arrays span, so that they overlap on the GPU as they do here, and are aligned alike."""

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        starts, ends = zip(*map(byte_bounds, arrays), strict=True)
        self._start, self._end = min(starts), max(ends)
        self._origin = self._start - self._start % VECTOR_BYTES
        self.room = self._end - self._origin

    def place_of(self, array: NDArray[Any]) -> tuple[int, tuple[int, ...]]:
        return array.ctypes.data - self._origin, array.strides

    def upload(self, scope: StreamScope, address: int, array: NDArray[Any]) -> None:
        _transfer(scope, address + self._start - self._origin, self._start, self._end - self._start)

    def download(self, scope: StreamScope, address: int, array: NDArray[Any]) -> None:
        """Only the array's own items come back. The bytes between them may be another argument's."""
        start, end = byte_bounds(array)
        span = np.empty(end - start, np.uint8)
        _transfer(scope, span.ctypes.data, address + start - self._origin, span.size)
        raw = np.dtype((np.void, array.itemsize))
        array.view(raw)[...] = np.ndarray(array.shape, raw, span, array.ctypes.data - start, array.strides)


class _NoCopy:
    """An array in managed or pinned memory, which the kernel reads and writes where it is."""

    def __init__(self, address: int) -> None:
        self._address = address

    def place_of(self, array: NDArray[Any]) -> tuple[int, tuple[int, ...]]:
        """The offset counts from address zero."""
        return self._address, array.strides


_Copy = _DenseCopy | _SpanCopy | _NoCopy


class CopiedArray(Loan):
    """Its word is its address on the host, until it has one on the GPU.

    Attributes:
        copy: How its items lie on the GPU.
        keeps_sharing: Whether its copy is to share memory with the call's other arrays where it does itself.
        pool: Where the copy is allocated, if it goes with arrays of a library that has a pool.
    """

    def __init__(self, library: Library, value: Any, *, keeps_sharing: bool) -> None:
        self.array = np.asarray(value)
        self.keeps_sharing = keeps_sharing
        self.pool: LibraryPool | None = None
        self._library = library
        # The earlier loan that allocates and uploads the copy, if that is a shared one.
        self._first: CopiedArray | None = None
        self._address = 0
        self._give_back: Callable[[], None] | None = None
        on_host = self.array.ctypes.data
        super().__init__(value, on_host, self._place_in(_DenseCopy(self.array, on_host)), None)

    def join(self, copy: _Copy, first: "CopiedArray") -> None:
        """Lie in a copy that `first`, which is this loan or an earlier one of the call, makes."""
        self.layout = self._place_in(copy)
        self._first = None if first is self else first

    def before_launch(self, scope: StreamScope, *, is_read: bool) -> None:
        if scope.is_capturing:
            raise ValueError("a call on NumPy arrays waits for its copies, so it cannot be captured. Pass GPU arrays.")
        assert scope.context
        if self._first:
            self._address = self._first._address
        elif not isinstance(self.copy, _NoCopy):
            size = max(self.copy.room, 1)
            self._address, self._give_back = scope.context.workspaces.lease(size, scope.stream.handle, self.pool)
            if is_read:
                self.copy.upload(scope, self._address, self.array)
        self.word = self._address + self._offset

    def after_launch(self, scope: StreamScope, *, may_be_written: bool) -> None:
        if isinstance(self.copy, _NoCopy):
            # The caller may change or free any NumPy argument as soon as the call returns.
            _wait(scope)
        elif may_be_written and self.array.flags.writeable:
            self.copy.download(scope, self._address, self.array)

    def close(self, scope: StreamScope) -> None:
        if self._give_back:
            self._give_back()

    def _place_in(self, copy: _Copy) -> Layout:
        array = self.array
        self.copy = copy
        self._offset, strides = copy.place_of(array)
        misalignment = self._offset % VECTOR_BYTES
        return self._library, array.dtype, None, array.flags.writeable, array.shape, strides, misalignment


def arrange_copies(loans: Sequence[Loan], driver: Driver) -> None:
    """Settle where a call's NumPy arrays will lie on the GPU. Those that share memory get one copy between them."""
    if not (copied := [loan for loan in loans if type(loan) is CopiedArray]):
        return
    pool = pool_of([loan.layout for loan in loans])
    for loan in copied:
        loan.pool = pool
    sharing = [loan for loan in copied if loan.keeps_sharing]
    if on_gpu := [loan for loan in loans if type(loan) is not CopiedArray and is_array(loan.layout)]:
        sharing = _leave_in_place(sharing, on_gpu, driver)
    # Most often each array owns its memory, and is passed once.
    if len({id(loan.array) for loan in sharing if loan.array.flags.owndata}) == len(sharing):
        return
    for group in _sharing_groups(sharing):
        first = group[0]
        if _has_writable_repeats(group) or not all(_is_same_view(first, other) for other in group[1:]):
            span = _SpanCopy([loan.array for loan in group])
            for loan in group:
                loan.join(span, first)
        else:
            for loan in group[1:]:
                loan.join(first.copy, first)


def _leave_in_place(copied: list[CopiedArray], on_gpu: Sequence[Loan], driver: Driver) -> list[CopiedArray]:
    """A copy of memory that the kernel also has as a GPU array would undo its writes. Gives the loans left to copy."""
    left = {loan: driver.address_on_gpu(loan.word) for loan in copied}
    taken = [view_of(loan.layout).extent(loan.word) for loan in on_gpu] if left else []
    # An array that stays in place is taken memory too, so this loop meets the bounds that it appends.
    for taken_start, taken_end in taken:
        for loan, address in list(left.items()):
            start, end = View.of_numpy(loan.array).extent(address or loan.word)
            if max(start, taken_start) >= min(end, taken_end):
                continue
            host_start, host_end = byte_bounds(loan.array)
            is_reached = driver.address_on_gpu(host_start) == start and driver.address_on_gpu(host_end - 1) == end - 1
            if not address or not is_reached:
                raise ValueError(
                    "a NumPy array shares memory with a GPU array of the same call, but the GPU cannot reach all of "
                    "it, so writes to one would not show in the other. Map all of it, or pass a copy."
                )
            loan.join(_NoCopy(address), loan)
            taken.append((start, end))
            del left[loan]
    return list(left)


def _sharing_groups(loans: Sequence[CopiedArray]) -> list[list[CopiedArray]]:
    """Joins each two arrays of which one could see a write to the other. A group keeps the loans' order."""
    labels = list(range(len(loans)))
    for (i, first), (j, second) in itertools.combinations(enumerate(loans), 2):
        may_change = first.array.flags.writeable or second.array.flags.writeable
        if may_change and labels[i] != labels[j] and share_memory(first.array, second.array):
            labels = [labels[i] if label == labels[j] else label for label in labels]
    groups: dict[int, list[CopiedArray]] = {}
    for label, loan in zip(labels, loans, strict=True):
        groups.setdefault(label, []).append(loan)
    return list(groups.values())


def _is_same_view(first: CopiedArray, second: CopiedArray) -> bool:
    one, other = first.array, second.array
    return (first.word, one.dtype, one.shape, one.strides) == (second.word, other.dtype, other.shape, other.strides)


def _has_writable_repeats(loans: Sequence[CopiedArray]) -> bool:
    """Whether a write to an item of one of the arrays could change another of its own items."""
    strided = [loan.array for loan in loans if loan.array.flags.writeable and not loan.array.flags.forc]
    return any(overlaps_itself(View.of_numpy(array)) for array in strided)


def _transfer(scope: StreamScope, target: int, source: int, size: int) -> None:
    if size and scope.context:
        scope.context.driver.copy(target, source, size, scope.stream.handle)
        _wait(scope)


def _wait(scope: StreamScope) -> None:
    if scope.context:
        scope.context.driver.synchronize(scope.stream.handle)
