"""A call whose arrays are not simply on its stream: they are on another, on the host, or behind a protocol."""

import contextlib
from collections.abc import Container, Sequence
from typing import Any, Self

from .arrays.host_copies import arrange_copies
from .arrays.library import Loan
from .dispatch import Binding
from .driver import DEFAULT_STREAM
from .runtime import Reader, Runtime
from .streams import Stream, StreamScope, stream_handle


class Borrowing:
    """Borrows a call's values for its stream, and gives them back. The GPU's context is current within it.

    Unless the user names a stream, the call runs on the first that an array offers, or else on the default one.
    """

    def __init__(self, runtime: Runtime, loans: Sequence[Loan], stream: Any) -> None:
        self._runtime = runtime
        self._loans = list(loans)
        self._was_asked_for = stream is not None
        if self._was_asked_for:
            self._stream = Stream(stream_handle(stream), stream)
        else:
            offers = (offer for loan in loans if (offer := loan.offered_stream()))
            self._stream = next(offers, Stream(DEFAULT_STREAM))
        devices = [loan.device for loan in loans if loan.device is not None]
        self.device = devices[0] if devices else runtime.current_device()

    def __enter__(self) -> Self:
        runtime = self._runtime
        self._entered = contextlib.nullcontext() if runtime.is_simulated else runtime.device(self.device).current()
        context = self._entered.__enter__()
        try:
            self._scope = StreamScope(context, self._stream, was_asked_for=self._was_asked_for)
            for loan in self._loans:
                loan.open(self._scope)
            arrange_copies(self._loans, runtime.driver)
        except BaseException:
            self._entered.__exit__(None, None, None)
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            for loan in self._loans:
                loan.close(self._scope)
            self._scope.close()
        finally:
            self._entered.__exit__(None, None, None)

    @property
    def stream_handle(self) -> int:
        return self._stream.handle

    @property
    def values(self) -> list[Any]:
        return [loan.value for loan in self._loans]

    @property
    def layouts(self) -> list[Any]:
        return [loan.layout for loan in self._loans]

    @property
    def words(self) -> list[int]:
        """Until the launch, an array that is copied has its address on the host."""
        return [loan.word for loan in self._loans]

    def allocate_results(self, binding: Binding, reader: Reader) -> list[Any]:
        """New arrays of the first value's library. They join the call's values."""
        results = [allocate(self._loans[0].value, self._stream)[0] for allocate in binding.allocators]
        self._loans += map(reader.lend, results)
        return results

    def addresses_for_reading(self) -> list[int]:
        """The values' words, with the call's stream ordered after whatever work is still to fill their arrays."""
        for loan in self._loans:
            loan.before_launch(self._scope, is_read=True)
        return [loan.word for loan in self._loans]

    def launch(
        self, binding: Binding, more_words: Sequence[int], *, unread: Container[int], unwritten: Container[int]
    ) -> None:
        """`unread` and `unwritten` are the positions of values that need no copy to the GPU, or none back."""
        loans = list(enumerate(self._loans))
        for position, loan in loans:
            loan.before_launch(self._scope, is_read=position not in unread)
        words = [*(loan.word for loan in self._loans), *more_words]
        binding.launch(self.values, words, self._stream.handle)
        for position, loan in loans:
            loan.after_launch(self._scope, may_be_written=position in binding.written or position not in unwritten)
