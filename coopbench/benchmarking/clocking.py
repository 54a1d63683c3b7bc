"""Fits the tuner's timer to callables of any library, which may be slow, wait for the GPU or refuse a capture."""

import contextlib
import functools
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from coopbench.primitives.runtime.device import DEFAULT_STREAM
from coopbench.tuning.measure.buffers import GuardedMemory, restore_data
from coopbench.tuning.measure.instruments import Action, synchronize, synchronize_all
from coopbench.tuning.measure.timing import (
    CALLS_PER_GRAPH,
    EmptyGraphError,
    StopRule,
    TimedWork,
    Timer,
    Timing,
    capture_stream,
    captured,
    of_one_call,
)

from .arrays import is_jaxs, values_in

WAITS = "it waits for the GPU, so its time includes the host's"
ELSEWHERE = "its work is not on the current stream, so its time includes the host's"
_ON_A_STREAM = "it is timed on a stream, since the arrays or another entrant rule a CUDA graph out"
_REFUSES = "it cannot be captured, so no entrant is timed in a CUDA graph"

# The host's time is from at most this many calls, which take about this long in all.
_HOST_CALLS = 40
_HOST_SECONDS = 0.02
# Work is on another stream if it goes on after the default one's for this long, and for this share of its time.
_ELSEWHERE_SECONDS = 30e-6
_ELSEWHERE_SHARE = 0.25
# With a warm cache, a sample has several calls in a row: for each length of a call in seconds, the most.
_CALLS_IN_A_ROW = {250e-6: CALLS_PER_GRAPH, 2e-3: 4, float("inf"): 1}
# This many samples are queued at once if each has many launches, since a stream holds only so many.
_UNCAPTURED_BATCH = 4


class TimingError(Exception):
    """An entrant that had worked raised while it was timed. Its error is the cause."""

    def __init__(self, pace: "Pace") -> None:
        self.pace = pace


@dataclass(eq=False)
class Pace:
    """How one entrant's calls behave.

    Attributes:
        consumed: The memory that it reads and changes, which is put back before each call.
        host_s, whole_s: How long a call takes to return, and to finish on the GPU.
        after_return_s: How long the GPU goes on after a call has returned.
        remark: Why it is not timed in the usual way.
    """

    run: Callable[[], Any]
    consumed: Sequence[GuardedMemory]
    host_s: float = 0
    whole_s: float = 0
    after_return_s: float = 0
    remark: str | None = None

    @property
    def waits(self) -> bool:
        return self.remark in (WAITS, ELSEWHERE)

    @property
    def calls_in_a_row(self) -> int:
        seconds = self.whole_s if self.waits else self.after_return_s
        return next(calls for most, calls in _CALLS_IN_A_ROW.items() if seconds < most)

    def undo(self, stream: int = DEFAULT_STREAM) -> None:
        restore_data(self.consumed, stream)

    def series(self, calls: int, undoes: bool, stream: int = DEFAULT_STREAM) -> None:
        """Make some calls in a row. It ends with all their work before the default stream's next."""
        try:
            for _ in range(calls):
                if undoes:
                    self.undo(stream)
                    if self.consumed and self.remark == ELSEWHERE:
                        synchronize_all()
                # Dropping the last result first lets this call reuse its memory.
                result = None
                result = self.run()
            if self.remark == ELSEWHERE:
                finish(result)
        except Exception as error:
            raise TimingError(self) from error


def finish(result: Any) -> bool:
    """Wait for all of a call's work, and say whether it was JAX's, which may not even have been queued yet."""
    awaited = [array.block_until_ready() for array in values_in(result) if is_jaxs(array)]
    synchronize_all()
    return bool(awaited)


def measure_pace(run: Callable[[], Any], consumed: Sequence[GuardedMemory], timer: Timer) -> Pace:
    pace = Pace(run, consumed)
    calls = [_lone_call(pace), _lone_call(pace)]
    if calls[-1].whole_s < _HOST_SECONDS:
        calls += [_lone_call(pace), _lone_call(pace)]
    pace.whole_s, pace.after_return_s, elsewhere_s = map(min, zip(*calls, strict=True))
    if elsewhere_s > max(_ELSEWHERE_SECONDS, _ELSEWHERE_SHARE * pace.after_return_s):
        pace.remark = ELSEWHERE
    # The host is slower just after it has waited, so its own time is from calls in a row.
    seconds = []
    for _ in range(int(min(max(_HOST_SECONDS / pace.whole_s, 2), _HOST_CALLS))):
        pace.undo()
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    pace.host_s = statistics.median_low(seconds)
    synchronize_all()
    # An allocator that waits now and then gets a second try.
    if not pace.remark and not any(timer.can_queue(functools.partial(pace.series, 1, True)) for _ in range(2)):
        pace.remark = WAITS
    return pace


class _LoneCall(NamedTuple):
    """How long a call took to finish: in all, after it returned, and after the default stream had finished."""

    whole_s: float
    after_return_s: float
    elsewhere_s: float


def _lone_call(pace: Pace) -> _LoneCall:
    pace.undo()
    synchronize_all()
    start = time.perf_counter()
    result = pace.run()
    returned = time.perf_counter()
    synchronize()
    stream_done = time.perf_counter()
    is_in_jax = finish(result)
    done = time.perf_counter()
    finish(result)
    idle_s = time.perf_counter() - done
    return _LoneCall(done - start, done - returned, math.inf if is_in_jax else done - stream_done - idle_s)


def time_cold(paces: Sequence[Pace], timer: Timer, stop_rule: StopRule, *, is_large: bool) -> list[Timing]:
    """Each call follows a flush of the cache. Large data then follows a call of its own, and pays for its writes."""

    def work(pace: Pace) -> TimedWork:
        call = functools.partial(pace.series, 1, undoes=False)

        def call_and_undo() -> None:
            call()
            pace.undo()

        return TimedWork(call, pace.undo, preload=call_and_undo if is_large else None, waits=pace.waits)

    return timer.time(list(map(work, paces)), stop_rule)


def time_warm(
    paces: Sequence[Pace], timer: Timer, stop_rule: StopRule, preload: Action, *, can_capture: bool
) -> list[Timing]:
    """Calls in a row, with their data in the cache. The copies that undo them are timed alone too, and taken off.

    A graph starts its kernels sooner than a stream does. To be fair, all that do not wait are captured, or none.
    """
    with contextlib.ExitStack() as stack:
        graphs = _graphs(paces, stack) if can_capture else None
        if graphs is None:
            for pace in paces:
                pace.remark = pace.remark or _ON_A_STREAM
        counts = []
        runs = []
        undos = {}
        for pace in paces:
            calls = pace.calls_in_a_row
            if graphs and pace in graphs:
                action = graphs[pace]
            else:
                while calls > 1 and not pace.waits and not timer.can_queue(functools.partial(pace.series, calls, True)):
                    calls //= 4
                action = functools.partial(pace.series, calls, True)
            counts.append(calls)
            runs.append(TimedWork(action, streams=calls > 1, preload=preload, waits=pace.waits))
            if pace.consumed:
                undo = functools.partial(Pace(lambda: None, pace.consumed).series, calls, True)
                alone = stack.enter_context(captured([undo])) if graphs and pace in graphs else undo
                undos[pace] = TimedWork(alone, streams=calls > 1, preload=preload)
        batch = {} if graphs else {"batch": _UNCAPTURED_BATCH}
        timings = timer.time([*runs, *undos.values()], stop_rule, **batch)
    undo_ms = {pace: timing.time_ms for pace, timing in zip(undos, timings[len(runs) :], strict=True)}
    return [of_one_call(timings[at], counts[at], undo_ms.get(pace, 0)) for at, pace in enumerate(paces)]


def _graphs(paces: Sequence[Pace], stack: contextlib.ExitStack) -> dict[Pace, Action] | None:
    """The graphs of those that do not wait, which last as long as the stack. None if one cannot be captured."""
    graphs = {}
    for pace in (each for each in paces if not each.waits):
        try:
            with current_streams(capture_stream()), _own_pools(stack):
                graphs[pace] = stack.enter_context(
                    captured([functools.partial(pace.series, pace.calls_in_a_row, True)])
                )
        except EmptyGraphError:
            pace.remark = ELSEWHERE
        except Exception:
            # The CUDA runtime keeps the error of a failed capture for the next call that asks.
            with contextlib.suppress(TimingError):
                pace.series(1, undoes=True)
            pace.remark = _REFUSES
            return None
    return graphs


@contextlib.contextmanager
def current_streams(stream: int) -> Iterator[None]:
    """Makes this the current stream of PyTorch and of CuPy, if the program uses them."""
    with contextlib.ExitStack() as stack:
        if torch := _torch_in_use():
            own = torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
            stack.enter_context(torch.cuda.stream(own))
        if cupy := sys.modules.get("cupy"):
            stack.enter_context(_cupy_stream(cupy, stream) if stream else cupy.cuda.Stream.null)
        yield


class _ForeignStream:
    def __init__(self, handle: int) -> None:
        self.__cuda_stream__ = lambda: (0, handle)


def _cupy_stream(cupy: Any, handle: int) -> Any:
    # CuPy 14 deprecates ExternalStream, and earlier releases have nothing else.
    from_external = getattr(cupy.cuda.Stream, "from_external", None)
    return from_external(_ForeignStream(handle)) if from_external else cupy.cuda.ExternalStream(handle)


@contextlib.contextmanager
def _own_pools(keeper: contextlib.ExitStack) -> Iterator[None]:
    """What the libraries allocate within the block stays reserved, for a graph to use, until the keeper closes."""
    pools: list[Any] = []
    keeper.callback(pools.clear)
    with contextlib.ExitStack() as stack:
        if torch := _torch_in_use():
            pools.append(torch.cuda.MemPool())
            stack.enter_context(torch.cuda.use_mem_pool(pools[-1]))
        if cupy := sys.modules.get("cupy"):
            pools.append(cupy.cuda.MemoryPool())
            stack.enter_context(cupy.cuda.using_allocator(pools[-1].malloc))
        yield


def _torch_in_use() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None
