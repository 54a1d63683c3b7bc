"""Holds references until the GPU has finished with them, for memory whose library cannot be told of a stream."""

import atexit
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from .driver import Driver

_POLL_S = 0.002


class _Held(NamedTuple):
    event: int
    owners: object


class Keeper:
    """Keeps objects for one context. While it keeps any, a thread looks for those whose work has ended.

    Args:
        enter: Makes the context current, and tells whether it is still the one that the events belong to.
        spare_events: Where it takes events from, and returns them to.
    """

    def __init__(
        self, driver: Driver, enter: Callable[[], contextlib.AbstractContextManager[bool]], spare_events: deque[int]
    ) -> None:
        self._driver = driver
        self._enter = enter
        self._spare_events = spare_events
        self._by_stream: dict[int, deque[_Held]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_exiting = False
        atexit.register(self._stop)

    def keep(self, owners: object, event: int, stream: int) -> None:
        """`event` has been recorded on `stream`, after the work that uses the owners' memory."""
        with self._lock:
            self._by_stream.setdefault(stream, deque()).append(_Held(event, owners))
            if self._thread is None and not self._is_exiting:
                self._thread = threading.Thread(target=self._release_in_time, name="coopbench-keeper", daemon=True)
                self._thread.start()

    def _release_in_time(self) -> None:
        while not self._is_exiting:
            time.sleep(_POLL_S)
            try:
                with self._driver.despite_captures(), self._enter() as is_alive:
                    self._release(is_alive)
            except RuntimeError:
                # After a fault the context runs nothing more. The program's next call reports that.
                self._release(is_alive=False)
            with self._lock:
                self._by_stream = {stream: waiting for stream, waiting in self._by_stream.items() if waiting}
                if not self._by_stream:
                    self._thread = None
                    return

    def _release(self, is_alive: bool) -> None:
        for waiting in list(self._by_stream.values()):
            # A stream runs in order, so one query of its latest event often does for all of them.
            if not (count := len(waiting)):
                continue
            has_all_ended = not is_alive or not self._driver.is_pending(waiting[count - 1].event)
            for _ in range(count):
                if not has_all_ended and self._driver.is_pending(waiting[0].event):
                    break
                self._spare_events.append(waiting.popleft().event)

    def _stop(self) -> None:
        """An array's destructor must not run in a thread that the interpreter is ending."""
        self._is_exiting = True
        if thread := self._thread:
            thread.join()
