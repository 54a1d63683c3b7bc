"""`cb.tune`: a rule for each kernel that a step calls, over a span of shapes."""

import contextlib
import contextvars
import functools
import inspect
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from coopbench.kernels.studies import fleet_here
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER
from coopbench.tuning.study.fleet import MAX_BUILDERS, Fleet
from coopbench.tuning.study.span.ahead import building_ahead
from coopbench.tuning.study.span.outcome import SpanOutcome
from coopbench.tuning.workers.builders import default_jobs
from coopbench.tuning.workload.axes import Over, sample_points
from coopbench.tuning.workload.counts import check_count
from coopbench.tuning.workload.span import MOST_KERNELS

from .listening import Heard, StepAtPoint, hear_all
from .samples import Sampler, by_rule, bytes_of, room_on_host, span_jobs
from .tuning import run_spans

COLUMNS = (
    "kernel",
    "gpu",
    "held_out",
    "before_ms",
    "time_ms",
    "best_ms",
    "speed_up",
    "over_best",
    "configuration",
    "withdrawn",
)
# This share of a time budget may go to running the step.
_STEPS_SHARE = 1 / 3


@dataclass
class Command:
    """What `coopbench tune` says to each `cb.tune` that runs under it.

    Attributes:
        options: They take the place of its own.
        runs: How many have run.
    """

    open_fleet: Callable[[], Fleet]
    options: Mapping[str, Any] = field(default_factory=dict)
    runs: int = 0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _command.set(self)
        try:
            yield
        finally:
            _command.reset(token)


_command: contextvars.ContextVar[Command | None] = contextvars.ContextVar("command", default=None)


def tune(
    step: Callable[..., object],
    over: Over | None = None,
    *,
    time_budget: float | None = None,
    effort: str = "default",
    trials: int | None = None,
    max_kernels: int = MOST_KERNELS,
    sampler: str = DEFAULT_SAMPLER,
    seed: int = 0,
    fresh: bool = False,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Tune every tile kernel, autotuned kernel and operation that a step calls, for all the shapes of a span.

    Each gets one study, on copies of the step's real data. It ends in a rule, which chooses among a few configurations
    by a call's width, rows and alignment. The rule is stored for later calls, in other processes too.

    Args:
        step: Takes a point's values by keyword, makes arrays, and makes calls on them. It may run several times at a
            point, and may be stopped at a call, so it should leave nothing changed.
        over: Axes by their names. A list gives its values, and a `range` is a span that is sampled. It may also be a
            list of dicts, one for each point.
        time_budget: About the seconds for all of it. It replaces the effort.
        effort: How long to search, as in ``coopbench tune``, which also has the other options.
        max_kernels: The most configurations that a rule may have.

    Returns:
        A row for each point and `kernel`. It has the axes, `held_out` for a shape that had no say in the rule, the
        `before_ms` and `time_ms` of its call, `best_ms` for the best candidate there, `speed_up`, `over_best`, and the
        number of its `configuration`, which is missing if it runs as before. If the rule was slower at a shape and so
        was withdrawn around it, `withdrawn` has its time over the time before. ``attrs["compiled_kernels"]`` counts the
        kernels that the rules come to at these shapes.

    Example:
        >>> def step(rows, width):
        ...     cb.ops.softmax(torch.randn(rows, width, device="cuda"))
        >>> cb.tune(step, over={"rows": [1, 64], "width": range(100, 20_001)})
    """
    started = time.monotonic()
    options = {"effort": effort, "trials": trials, "time_budget": time_budget, "sampler": sampler, "seed": seed}
    options |= {"fresh": fresh, "max_kernels": max_kernels}
    if command := _command.get():
        command.runs += 1
        options |= command.options
    max_kernels = options.pop("max_kernels")  # type: ignore[assignment]
    settings = Settings(**options)  # type: ignore[arg-type]
    check_count("max_kernels", "None" if max_kernels is None else max_kernels, 1)
    check_count("jobs", jobs, 1, MAX_BUILDERS)
    points = sample_points(over, settings.point_count(jobs or default_jobs()), settings.seed)
    _check_step(step, [point.values for point in points])

    steps = [StepAtPoint(step, point.values) for point in points]
    _hear(steps, _STEPS_SHARE * (settings.time_budget or math.inf), jobs)
    heard = [(point, each) for point, at_point in zip(points, steps, strict=True) for each in at_point.heard]
    if not heard:
        raise ValueError("the step called no tile kernel, autotuned kernel or operation, so there is nothing to tune.")
    first = heard[0][1]
    fleet = command.open_fleet() if command else fleet_here(first.runtime, "a step", jobs, first.device)
    first.runtime.release_cached_memory(first.device)
    samples = Sampler(fleet.cards[0])
    members = [
        member
        for (values, stretch, is_held_out), (call, make_arguments, *_) in heard
        for member in samples.members(call, make_arguments, point=values, stretch=stretch, is_held_out=is_held_out)
    ]
    if not members:
        raise ValueError("the step's calls are empty, or their kernels have no knobs, so there is nothing to tune.")
    # Nothing says how often a program makes each call, so all count alike.
    spans = span_jobs(by_rule([member._replace(cost_ms=1) for member in members]), max_kernels)
    return as_frame(run_spans(spans, fleet, settings, started))


def _check_step(step: Any, points: Sequence[Mapping[str, Any]]) -> None:
    if not callable(step) or hasattr(step, "tune_on") or hasattr(step, "py_func"):
        raise TypeError(f"cb.tune takes a function that makes arrays and calls kernels on them; got {step!r:.80}.")
    if taken := [axis for point in points for axis in point if axis in COLUMNS]:
        raise ValueError(f"the axis {taken[0]!r} has the name of a column of the results. Give it another.")
    for names in {tuple(point) for point in points}:
        try:
            inspect.signature(step).bind(**dict.fromkeys(names))
        except TypeError as error:
            axes = ", ".join(names) or "no axes"
            raise TypeError(
                f"the step is called with {axes}: {error}. Give over= an axis for each parameter."
            ) from None


def _hear(steps: Sequence[StepAtPoint], seconds: float, jobs: int | None) -> None:
    """The last points are left out if the step takes longer than that, or its copies fill the host's memory."""
    started = time.monotonic()

    def has_room(share: float) -> bool:
        size_bytes = sum(bytes_of(each.call) for step in steps for each in step.heard)
        return time.monotonic() - started < share * seconds and size_bytes < share * room_on_host()

    with contextlib.ExitStack() as stack:
        open_builders = functools.cache(lambda target: stack.enter_context(building_ahead(target, jobs)))

        def build_ahead(heard: list[Heard]) -> None:
            target = heard[0].runtime.device(heard[0].device).target
            build, samples = open_builders(target), Sampler(target)
            build([member.sample for each in heard for member in samples.members(*each[:2], point={})])

        count = hear_all(steps, has_room, build_ahead)
    if count < len(steps):
        print(f"There was time and memory to run the step at only {count} of {len(steps)} points.", file=sys.stderr)


def as_frame(outcomes: Sequence[SpanOutcome]) -> pd.DataFrame:
    results = [(outcome, result) for outcome in outcomes for result in outcome.results]
    axes = pd.DataFrame([dict(result.point) for _, result in results])
    figures = [
        (
            outcome.name,
            outcome.study.gpu,
            is_held_out,
            before,
            time,
            best,
            before / time,
            time / best,
            number,
            withdrawn,
        )
        for outcome, (_, is_held_out, before, time, best, number, withdrawn) in results
    ]
    frame = pd.DataFrame(figures, columns=COLUMNS).astype({"configuration": "Int64", "withdrawn": "float64"})
    frame = pd.concat([axes, frame], axis=1)
    frame.attrs["compiled_kernels"] = sum(outcome.kernel_count for outcome in outcomes)
    return frame
