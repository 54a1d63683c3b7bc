"""Picks the winners of a study by timing its best configurations again, side by side.

The search times each configuration once and briefly, so its leader may just have been lucky. The finals time the
leaders for longer and in turns, and check the winner on the large input.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from coopbench.results.records import Trial, standard_error

from .runner import Contest, Verdict

# The best few always reach the finals. Others do, up to the maximum, if their time is within this factor of the best.
_LEADERS = 6
_MAX_FINALISTS = 12
_RIVAL_FACTOR = 1.03
# A contest whose finalists all fail goes to another round, with the next best.
_MAX_ROUNDS = 4
# A challenger must beat the incumbent by this share, and by this many standard errors. The best of a dozen
# equal kernels is often two standard errors ahead by luck.
_MIN_MARGIN = 0.002
_MIN_STANDARD_ERRORS = 3.5
# A block workload that spills has no registers left for the kernel that a user writes around it.
_SPILL_PENALTY = 1.01

Cost = Callable[[Trial], float]


def hold_finals(
    contests: Sequence[Contest],
    baseline: Trial | None,
    time_together: Callable[[Sequence[Trial]], Sequence[Trial]],
    verify: Callable[[Trial], Trial],
    *,
    penalize_spills: bool = False,
) -> Verdict:
    """Find a winner for each contest. The finalists of all the contests are timed together.

    Args:
        baseline: The trial of CUB's defaults. It is timed with the finalists, so that the gain over it is fair.
        time_together: Times trials in turns. A trial that faults comes back as a failed one.
        verify: Checks a trial's output on the large input. A trial that is wrong comes back as a failed one.
        penalize_spills: Whether a configuration that uses local memory counts as a little slower.
    """

    def cost(trial: Trial) -> float:
        return trial.cost * _SPILL_PENALTY if penalize_spills and trial.local_bytes else trial.cost

    # The latest result of each configuration that has been in a round, by its key.
    finals: dict[object, Trial] = {}
    winners: list[Trial | None] = [None] * len(contests)
    for _ in range(_MAX_ROUNDS):
        failed_keys = {key for key, trial in finals.items() if trial.status != "ok"}
        finalists_of_contest = {}
        for index, contest in enumerate(contests):
            if winners[index] is None:
                contenders = [trial for trial in contest.contenders if trial.key not in failed_keys]
                finalists_of_contest[index] = _choose_finalists(contenders, contest.incumbent, cost)
        all_finalists = [trial for finalists in finalists_of_contest.values() for trial in finalists]
        if not all_finalists:
            break

        # A gain is the ratio of two times from one round, so the contests that are over take part in this one too.
        compared = baseline, *all_finalists, *winners, *(contest.incumbent for contest in contests)
        to_time = {trial.key: trial for trial in compared if trial and trial.key not in failed_keys}
        for trial in time_together(list(to_time.values())):
            finals[trial.key] = replace(trial, final=True)
        winners = [finals[each.key] if each and finals[each.key].status == "ok" else None for each in winners]

        for index, finalists in finalists_of_contest.items():
            timed = [finals[trial.key] for trial in finalists if finals[trial.key].status == "ok"]
            for trial in _rank_finalists(timed, contests[index], cost):
                verified = verify(trial)
                finals[trial.key] = verified
                if verified.status == "ok":
                    winners[index] = verified
                    break
    return Verdict(winners, list(finals.values()))


def _choose_finalists(contenders: Sequence[Trial], incumbent: Trial | None, cost: Cost) -> list[Trial]:
    """The leaders, close rivals that differ from every other finalist in two knobs or more, and the incumbent."""
    ranked = sorted(contenders, key=cost)
    finalists = ranked[:_LEADERS]
    for rival in ranked[_LEADERS:]:
        if len(finalists) == _MAX_FINALISTS or cost(rival) > _RIVAL_FACTOR * cost(ranked[0]):
            break
        if all(len(rival.knobs.items() - finalist.knobs.items()) > 1 for finalist in finalists):
            finalists.append(rival)
    if incumbent and incumbent in contenders and incumbent not in finalists:
        finalists.append(incumbent)
    return finalists


def _rank_finalists(timed: Sequence[Trial], contest: Contest, cost: Cost) -> list[Trial]:
    """Best first, except that the incumbent comes before all that do not beat it by the noise and the least gain."""
    ranked, incumbent = sorted(timed, key=cost), contest.incumbent
    timed_incumbent = next((trial for trial in timed if incumbent and trial.knobs == incumbent.knobs), None)
    if timed_incumbent is None:
        return ranked
    challengers = [trial for trial in ranked if trial is not timed_incumbent]
    fast_enough = [trial for trial in challengers if cost(trial) * contest.least_gain <= cost(timed_incumbent)]
    better = [trial for trial in fast_enough if clearly_beats(trial, timed_incumbent, cost)]
    others = [trial for trial in challengers if trial not in better]
    return [*better, timed_incumbent, *others]


def clearly_beats(challenger: Trial, incumbent: Trial, cost: Cost = lambda trial: trial.cost) -> bool:
    """Whether it is faster by more than the noise."""
    errors = [standard_error(trial.spread or 0, trial.samples or 1) for trial in (challenger, incumbent)]
    margin = max(_MIN_MARGIN, _MIN_STANDARD_ERRORS * math.hypot(*errors))
    return cost(challenger) < cost(incumbent) * (1 - margin)
