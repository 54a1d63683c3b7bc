"""Times small calls for their latency: back to back in a CUDA graph, with their data in the cache."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cuda.bindings import driver

from coopbench.primitives.machine.targets import checked
from coopbench.primitives.runtime.device import DEFAULT_STREAM

from .instruments import Action, synchronize
from .stats import Timing
from .timing import StopRule, TimedWork, Timer

#: Queues some work on the stream that it is given.
StreamAction = Callable[[int], object]

# A graph has this many calls, so that starting it adds little to each.
_CALLS_PER_GRAPH = 16
# A call's time is at least this share of what was measured together with the copies that undo it.
_LEAST_OWN_SHARE = 0.1


def time_replays(
    timer: Timer,
    calls: Sequence[StreamAction],
    undo: StreamAction | None,
    preload: Action,
    stop_rule: StopRule,
    cutoff_ms: float,
) -> list[Timing]:
    """Each call's own time. `undo` puts its input back before each call, and is timed alone too, to be taken off."""
    steps = [[undo, call] if undo else [call] for call in calls]
    if undo:
        steps.append([undo])
    with contextlib.ExitStack() as stack:
        graphs = [stack.enter_context(_captured(each * _CALLS_PER_GRAPH)) for each in steps]
        timings = timer.time(
            [TimedWork(graph, preload=preload) for graph in graphs], stop_rule, cutoff_ms * _CALLS_PER_GRAPH
        )
    undo_ms = timings.pop().time_ms if undo else 0
    return [_of_one_call(timing, undo_ms) for timing in timings]


def _of_one_call(graph: Timing, undo_ms: float) -> Timing:
    own_ms = max(graph.time_ms - undo_ms, graph.time_ms * _LEAST_OWN_SHARE)
    spread = graph.spread * graph.time_ms / own_ms
    return replace(graph, time_ms=round(own_ms / _CALLS_PER_GRAPH, 7), spread=round(spread, 4))


@contextlib.contextmanager
def _captured(steps: Sequence[StreamAction]) -> Iterator[Action]:
    stream = _capture_stream()
    checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        for step in steps:
            step(stream)
    finally:
        graph = checked(driver.cuStreamEndCapture(stream))
    executable = checked(driver.cuGraphInstantiate(graph, 0))
    yield lambda: checked(driver.cuGraphLaunch(executable, DEFAULT_STREAM))
    synchronize()
    checked(driver.cuGraphExecDestroy(executable))
    checked(driver.cuGraphDestroy(graph))


@functools.cache
def _capture_stream() -> int:
    """The default stream cannot be captured."""
    return int(checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)))
