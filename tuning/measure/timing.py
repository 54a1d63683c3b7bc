"""Times GPU work with CUDA events, and tells whether something disturbed it."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from cuda.bindings import driver

from coopbench.primitives.machine.targets import checked
from coopbench.primitives.runtime.device import DEFAULT_STREAM
from coopbench.results.records import Disturbance, standard_error

from .instruments import Action, allocate, instruments, mapped_words, synchronize

#: Queues some work on the stream that it is given.
StreamAction = Callable[[int], object]

# A stream holds only so many launches, and the host would then wait for its own gate.
_BATCH = 24
_LONG_WATCH_NS = 5_000_000
_SHORT_WATCH_NS = 50_000
_WATCH_PERIOD_S = 0.1
_RETRIES = 2
_RECOVERY_S = 0.05
_FIRST_ROUNDS = 3
#: Data of this many times the L2 cache dwarfs it.
STREAMING = 4
#: A call is small if its arrays together are at most this many times the L2 cache.
SMALL = 2
#: A graph has this many calls, so that starting it adds little to each.
CALLS_PER_GRAPH = 16
# A call's time is at least this share of what was measured together with the copies that undo it.
_LEAST_OWN_SHARE = 0.1
# A pause this long in a spinning kernel is another context's time slice.
_BUSY_PAUSE_NS = 250_000
# A clock below this share of the nominal one counts as throttled.
_THROTTLED_CLOCK_SHARE = 0.75
# Shorter samples are raised to this, so that a median can be divided by.
_MIN_SAMPLE_MS = 1e-6


@dataclass(frozen=True)
class Timing:
    """`time_ms` is the median of the samples, and `spread` is their interquartile range over the median."""

    time_ms: float
    spread: float
    samples: int
    disturbance: Disturbance | None = None

    @classmethod
    def of(cls, samples: Sequence[float], disturbance: Disturbance | None = None) -> "Timing":
        """Summarize samples that are in milliseconds."""
        lower_quartile, median, upper_quartile = np.percentile(np.maximum(samples, _MIN_SAMPLE_MS), [25, 50, 75])
        spread = (upper_quartile - lower_quartile) / median
        return cls(round(float(median), 6), round(float(spread), 4), len(samples), disturbance)

    @property
    def error(self) -> float:
        """The standard error of the median, as a share of it."""
        return standard_error(self.spread, self.samples)


def disturbance(longest_pause_ns: float, clock_share: float) -> Disturbance | None:
    """Judge what a spinning kernel saw: its longest pause, and its clock as a share of the nominal one."""
    if longest_pause_ns > _BUSY_PAUSE_NS:
        return "busy"
    if clock_share < _THROTTLED_CLOCK_SHARE:
        return "throttled"
    return None


@dataclass(frozen=True)
class TimedWork:
    """Work to time.

    Attributes:
        restore: Undoes what the work did to its input.
        streams: Whether its data dwarfs the L2 cache. It then follows a run of itself, and so pays for
            writing back as much as it leaves behind. Any other work finds the cache cold.
        preload: Brings its data into the cache, as the kernel before it in a program would have.
        waits: Whether the host waits for the GPU within it. It cannot be queued ahead, so the host's time counts too.
    """

    action: Action
    restore: Action | None = None
    streams: bool = True
    preload: Action | None = None
    waits: bool = False


@dataclass(frozen=True)
class StopRule:
    """Sampling ends once each median's standard error is below `error`, or at a limit.

    A timing that `is_brief` is one of many in a row. It relies on what those before it found out about the GPU.
    """

    least: int
    most: int
    error: float
    seconds: float
    is_brief: bool = False


class Timer:
    def __init__(self, ordinal: int) -> None:
        tools = instruments(ordinal)
        self._tools = tools
        # Word 0 is the last ticket for which the gate is open. Words 1 to 3 are the watch's report.
        # Word 4 says whether the gate last gave up before it was opened.
        self._words, self._address = mapped_words(8)
        self._flush = tools.spread("flush", allocate(2 * tools.cache_bytes, 0), tools.cache_bytes // 8)
        self._events = [[checked(driver.cuEventCreate(0)) for _ in range(2)] for _ in range(_BATCH)]
        self._shuffler = np.random.default_rng(0)
        self._retries = _RETRIES
        self._watched_at = -math.inf

    def time(
        self, runs: Sequence[TimedWork], stop_rule: StopRule, cutoff_ms: float = math.inf, batch: int = _BATCH
    ) -> list[Timing]:
        """Time the runs in shuffled turns, so that drift hits all alike. Stop early if all are over the cutoff.

        A timing that throttling or another process disturbed is made again, and marked if that does not help.
        At most `batch` runs are queued at once.
        """
        for attempt in range(self._retries + 1):
            time.sleep(attempt * _RECOVERY_S)
            timings = self._attempt(runs, stop_rule, cutoff_ms, batch)
            if not timings[0].disturbance:
                break
        # A GPU that stays disturbed gets no more retries until a timing is clean.
        self._retries = 0 if timings[0].disturbance else _RETRIES
        return timings

    def time_replays(
        self,
        calls: Sequence[StreamAction],
        undo: StreamAction | None,
        preload: Action,
        stop_rule: StopRule,
        cutoff_ms: float,
    ) -> list[Timing]:
        """Each small call's latency: back to back in a CUDA graph, with its data in the cache.

        `undo` puts its input back before each call, and is timed alone too, to be taken off.
        """
        steps = [[undo, call] if undo else [call] for call in calls]
        if undo:
            steps.append([undo])
        with contextlib.ExitStack() as stack:
            graphs = [stack.enter_context(captured(each * CALLS_PER_GRAPH)) for each in steps]
            runs = [TimedWork(graph, preload=preload) for graph in graphs]
            timings = self.time(runs, stop_rule, cutoff_ms * CALLS_PER_GRAPH)
        undo_ms = timings.pop().time_ms if undo else 0
        return [of_one_call(timing, CALLS_PER_GRAPH, undo_ms) for timing in timings]

    def can_queue(self, action: Action) -> bool:
        """Whether the host can queue all of the action while the GPU is held up."""
        with self._gate():
            action()
        synchronize()
        return not self._words[4]

    def _attempt(self, runs: Sequence[TimedWork], stop_rule: StopRule, cutoff_ms: float, batch: int) -> list[Timing]:
        deadline = time.monotonic() + stop_rule.seconds
        # A long watch notices another process, and also brings an idle GPU's clock up.
        is_fresh = stop_rule.is_brief and time.monotonic() < self._watched_at + _WATCH_PERIOD_S
        self._tools.single("watch", _SHORT_WATCH_NS if is_fresh else _LONG_WATCH_NS, self._address + 8)()
        self._watched_at = self._watched_at if is_fresh else time.monotonic()
        for run in runs:
            self._prepare(run)
            run.action()
        synchronize()
        trouble = disturbance(int(self._words[3]), clock_share=1)
        samples: list[list[float]] = [[] for _ in runs]
        rounds = min(_FIRST_ROUNDS, stop_rule.least) if cutoff_ms < math.inf else stop_rule.least
        while True:
            turns = [index for _ in range(rounds) for index in self._shuffler.permutation(len(runs))]
            while turns:
                waits, alike = next(itertools.groupby(turns[:batch], lambda index: runs[index].waits))
                chosen = list(alike)
                times, seen = self._batch([runs[index] for index in chosen])
                if not waits and self._words[4] and len(chosen) > 1:
                    # The GPU started before the host had queued it all.
                    batch = len(chosen) // 2
                    continue
                trouble = trouble or seen
                for index, sample in zip(chosen, times, strict=True):
                    samples[index].append(sample)
                del turns[: len(chosen)]
            timings = [Timing.of(each, trouble) for each in samples]
            count = len(samples[0])
            settled = max(timing.error for timing in timings) <= stop_rule.error or time.monotonic() > deadline
            if count >= stop_rule.most or (count >= stop_rule.least and settled) or np.min(samples) > cutoff_ms:
                return timings
            rounds = min(max(stop_rule.least - count, count // 2), stop_rule.most - count)

    def _batch(self, runs: Sequence[TimedWork]) -> tuple[list[float], Disturbance | None]:
        """Unless the runs wait, all of it is queued before any of it starts, so no time includes the host's."""
        events = self._events[: len(runs)]
        with contextlib.nullcontext() if runs[0].waits else self._gate():
            for run, (start, end) in zip(runs, events, strict=True):
                self._prepare(run)
                if run.waits:
                    synchronize()
                checked(driver.cuEventRecord(start, 0))
                run.action()
                checked(driver.cuEventRecord(end, 0))
            self._tools.single("watch", _SHORT_WATCH_NS, self._address + 8)()
        synchronize()
        cycles, duration, pause = map(int, self._words[1:4])
        times = [checked(driver.cuEventElapsedTime(*pair)) for pair in events]
        return times, disturbance(pause, cycles / duration / self._tools.clock_ghz)

    @contextlib.contextmanager
    def _gate(self) -> Iterator[None]:
        """Holds the default stream up until the block ends."""
        ticket = int(self._words[0]) + 1
        self._tools.single("gate", self._address, ticket, self._address + 32)()
        try:
            yield
        finally:
            self._words[0] = ticket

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


def of_one_call(series: Timing, calls: int, undo_ms: float) -> Timing:
    """From the timing of several calls in a row, and that of the copies between them."""
    own_ms = max(series.time_ms - undo_ms, series.time_ms * _LEAST_OWN_SHARE)
    spread = series.spread * series.time_ms / own_ms
    return replace(series, time_ms=round(own_ms / calls, 7), spread=round(spread, 4))


class EmptyGraphError(RuntimeError):
    """The steps queued nothing on the stream that they were given."""


@contextlib.contextmanager
def captured(steps: Sequence[StreamAction]) -> Iterator[Action]:
    """Gives the launch of a graph of the steps. A step that uses the default stream instead makes it raise."""
    stream = capture_stream()
    with contextlib.ExitStack() as stack:
        checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            for step in steps:
                step(stream)
        finally:
            status, graph = driver.cuStreamEndCapture(stream)
            if not status:
                stack.callback(driver.cuGraphDestroy, graph)
        checked((status,))
        if not checked(driver.cuGraphGetNodes(graph))[1]:
            raise EmptyGraphError("nothing was queued")
        executable = checked(driver.cuGraphInstantiate(graph, 0))
        stack.callback(driver.cuGraphExecDestroy, executable)
        stack.callback(driver.cuStreamSynchronize, DEFAULT_STREAM)
        yield lambda: checked(driver.cuGraphLaunch(executable, DEFAULT_STREAM))


def capture_stream() -> int:
    """The default stream cannot be captured. This one is ordered with it, so work that strays there is an error."""
    return _new_stream(int(checked(driver.cuCtxGetCurrent())))


@functools.cache
def _new_stream(context: int) -> int:
    return int(checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_DEFAULT.value)))
