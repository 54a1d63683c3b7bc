"""Runs the blocks of a cluster side by side. Numba's simulator runs one block after another.

When the first block of a cluster makes a call that needs the others, it starts them.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

BlockIndex = tuple[int, ...]


class SimulatedCluster:
    """Where the blocks meet for each call."""

    def __init__(self, first: BlockIndex, size: int) -> None:
        x, *others = first
        self.indices = [(x + rank, *others) for rank in range(size)]
        self._threads: list[threading.Thread] = []
        self._errors: list[Exception] = []
        self._changed = threading.Condition()
        self._call: object = None
        self._arguments: dict[int, Any] = {}
        self._results: dict[int, Any] = {}
        self._has_a_block_ended = False

    def start_others(self, run_block: Callable[[int], None]) -> None:
        """`run_block` takes a rank."""

        def run(rank: int) -> None:
            try:
                run_block(rank)
            except Exception as error:
                self._errors.append(error)
            self._note_end()

        self._threads = [threading.Thread(target=run, args=[rank], daemon=True) for rank in range(1, len(self.indices))]
        for thread in self._threads:
            thread.start()

    def finish(self) -> None:
        """For the first block, once it has ended. It waits for the others, and raises the first of their errors."""
        self._note_end()
        for thread in self._threads:
            thread.join()
        if self._errors:
            raise self._errors[0]

    def meet(self, rank: int, call: object, arguments: Any, simulate: Callable[[Sequence[Any]], Sequence[Any]]) -> Any:
        """Wait for every block's arguments, and give this block's result."""
        with self._changed:
            if self._arguments and call != self._call:
                raise missing_block_error()
            self._call = call
            self._arguments[rank] = arguments
            if len(self._arguments) == len(self.indices):
                in_order = [self._arguments.pop(each) for each in range(len(self.indices))]
                self._results = dict(enumerate(simulate(in_order)))
                self._changed.notify_all()
            self._changed.wait_for(lambda: rank in self._results or self._has_a_block_ended)
            if rank not in self._results:
                raise self._errors[0] if self._errors else missing_block_error()
            return self._results.pop(rank)

    def _note_end(self) -> None:
        with self._changed:
            self._has_a_block_ended = True
            self._changed.notify_all()


def missing_block_error() -> RuntimeError:
    return RuntimeError("not every block of the cluster makes this call. On a GPU this hangs or goes wrong.")
