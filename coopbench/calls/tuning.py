"""`coopbench tune --calls`: a study for each group of recorded calls, within one budget of time."""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from coopbench.primitives.machine.targets import Target
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.fleet import Fleet, Job
from coopbench.tuning.study.outcome import Outcome
from coopbench.tuning.study.running import run_studies

from .groups import Group, group_calls
from .loading import load_calls

#: A study needs this long to build and time one round of candidates, so it gets no less.
LEAST_STUDY_S = 4.0


class TimeShares:
    """A `Schedule` that shares what is left of a time budget among the groups that are left.

    A group's share goes by the square root of its cost, since a longer search finds less and less.

    Attributes:
        skipped: The groups that there was no time for.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        settings: Settings,
        cards: Sequence[Target],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._groups = groups
        self._settings = settings
        self._cards_of_model = Counter(card.gpu for card in cards)
        self._clock = clock
        self._started = clock()
        self.skipped: list[Group] = []

    def __call__(self, job: Job, model: Target) -> Settings | None:
        if self._settings.time_budget is None:
            return self._settings
        place = next(place for place, group in enumerate(self._groups) if group.job is job)
        left_s = self._settings.time_budget - (self._clock() - self._started)
        if left_s < LEAST_STUDY_S and place > 0:
            self.skipped.append(self._groups[place])
            return None
        card_seconds = left_s * self._cards_of_model[model.gpu]
        # Groups that cannot get the least time anyway have no share.
        reachable = self._groups[place:][: max(int(card_seconds / LEAST_STUDY_S), 1)]
        weights = [math.sqrt(group.cost_ms) for group in reachable]
        spare_s = max(card_seconds - LEAST_STUDY_S * len(reachable), 0)
        share_s = LEAST_STUDY_S + spare_s * weights[0] / sum(weights)
        return replace(self._settings, time_budget=min(share_s, max(left_s, LEAST_STUDY_S)))


def tune_calls(path: Path, fleet: Fleet, settings: Settings) -> list[Outcome]:
    if not all(card.gpu for card in fleet.cards):
        raise RuntimeError("--calls times the calls themselves, so it needs the GPU. Run it there, without --arch.")
    started = time.monotonic()
    recording = load_calls(path)
    groups, notes = group_calls(recording.calls, fleet.cards[0])
    for note in (*recording.notes, *notes):
        print(note, file=sys.stderr)
    if not groups:
        raise ValueError(f"{path} has no call to tune. Record a run of cb.ops, tile kernels or autotuned kernels.")
    if settings.time_budget:
        left_s = settings.time_budget - (time.monotonic() - started)
        settings = replace(settings, time_budget=max(left_s, LEAST_STUDY_S))
    shares = TimeShares(groups, settings, fleet.cards)
    outcomes = run_studies([group.job for group in groups], fleet, settings, shares)
    if shares.skipped:
        cost_share = sum(group.cost_ms for group in shares.skipped) / sum(group.cost_ms for group in groups)
        print(
            f"The time ran out before the last {len(shares.skipped)} of {len(groups)} groups of calls, which take "
            f"about {cost_share:.0%} of the time. They run as before. A larger --time-budget goes on from here."
        )
    return outcomes
