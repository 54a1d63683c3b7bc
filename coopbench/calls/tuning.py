"""Runs the studies of spans within one budget of time, and makes those of `coopbench tune --calls`."""

import itertools
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from coopbench.kernels.autotune import Autotuned
from coopbench.ops.core.operation import Operation
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.calls import Call
from coopbench.tile.kernel import TileKernel
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.fleet import Fleet, Job
from coopbench.tuning.study.running import run_studies
from coopbench.tuning.study.span.outcome import SpanOutcome
from coopbench.tuning.workload.axes import HELD_OUT_PERIOD
from coopbench.tuning.workload.tile_workload import TileWorkload

from .loading import Recorded, load_calls
from .made_up_data import views_of
from .samples import Member, Sampler, SpanJob, by_rule, guessed_ms, room_on_host, span_jobs

#: Only this many distinct calls are looked at: those that move the most bytes in all.
MAX_CALLS = 2000
_MOST_SAMPLES = 128
_MOST_LISTED_WIDTHS = 24
#: A study needs about this long to build and time one round of candidates, so it gets no less.
LEAST_STUDY_S = 4.0


class TimeShares:
    """A `Schedule` that shares what is left of a time budget among the spans that are left.

    A span's share goes by the square root of its cost, since a longer search finds less and less.

    Attributes:
        skipped: The spans that there was no time for.
    """

    def __init__(
        self,
        spans: Sequence[SpanJob],
        settings: Settings,
        cards: Sequence[Target],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._spans = spans
        self._settings = settings
        self._cards_of_model = Counter(card.gpu for card in cards)
        self._clock = clock
        self._started = clock()
        self.skipped: list[SpanJob] = []

    def __call__(self, job: Job, model: Target) -> Settings | None:
        if self._settings.time_budget is None:
            return self._settings
        place = next(place for place, span in enumerate(self._spans) if span.job is job)
        left_s = self._settings.time_budget - (self._clock() - self._started)
        if left_s < LEAST_STUDY_S and place > 0:
            self.skipped.append(self._spans[place])
            return None
        card_seconds = left_s * self._cards_of_model[model.gpu]
        # Spans that cannot get the least time anyway have no share.
        reachable = self._spans[place:][: max(int(card_seconds / LEAST_STUDY_S), 1)]
        weights = [math.sqrt(span.cost_ms) for span in reachable]
        spare_s = max(card_seconds - LEAST_STUDY_S * len(reachable), 0)
        share_s = LEAST_STUDY_S + spare_s * weights[0] / sum(weights)
        return replace(self._settings, time_budget=min(share_s, max(left_s, LEAST_STUDY_S)))


def run_spans(spans: Sequence[SpanJob], fleet: Fleet, settings: Settings, started: float) -> list[SpanOutcome]:
    """A time budget is for all of them, and counts from the `time.monotonic()` at which the work `started`."""
    if not all(card.gpu for card in fleet.cards):
        raise RuntimeError("real calls are timed themselves, so that needs the GPU. Tune there, without --arch.")
    if settings.time_budget:
        left_s = settings.time_budget - (time.monotonic() - started)
        settings = replace(settings, time_budget=max(left_s, LEAST_STUDY_S))
    shares = TimeShares(spans, settings, fleet.cards)
    outcomes = run_studies([span.job for span in spans], fleet, settings, shares)
    if shares.skipped:
        cost_share = sum(span.cost_ms for span in shares.skipped) / sum(span.cost_ms for span in spans)
        print(
            f"The time ran out before the last {len(shares.skipped)} of {len(spans)} kernels, which take about "
            f"{cost_share:.0%} of the time. They run as before. A larger time budget goes on from here."
        )
    return [outcome for outcome in outcomes if isinstance(outcome, SpanOutcome)]


def tune_calls(path: Path, fleet: Fleet, settings: Settings, most_kernels: int | None = None) -> list[SpanOutcome]:
    started = time.monotonic()
    recording = load_calls(path)
    spans, notes = recorded_spans(recording.calls, fleet.cards[0], most_kernels)
    for note in (*recording.notes, *notes):
        print(note, file=sys.stderr)
    if not spans:
        raise ValueError(f"{path} has no call to tune. Record a run of cb.ops, tile kernels or autotuned kernels.")
    return run_spans(spans, fleet, settings, started)


def recorded_spans(
    calls: Sequence[Recorded], target: Target, most_kernels: int | None = None
) -> tuple[list[SpanJob], list[str]]:
    """The studies, and a sentence for each reason why calls were left out. By default a rule has no limit."""
    tunable = [each for each in calls if isinstance(each.call.callee, Operation | Autotuned | TileKernel)]
    tunable.sort(key=lambda each: each.times * guessed_ms(each.call), reverse=True)
    left_out = Counter(
        {"they are not of an operation, a tile kernel or an autotuned kernel": len(calls) - len(tunable)}
    )
    left_out[f"only the costliest {MAX_CALLS:,} are looked at"] = len(tunable[MAX_CALLS:])
    samples = Sampler(target)
    members = []
    for call, times in tunable[:MAX_CALLS]:
        callee: Any = call.callee
        if isinstance(callee, Operation) and call.arguments.get("offsets"):
            left_out["their speed depends on their offsets, which are not recorded. Use cb.tune"] += 1
            continue
        try:
            found = samples.members(call, point=_point_of(call))
        # The user's function may raise anything.
        except Exception as error:
            if isinstance(callee, Operation):
                raise
            left_out[f"{callee.__name__} makes no kernel ({error})"] += 1
            continue
        if any(
            isinstance(each.sample.workload, TileWorkload) and each.sample.workload.loads_ragged_rows for each in found
        ):
            left_out["the lengths of their tiles are in their data, which is not recorded. Use cb.tune"] += 1
            continue
        left_out["they are empty, or their kernels have no knobs"] += not found
        members += [member._replace(cost_ms=times * member.cost_ms) for member in found]
    groups = by_rule(members)
    timed = list(map(_to_time, groups))
    notes = [f"{count} of the calls are not tuned: {reason}." for reason, count in left_out.items() if count]
    if untimed := sum(map(len, groups)) - sum(map(len, timed)):
        notes.append(
            f"{untimed} of the calls are not timed, since a study takes its kernel's costliest {_MOST_SAMPLES}."
        )
    return span_jobs(timed, most_kernels or _MOST_SAMPLES), notes


def _point_of(call: Call) -> dict[str, int]:
    """The rows and the width of its largest array."""
    largest = max(views_of(call), key=lambda view: int(view.size), default=None)
    *others, width = map(int, (largest and largest.shape) or (1,))
    return {"rows": math.prod(others), "width": width}


def _to_time(members: Sequence[Member]) -> list[Member]:
    """The costliest that the host has room for, but first one for each place.

    A kernel that is called at many widths is likely to be called between them too, so its rule is to serve those.
    """
    seen = Counter[object]()
    repeats = []
    for member in members:
        repeats.append(seen[member.position.place])
        seen[member.position.place] += 1
    ranked = [member for _, member in sorted(zip(repeats, members, strict=True), key=lambda pair: pair[0])]
    totals = itertools.accumulate(member.size_bytes for member in ranked[:_MOST_SAMPLES])
    timed = ranked[: max(sum(total <= room_on_host() for total in totals), 1)]
    if len({member.position.place.width for member in timed}) <= _MOST_LISTED_WIDTHS:
        return timed
    return [
        member._replace(
            sample=replace(
                member.sample,
                stretch=member.position.place.rows,
                is_held_out=number % HELD_OUT_PERIOD == HELD_OUT_PERIOD - 1,
            )
        )
        for number, member in enumerate(timed)
    ]
