"""The process that runs candidates on one card."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from coopbench.tuning.workers.fork_server import ForkServer, Worker

from . import bench
from .gpu_lock import await_turn

T = TypeVar("T")

_TURN_TIMEOUT_S = 3600


class CardLostError(RuntimeError):
    """The card's machine is out of reach. No candidate is to blame, and another card can go on with the study."""


class GpuWorker(Protocol):
    def call(self, function: Callable[..., T], *args: Any, timeout: float, in_turn: bool = False) -> T:
        """With `in_turn`, the timeout starts once no other tuner is using the card."""

    def stop(self) -> object:
        """End the process. The next call starts another."""

    def close(self) -> None: ...


class LocalGpuWorker:
    def __init__(self, ordinal: int) -> None:
        self._ordinal, self._fork_server = ordinal, ForkServer(bench.load)
        self._worker = Worker(self._fork_server)

    def call(self, function: Callable[..., T], *args: Any, timeout: float, in_turn: bool = False) -> T:
        if in_turn:
            self._worker.call(await_turn, self._ordinal, timeout=_TURN_TIMEOUT_S)
        return self._worker.call(function, *args, timeout=timeout)

    def stop(self) -> object:
        return self._worker.stop()

    def close(self) -> None:
        self._fork_server.close()
