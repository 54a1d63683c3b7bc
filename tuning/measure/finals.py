"""Picks winners by timing the best configurations again, side by side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from coopbench.results.records import Trial, standard_error

from .runner import Contest, Verdict

_LEADERS = 6
_MOST_FINALISTS = 12
_WITHIN_REACH = 1.03
_MOST_RACES = 4
# A challenger must beat the incumbent by this share, and by this many standard errors. The best of a dozen
# equal kernels is often two ahead by luck.
_NOISE_FLOOR, _STANDARD_ERRORS = 0.002, 3.5
# A configuration that spills here has no registers left for the kernel that a user writes around it.
_SPILL_HANDICAP = 1.01


def hold_finals(
    contests: Sequence[Contest],
    baseline: Trial | None,
    race: Callable[[Sequence[Trial]], Sequence[Trial]],
    verify: Callable[[Trial], Trial],
    *,
    shun_spills: bool = False,
) -> Verdict:
    """`race` times trials in turns, and `verify` checks one on the whole input. Both give failed trials for faults."""

    def merit(trial: Trial) -> float:
        return trial.cost * (_SPILL_HANDICAP if shun_spills and trial.local_bytes else 1)

    finals: dict[object, Trial] = {}
    winners: list[Trial | None] = [None] * len(contests)
    for _ in range(_MOST_RACES):
        failed = {key for key, trial in finals.items() if trial.status != "ok"}
        fields = {
            index: _finalists([t for t in contest.contenders if t.key not in failed], contest.incumbent, merit)
            for index, contest in enumerate(contests)
            if winners[index] is None
        }
        if not (entrants := [trial for field in fields.values() for trial in field]):
            break
        unique = {trial.key: trial for trial in (baseline, *entrants) if trial and trial.key not in failed}
        finals |= {trial.key: replace(trial, final=True) for trial in race(list(unique.values()))}
        for index, field in fields.items():
            raced = [finals[trial.key] for trial in field if finals[trial.key].status == "ok"]
            for trial in _in_order(raced, contests[index].incumbent, merit):
                finals[trial.key] = verified = verify(trial)
                if verified.status == "ok":
                    winners[index] = verified
                    break
    return Verdict(winners, list(finals.values()))


def _finalists(contenders: Sequence[Trial], incumbent: Trial | None, merit: Callable[[Trial], float]) -> list[Trial]:
    """The leaders, close rivals that differ from them, and the incumbent."""
    ranked = sorted(contenders, key=merit)
    chosen = ranked[:_LEADERS]
    for trial in ranked[_LEADERS:]:
        if len(chosen) == _MOST_FINALISTS or merit(trial) > _WITHIN_REACH * merit(ranked[0]):
            break
        if all(len(trial.knobs.items() - other.knobs.items()) > 1 for other in chosen):
            chosen.append(trial)
    return [*chosen, incumbent] if incumbent in contenders and incumbent not in chosen and incumbent else chosen


def _in_order(raced: Sequence[Trial], incumbent: Trial | None, merit: Callable[[Trial], float]) -> list[Trial]:
    """Best first. The incumbent comes before all that do not beat it beyond the noise."""
    ranked = sorted(raced, key=merit)
    if not (holder := next((trial for trial in raced if incumbent and trial.knobs == incumbent.knobs), None)):
        return ranked

    def beats(trial: Trial) -> bool:
        errors = (standard_error(each.spread or 0, each.samples or 1) for each in (trial, holder))
        return merit(trial) < merit(holder) * (1 - max(_NOISE_FLOOR, _STANDARD_ERRORS * math.hypot(*errors)))

    return sorted(ranked, key=lambda trial: 1 if trial is holder else 0 if beats(trial) else 2)
