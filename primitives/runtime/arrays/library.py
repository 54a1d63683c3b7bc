"""What the runtime asks of an array library."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Final

from coopbench.primitives.items.dtypes import ItemType, kernel_item
from coopbench.primitives.runtime.library_pools import LibraryPool
from coopbench.primitives.runtime.streams import Stream, StreamScope
from coopbench.primitives.runtime.views import View

#: The key under which a call's caches find an array's `View`: its library, its own dtype, its GPU, whether it is
#: writable, its own shape and strides, and its address modulo `VECTOR_BYTES`. The GPU is None for memory that any can
#: use. Every call makes and hashes these, and a named tuple would take five times as long to make.
Layout = tuple["Library", Any, int | None, bool, Any, Any, Any]

#: In place of a stream: the value cannot just be read, and takes a `Loan`.
NEEDS_LOAN: Final = -1
#: A value's word, its layout, and the stream that its library would use for it. A number has none.
Reading = tuple[int, Hashable, int | None]
#: Gives a new array and its address. It takes the call's first array, and the stream unless that is the array's own.
Allocator = Callable[[Any, Stream | None], tuple[Any, int]]


class Loan:
    """A value, for the length of a call that needs more than its word: another stream, a copy, or an export."""

    def __init__(self, value: Any, word: int, layout: Any, own_stream: int | None) -> None:
        self.value = value
        self.word = word
        self.layout = layout
        self.own_stream = own_stream
        self.device: int | None = device_of(layout)

    def offered_stream(self) -> Stream | None:
        """The stream for the call to run on, if this value has a say."""
        return Stream(self.own_stream) if self.own_stream else None

    def open(self, scope: StreamScope) -> None:
        """Complete `word` and `layout`, if those depend on the call's stream."""

    def before_launch(self, scope: StreamScope, *, is_read: bool) -> None:
        if self.own_stream is not None:
            scope.wait_for(self.own_stream)

    def after_launch(self, scope: StreamScope, *, may_be_written: bool) -> None:
        if self.own_stream is None or self.own_stream == scope.stream.handle:
            return
        if scope.was_asked_for:
            self.protect(scope)
        else:
            scope.make_wait(self.own_stream)

    def protect(self, scope: StreamScope) -> None:
        """See that the library does not hand the memory out again before the scope's stream is done with it."""
        scope.keep(self.value)

    def close(self, scope: StreamScope) -> None:
        """Free what the loan allocated. It is called after an error too."""


class Library(ABC):
    is_on_host: ClassVar[bool] = False
    #: Whether a call works on copies of its arrays.
    is_copied: ClassVar[bool] = False
    #: Whether its arrays have NumPy's attributes, with NumPy's dtypes.
    is_like_numpy: ClassVar[bool] = False
    #: Whether its arrays are meant never to change, though it exports them as writable.
    is_immutable: ClassVar[bool] = False
    #: Tells the library that a call writes to these arrays, if it wants to know.
    note_writes: Callable[[Sequence[Any]], object] | None = None
    #: Its caching allocator, from which calls on its arrays take their workspace.
    pool: LibraryPool | None = None

    def read(self, array: Any) -> Reading:
        """This is on the path of every call, so each attribute that it looks up counts."""
        return 0, None, NEEDS_LOAN

    def lend(self, array: Any) -> Loan:
        return Loan(array, *self.read(array))

    @abstractmethod
    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator: ...

    def byte_strides(self, strides: Any, item: ItemType) -> tuple[Any, ...]:
        return tuple(strides)


item_of: Callable[[Any], ItemType] = functools.lru_cache(maxsize=256)(kernel_item)


def is_array(layout: Any) -> bool:
    """Whether one of a call's layouts is an array's. Those of numbers and tuples have classes of their own."""
    return type(layout) is tuple


def library_of(layout: Any) -> Library | None:
    return layout[0] if is_array(layout) else None


def device_of(layout: Any) -> int | None:
    return layout[2] if is_array(layout) else None


def pool_of(layouts: Sequence[Any]) -> LibraryPool | None:
    """The pool of the first of a call's arrays whose library has one."""
    return next((library.pool for library in map(library_of, layouts) if library and library.pool), None)


def view_of(layout: Layout, slot: int = 0) -> View:
    library, dtype, _, is_writable, shape, strides, misalignment = layout
    item = item_of(dtype)
    return View(item, tuple(shape), library.byte_strides(strides, item), slot, 0, misalignment, is_writable)
