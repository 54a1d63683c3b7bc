"""Chooses a span's rule from its timings, and holds finals for what that rule gives each shape."""

import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from coopbench.results.entries import Key, key_of
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.results.regions import Region
from coopbench.tuning.search.loss_model import Array
from coopbench.tuning.search.rule_choice import RuleChooser, leaders, likely_leaders
from coopbench.tuning.workload.span import Span

from .sampled_shape import SampledShape
from .serving import Serving

Rule = Sequence[tuple[Region, Knobs]]

# The finals may change the rule, whose new choices then need finals too.
_FINALS_ROUNDS = 3
# A survey times up to this many leaders of each kind.
_SURVEYED = 48


class Conclusion(NamedTuple):
    """
    Attributes:
        given: For each shape that was timed, what the rule gives it, if anything.
        withdrawn: The shapes around which the rule was withdrawn, each with its time over the time before.
    """

    rule: Rule
    given: Mapping[SampledShape, Knobs | None]
    withdrawn: Mapping[SampledShape, float]


def leaders_at(shapes: Sequence[SampledShape], span: Span) -> list[Knobs]:
    """As many configurations as a rule may have, which between them do best at the shapes that have a say."""
    voters = [shape for shape in shapes if shape.has_say]
    tried = _tried_at(voters)
    numbers = leaders(_ratios(tried, voters, _unsound(shapes)), span.most_kernels, is_continuous=bool(span.hulls))
    return [tried[number] for number in numbers]


def worth_survey(shapes: Sequence[SampledShape], serving: Serving) -> list[Knobs]:
    """The leaders at the shapes of the search, and those that are likely to lead at the others."""
    voters = [shape for shape in shapes if shape.has_say]
    searched = [shape for shape in voters if shape.trials]
    places, others = (np.array([each.place for each in some], float) for some in (searched, voters))
    tried = _tried_at(searched)
    ratios = _ratios(tried, searched, _unsound(shapes))
    numbers = leaders(ratios, _SURVEYED, is_continuous=True)
    numbers += likely_leaders(list(map(serving.describe, tried)), places, ratios, others, _SURVEYED)
    return [tried[number] for number in dict.fromkeys(numbers)]


def choose_rule(span: Span, shapes: Sequence[SampledShape], serving: Serving, threads: Executor) -> Conclusion:
    timed = [shape for shape in shapes if not shape.fault]
    voters = [shape for shape in shapes if shape.has_say]
    tried = _tried_at(voters)
    chooser = RuleChooser(span.hulls, span.width_bits, span.most_kernels, [shape.place for shape in voters])
    configurations = list(map(serving.describe, tried))

    def given(rule: Rule) -> dict[SampledShape, Knobs | None]:
        return {shape: _given(rule, shape, serving) for shape in timed}

    for _ in range(_FINALS_ROUNDS):
        regions = chooser.rule(configurations, _ratios(tried, voters, _unsound(shapes)))
        rule = [(region, tried[number]) for region, number in regions]
        if not _hold_finals({shape: knobs for shape, knobs in given(rule).items() if shape.has_say}, threads):
            break
    _hold_finals(chosen := given(rule), threads)
    ratios = {shape: shape.ratios[key_of(knobs)] for shape, knobs in chosen.items() if knobs}
    withdrawn = {shape: ratio for shape, ratio in ratios.items() if chooser.is_slower(ratio)}
    for shape in (*withdrawn, *(each for each in shapes if each.fault)):
        hole = chooser.surroundings(shape.place, withdrawn.get(shape, np.inf))
        rule = [(piece, knobs) for region, knobs in rule for piece in region.without(hole)]
    # A configuration stays only if it has been checked and timed at a shape that it still serves.
    sound = {key_of(knobs) for knobs in given(rule).values() if knobs} - _unsound(shapes)
    rule = [(region, knobs) for region, knobs in rule if key_of(knobs) in sound]
    return Conclusion(rule, given(rule), withdrawn)


def _tried_at(shapes: Sequence[SampledShape]) -> list[Knobs]:
    return list({key: trial.knobs for shape in shapes for key, trial in shape.trials.items()}.values())


def _unsound(shapes: Sequence[SampledShape]) -> set[Key]:
    """The configurations that were wrong or faulted anywhere."""
    trials = itertools.chain.from_iterable(shape.trials.values() for shape in shapes)
    return {trial.key for trial in trials if trial.status in ("wrong_output", "run_failed")}


def _ratios(tried: Sequence[Knobs], shapes: Sequence[SampledShape], unsound: set[Key]) -> Array:
    """For each configuration and shape. An unsound one counts as having failed wherever it was tried."""
    keys = list(map(key_of, tried))
    ratios = np.array([[shape.ratios.get(key, np.nan) for shape in shapes] for key in keys])
    ratios = ratios.reshape(len(keys), len(shapes))
    ratios[np.array([key in unsound for key in keys], bool)] *= np.inf
    return ratios


def _given(rule: Rule, shape: SampledShape, serving: Serving) -> Knobs | None:
    """What a lookup would take from the rule."""
    knobs = next((knobs for region, knobs in rule if region.holds(shape.place)), None)
    return knobs if knobs and not shape.has_own_winner and serving.serves(shape, knobs) else None


def _hold_finals(given: Mapping[SampledShape, Knobs | None], threads: Executor) -> bool:
    """At each shape, for what the rule gives it and for its fastest. False if they have all been held already."""
    finalists = {}
    for shape, knobs in given.items():
        if not shape.finals or (knobs and key_of(knobs) not in shape.finals):
            fastest = shape.fastest()
            finalists[shape] = [
                shape.trials.get(key_of(each), Trial(knobs=each)) for each in (knobs, fastest and fastest.knobs) if each
            ]
    built = threads.map(lambda shape: list(map(shape.runner.ensure_built, finalists[shape])), finalists)
    for shape, trials in zip(finalists, built, strict=True):
        shape.hold_finals(trials)
    return bool(finalists)
