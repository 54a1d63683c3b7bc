"""Checks and times a benchmark's entrants side by side, at one point."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, get_args

from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.library_pools import empty_library_caches
from coopbench.results.reasons import stored_reason
from coopbench.results.records import CacheState, Study, Trial
from coopbench.tuning.measure.gpu_lock import turn
from coopbench.tuning.measure.instruments import synchronize_all
from coopbench.tuning.measure.timing import SMALL, StopRule, timer

from .clocking import Pace, TimingError, finish, measure_pace, time_cold, time_warm
from .entrants import Entrant, Judge

_LEAST_ROUNDS, _USUAL_ROUNDS, _MOST_ROUNDS = 5, 21, 201
# Sampling ends once each median is known this well, or after this many seconds.
_ERROR, _SECONDS = 0.002, 0.2
# Slow entrants get fewer than the usual rounds, so that one of each fits into about this many seconds.
_SLOW_SECONDS = 0.5
# An entrant that takes over this many seconds, and this many times as long as the first, is timed apart and briefly.
_LONG_SECONDS, _FAR_BEHIND = 2e-3, 10
_BRIEFLY = StopRule(3, 3, 0, 0)


@dataclass(frozen=True)
class Rules:
    """None leaves a choice to the benchmark. `rounds` is the count of samples of each entrant."""

    cache: CacheState | None = None
    rounds: int | None = None

    def __post_init__(self) -> None:
        if self.cache not in (None, *get_args(CacheState)):
            raise ValueError(f"{self.cache!r} is not a state of the cache. Use cold or warm.")
        if self.rounds is not None and not (type(self.rounds) is int and self.rounds >= _BRIEFLY.least):
            raise ValueError(
                f"{self.rounds!r} rounds cannot show the noise. Use a whole number from {_BRIEFLY.least} up."
            )


@dataclass
class RaceResult:
    """One point's records. The first entrant's trial comes first. `absent` says why each other peer did not run."""

    study: Study
    trials: list[Trial]
    absent: dict[str, str] = field(default_factory=dict)

    def time_of(self, entrant: str) -> float | None:
        return next((trial.time_ms for trial in self.trials if trial.entrant == entrant), None)


def race(study: Study, entrants: Sequence[Entrant], judge: Judge, target: Target, rules: Rules) -> RaceResult:
    """Of several entrants with one name, the fastest counts."""
    trials = []
    paces = {}
    for at, entrant in enumerate(entrants):
        trial, pace = _tried(entrant, judge, target)
        trials.append(trial)
        if pace:
            paces[pace] = at
    is_large = judge.bytes_moved > SMALL * target.l2_bytes
    cache = rules.cache or ("cold" if is_large else "warm")
    first_s = next((pace.whole_s for pace in paces), 0)
    behind = [pace for pace in paces if pace.whole_s > max(_LONG_SECONDS, _FAR_BEHIND * first_s)]
    near = [pace for pace in paces if pace not in behind]
    for group, stop_rule in ((near, _stop_rule(near, rules)), (behind, _BRIEFLY)):
        while group:
            try:
                with turn(target.ordinal):
                    if cache == "cold":
                        timings = time_cold(group, timer(target.ordinal), stop_rule, is_large=is_large)
                    else:
                        clock = timer(target.ordinal)
                        timings = time_warm(group, clock, stop_rule, judge.preload, can_capture=judge.can_capture)
            except TimingError as error:
                trials[paces[error.pace]] = failure(entrants[paces[error.pace]].name, error)
                group.remove(error.pace)
                continue
            for pace, timing in zip(group, timings, strict=True):
                trials[paces[pace]] = replace(trials[paces[pace]], **asdict(timing), uncaptured=pace.remark)
            break
    best: dict[str | None, Trial] = {}
    for trial in trials:
        best[trial.entrant] = min(best.get(trial.entrant, trial), trial, key=lambda each: each.cost)
    latency = cache == "warm" and not is_large
    study = replace(study, first_entrant=entrants[0].name, bytes_moved=judge.bytes_moved, cache=cache)
    return RaceResult(replace(study, latency=latency or None), list(best.values()))


def failure(name: str, error: BaseException) -> Trial:
    """The trial of an entrant that raised. After a fault on the GPU nothing more can run, so that is raised instead."""
    error = error.__cause__ if isinstance(error, TimingError) and error.__cause__ else error
    try:
        synchronize_all()
    except RuntimeError as fault:
        raise RuntimeError(
            f"{name} faulted on the GPU with {fault}, and CUDA cannot go on in this process. "
            "Leave it out, or find its fault with compute-sanitizer."
        ) from error
    # The traceback's frames hold whatever the entrant had allocated.
    error.__traceback__ = None
    empty_library_caches()
    return Trial(knobs={}, entrant=name, status="run_failed", reason=stored_reason(f"{type(error).__name__}: {error}"))


def _tried(entrant: Entrant, judge: Judge, target: Target) -> tuple[Trial, Pace | None]:
    """Its trial, as yet with no time, and its pace if it is right."""
    seconds: list[float] = []
    try:
        fault, consumed = judge.check(replace(entrant, run=lambda: _timed_call(entrant.run, seconds)))
        trial = Trial(knobs=entrant.knobs, entrant=entrant.name, first_call_s=round(seconds[0], 6))
        if fault:
            return replace(trial, status="wrong_output", reason=fault), None
        with turn(target.ordinal):
            pace = measure_pace(entrant.run, consumed, timer(target.ordinal))
    except Exception as error:  # One entrant's trouble must not cost the others' figures.
        return failure(entrant.name, error), None
    return replace(trial, host_us=round(1e6 * pace.host_s, 2)), pace


def _timed_call(run: Callable[[], Any], seconds: list[float]) -> Any:
    synchronize_all()
    start = time.perf_counter()
    finish(result := run())
    seconds.append(time.perf_counter() - start)
    return result


def _stop_rule(paces: Sequence[Pace], rules: Rules) -> StopRule:
    if rules.rounds:
        return StopRule(rules.rounds, rules.rounds, 0, 0)
    affordable = _SLOW_SECONDS / (sum(pace.whole_s for pace in paces) or 1)
    return StopRule(int(min(max(affordable, _LEAST_ROUNDS), _USUAL_ROUNDS)), _MOST_ROUNDS, _ERROR, _SECONDS)
