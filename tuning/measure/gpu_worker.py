"""The process that runs candidates on one GPU, so that a fault ruins its CUDA context and not the caller's."""

import importlib
from collections.abc import Callable
from typing import Protocol, TypeVar

from coopbench.tuning.workers.fork_server import ForkServer, Worker, WorkerError

from . import bench
from .gpu_lock import await_turn

T = TypeVar("T")

_LOCK_TIMEOUT_S = 3600


class CardLostError(RuntimeError):
    """The GPU's machine is out of reach. No candidate is to blame, and another card can resume the study."""


class GpuWorker(Protocol):
    """A process that has a CUDA context, on this machine or another. It keeps its state from call to call."""

    def call(self, function: Callable[..., T], *args: object, timeout: float, in_turn: bool = False) -> T:
        """Run the function in the process. A `WorkerError` says that it raised, crashed or ran out of time.

        The next call then gets a new process, since after a fault a CUDA context refuses all further work.
        With `in_turn`, the GPU's lock is taken first, so that the wait for other tuners does not count as a hang.
        """

    def close(self) -> None:
        """End the process for good."""


class LocalGpuWorker:
    """A `GpuWorker` on this machine."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        # The server only imports, since a CUDA context cannot be forked.
        self._fork_server = ForkServer(importlib.import_module, bench.__name__)
        self._worker = Worker(self._fork_server)

    def call(self, function: Callable[..., T], *args: object, timeout: float, in_turn: bool = False) -> T:
        try:
            if in_turn:
                self._worker.call(await_turn, self._ordinal, timeout=_LOCK_TIMEOUT_S)
            return self._worker.call(function, *args, timeout=timeout)
        except WorkerError:
            self._worker.stop()
            raise

    def close(self) -> None:
        self._fork_server.close()
