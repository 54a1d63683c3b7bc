"""Counts a process's calls, and decides which of them get a line in the file."""

import functools
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from coopbench.primitives.runtime.arguments import leaves
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.scalars import INTEGER_TYPES
from coopbench.primitives.runtime.views import View
from coopbench.results import calls

#: So many calls of one kind are told apart by their exact sizes. Later ones are grouped by plan and by powers of two.
EXACT_CALLS_PER_KIND = 64
#: A process notes no more distinct calls than this.
MOST_CALLS = 10_000
#: A call gets a line when it is first made, and at each power of two from this count on.
FIRST_RECOUNT = 8
_KEPT_KEYS = 4 * MOST_CALLS

#: Gives a call as the file has it.
Store = Callable[[Call], calls.StoredCall]


@dataclass(slots=True)
class _Tally:
    call: calls.StoredCall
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
        self._calls_by_kind = Counter[Hashable]()
        self._call_count = 0

    def note(self, plan: Hashable, details: Hashable, describe: Callable[[], Call], store: Store) -> None:
        """Count a call. Those with an equal `plan` launch the same kernels, and with equal `details` too are the same.

        This never raises, since the program matters more.
        """
        try:
            with self._lock:
                tally = self._by_key.get((plan, details)) or self._tally_for(plan, details, describe(), store)
                tally.made += 1
                if tally.made == 1 or (tally.made >= FIRST_RECOUNT and tally.made.bit_count() == 1):
                    calls.append(self._path, tally.call, tally.made - tally.written)
                    tally.written = tally.made
        except Exception as error:
            self._warn_once(error)

    def _tally_for(self, plan: Hashable, details: Hashable, call: Call, store: Store) -> _Tally:
        kind, group = _kind(call), (plan, *(size.bit_length() for size in _sizes(call)))
        tally = self._by_group.get(group) if self._calls_by_kind[kind] >= EXACT_CALLS_PER_KIND else None
        if tally is None:
            if self._call_count >= MOST_CALLS:
                raise ValueError(f"this process has made more than {MOST_CALLS:,} distinct calls")
            tally = self._by_group[group] = _Tally(store(call))
            self._calls_by_kind[kind] += 1
            self._call_count += 1
        if len(self._by_key) < _KEPT_KEYS:
            self._by_key[plan, details] = tally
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


def _kind(call: Call) -> Hashable:
    """What stays the same while a shape grows. A plan does not, since each span of sizes has its own."""
    arrays = [value for value in leaves(call.arguments.values()) if isinstance(value, View)]
    return call.callee, *((array.item, len(array.shape)) for array in arrays)


def _sizes(call: Call) -> Iterator[int]:
    """A call's lengths and integers."""
    for value in leaves([*call.arguments.values(), *call.out]):
        if isinstance(value, View):
            yield from map(int, value.shape)
        elif isinstance(value, INTEGER_TYPES):
            yield int(value)


recorder_for = functools.cache(Recorder)
