"""Times GPU work with CUDA events."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cuda.bindings import driver

from coopbench.primitives.machine.targets import checked
from coopbench.results.records import Disturbance

from .instruments import Action, allocate, instruments, mapped_words, synchronize
from .stats import Timing, disturbance

# A stream holds only so many launches, and the host would then wait for its own gate.
_BATCH = 24
_LONG_WATCH_NS = 5_000_000
_SHORT_WATCH_NS = 50_000
_RETRIES = 2
_RECOVERY_S = 0.05
_FIRST_ROUNDS = 3
#: Data of this many times the L2 cache is timed back to back.
STREAMING = 4


@dataclass(frozen=True)
class TimedWork:
    """Work to time.

    Attributes:
        restore: Undoes what the work did to its input.
        streams: Whether its data dwarfs the L2 cache. It then follows a run of itself, and so pays for
            writing back as much as it leaves behind. Any other work finds the cache cold.
        preload: Brings its data into the cache, as the kernel before it in a program would have.
    """

    action: Action
    restore: Action | None = None
    streams: bool = True
    preload: Action | None = None


@dataclass(frozen=True)
class StopRule:
    """Sampling ends once each median's standard error is below `error`, or at a limit."""

    least: int
    most: int
    error: float
    seconds: float


class Timer:
    def __init__(self, ordinal: int) -> None:
        tools = instruments(ordinal)
        self._tools = tools
        # Word 0 is the last ticket for which the gate is open. Words 1 to 3 are the watch's report.
        self._words, self._address = mapped_words(8)
        self._flush = tools.spread("flush", allocate(2 * tools.cache_bytes, 0), tools.cache_bytes // 8)
        self._events = [[checked(driver.cuEventCreate(0)) for _ in range(2)] for _ in range(_BATCH)]
        self._shuffler = np.random.default_rng(0)
        self._retries = _RETRIES

    def time(self, runs: Sequence[TimedWork], stop_rule: StopRule, cutoff_ms: float = math.inf) -> list[Timing]:
        """Time the runs in shuffled turns, so that drift hits all alike. Stop early if all are over the cutoff.

        A timing that throttling or another process disturbed is made again, and marked if that does not help.
        """
        for attempt in range(self._retries + 1):
            time.sleep(attempt * _RECOVERY_S)
            timings = self._attempt(runs, stop_rule, cutoff_ms)
            if not timings[0].disturbance:
                break
        # A GPU that stays disturbed gets no more retries until a timing is clean.
        self._retries = 0 if timings[0].disturbance else _RETRIES
        return timings

    def _attempt(self, runs: Sequence[TimedWork], stop_rule: StopRule, cutoff_ms: float) -> list[Timing]:
        deadline = time.monotonic() + stop_rule.seconds
        # A long watch notices another process, and also brings an idle GPU's clock up.
        self._tools.single("watch", _LONG_WATCH_NS, self._address + 8)()
        for run in runs:
            self._prepare(run)
            run.action()
        synchronize()
        trouble = disturbance(int(self._words[3]), clock_share=1)
        samples: list[list[float]] = [[] for _ in runs]
        rounds = min(_FIRST_ROUNDS, stop_rule.least) if cutoff_ms < math.inf else stop_rule.least
        while True:
            turns = [index for _ in range(rounds) for index in self._shuffler.permutation(len(runs))]
            for start in range(0, len(turns), _BATCH):
                batch = turns[start : start + _BATCH]
                times, seen = self._batch([runs[index] for index in batch])
                trouble = trouble or seen
                for index, sample in zip(batch, times, strict=True):
                    samples[index].append(sample)
            timings = [Timing.of(each, trouble) for each in samples]
            count = len(samples[0])
            settled = max(timing.error for timing in timings) <= stop_rule.error or time.monotonic() > deadline
            if count >= stop_rule.most or (count >= stop_rule.least and settled) or np.min(samples) > cutoff_ms:
                return timings
            rounds = min(max(stop_rule.least - count, count // 2), stop_rule.most - count)

    def _batch(self, runs: Sequence[TimedWork]) -> tuple[list[float], Disturbance | None]:
        """All of it is queued before any of it starts, so no time includes the host's."""
        ticket = int(self._words[0]) + 1
        events = self._events[: len(runs)]
        self._tools.single("gate", self._address, ticket)()
        try:
            for run, (start, end) in zip(runs, events, strict=True):
                self._prepare(run)
                checked(driver.cuEventRecord(start, 0))
                run.action()
                checked(driver.cuEventRecord(end, 0))
            self._tools.single("watch", _SHORT_WATCH_NS, self._address + 8)()
        finally:
            self._words[0] = ticket
        synchronize()
        cycles, duration, pause = map(int, self._words[1:4])
        times = [checked(driver.cuEventElapsedTime(*pair)) for pair in events]
        return times, disturbance(pause, cycles / duration / self._tools.clock_ghz)

    def _prepare(self, run: TimedWork) -> None:
        if run.restore:
            run.restore()
        # Even large data needs the flush: a kernel that streams with `cs` never evicts what another left of that data.
        self._flush()
        if run.preload:
            run.preload()
        if run.streams and not run.restore:
            run.action()


@functools.cache
def timer(ordinal: int = 0) -> Timer:
    return Timer(ordinal)
