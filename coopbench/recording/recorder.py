"""Counts a process's calls, and decides which of them get a line in the file."""

import functools
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coopbench.results import calls

#: So many calls of one plan are told apart by their exact sizes. Later ones are grouped by powers of two.
EXACT_CALLS_PER_PLAN = 64
#: A process notes no more distinct calls than this.
MOST_CALLS = 10_000
#: A call gets a line when it is first made, and at each power of two from this count on.
FIRST_RECOUNT = 8
_KEPT_KEYS = 4 * MOST_CALLS


class NewCall(NamedTuple):
    """What the recorder asks of a call that it has not seen lately.

    Attributes:
        plan: Equal for calls that launch the same kernels.
        sizes: Its lengths and integers.
    """

    plan: Hashable
    sizes: tuple[int, ...]
    describe: Callable[[], calls.Call]


@dataclass(slots=True)
class _Tally:
    call: calls.Call
    made: int = 0
    written: int = 0


class Recorder:
    """Lines are written as the calls are made and not at exit, so a process that is killed leaves its counts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._has_warned = False
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        """A fork counts its own calls from zero."""
        # The garbage collector may run a finalizer that makes a call, in a thread that holds the lock.
        self._lock = threading.RLock()
        self._by_key: dict[Hashable, _Tally] = {}
        self._by_group: dict[Hashable, _Tally] = {}
        self._calls_by_plan = Counter[Hashable]()
        self._call_count = 0

    def note(self, key: Hashable, examine: Callable[[], NewCall]) -> None:
        """Count a call. Those with equal keys are the same. This never raises, since the program matters more."""
        try:
            with self._lock:
                tally = self._by_key.get(key) or self._tally_for(key, examine())
                tally.made += 1
                if tally.made == 1 or (tally.made >= FIRST_RECOUNT and tally.made.bit_count() == 1):
                    calls.append(self._path, tally.call, tally.made - tally.written)
                    tally.written = tally.made
        except Exception as error:
            self._warn_once(error)

    def _tally_for(self, key: Hashable, new: NewCall) -> _Tally:
        group = new.plan, *(size.bit_length() for size in new.sizes)
        tally = self._by_group.get(group) if self._calls_by_plan[new.plan] >= EXACT_CALLS_PER_PLAN else None
        if tally is None:
            if self._call_count >= MOST_CALLS:
                raise ValueError(f"this process has made more than {MOST_CALLS:,} distinct calls")
            tally = self._by_group[group] = _Tally(new.describe())
            self._calls_by_plan[new.plan] += 1
            self._call_count += 1
        if len(self._by_key) < _KEPT_KEYS:
            self._by_key[key] = tally
        return tally

    def _warn_once(self, error: Exception) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        message = f"COOPBENCH_RECORD: {self._path} will lack some calls: {error}"
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        except RuntimeWarning:
            # Python was told to turn warnings into errors.
            warnings.showwarning(message, RuntimeWarning, __file__, 0)


recorder_for = functools.cache(Recorder)
