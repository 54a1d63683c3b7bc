"""Proposes a span's next configurations.

The configurations that a rule would have now divide the shapes into parts. The parts take turns, and for each a sampler
searches the space of one of its shapes, by the mean of the times at them all.
"""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coopbench.primitives.tile.knobs import ITEMS, PROGRAM_THREADS, SKIPS_SPARE
from coopbench.results.entries import Key, key_of
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.rule_choice import SLOWER
from coopbench.tuning.search.samplers import find_sampler
from coopbench.tuning.search.samplers.base import Advice, SpaceSampler
from coopbench.tuning.space.configurations import Space
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.workload.span import Span

from .choice import leaders_at
from .sampled_shape import SampledShape
from .serving import Serving

# A configuration that does not serve one of a part's shapes counts as this many times slower there than before.
_UNSERVED = 1.3
# Each shape's advice is that for a search of this many trials.
_TRIALS_OF_SHAPE = 44
# A sampler may offer so many configurations in a row that are of no use, or are known from a study that is resumed.
_MOST_REPEATS = 50


class Proposal(NamedTuple):
    home: SampledShape
    knobs: Knobs


class _Part(NamedTuple):
    leader: Knobs
    shapes: Sequence[SampledShape]


class _Home:
    """The space of one shape, and what has been proposed from it."""

    def __init__(self, shape: SampledShape, *, learns: bool) -> None:
        self._shape = shape
        self._rows: dict[Key, int | None] = {}
        self.space: Space = shape.space_builder.space()
        self.proposed: list[Knobs] = []
        advice = shape.advice(self.space, shape.log, _TRIALS_OF_SHAPE, learns=learns)
        #: The proposer hands the guesses out itself, since its samplers last only a few turns.
        self.guesses = [self.space[row] for row in advice.guesses()]
        self.advice = replace(advice, guesses=lambda: ())

    def row_of(self, knobs: Knobs) -> int | None:
        if (key := key_of(knobs)) not in self._rows:
            self._rows[key] = next(iter(self.space.where(knobs).tolist()), None)
        return self._rows[key]

    def include(self, leader: Knobs) -> int | None:
        """The row of a configuration from another shape's space. The space gets its neighbours too."""
        builder = self._shape.space_builder
        try:
            own = builder.nearest(leader)
            if isinstance(builder, TileSpace) and self.row_of(own) is None:
                builder.add_shape_of(own)
                self.space = builder.space().including([own])
                self._rows.clear()
        except ValueError:
            return None
        return self.row_of(own)


class Proposer:
    """The `Searcher` of a span. It starts with up to `first_count` configurations like those that run now.

    Attributes:
        home_of: The shape that each new configuration was proposed for.
    """

    size = sys.maxsize

    def __init__(
        self, span: Span, shapes: Sequence[SampledShape], serving: Serving, settings: Settings, first_count: int
    ) -> None:
        self._span = span
        self._shapes = shapes
        self._serving = serving
        self._sampler_class = find_sampler(settings.sampler)
        self._rng = np.random.default_rng(settings.seed)
        self._is_continuous = bool(span.hulls)
        self._homes: dict[SampledShape, _Home] = {}
        self._turns: Counter[SampledShape] = Counter()
        self._known: set[Key] = set()
        self._first_ones = itertools.islice(filter(self._is_new, self._first()), first_count)
        #: The parts that have more to offer, each with its offers.
        self._offering: list[tuple[_Part, Iterator[Proposal | None]]] = []
        self._unseen_results = 0
        self.home_of: dict[Key, SampledShape] = {}

    def resume(self, trials: Sequence[Trial]) -> None:
        self._known |= {trial.key for trial in trials}

    def ask(self) -> Knobs | None:
        if not (proposal := next(self._first_ones, None) or self._next()):
            return None
        self._known.add(key := key_of(proposal.knobs))
        self.home_of[key] = proposal.home
        return proposal.knobs

    def tell(self, knobs: Knobs, result: Trial) -> None:
        """Only the count of results is kept here, since each shape has its own timings."""
        self._unseen_results += 1

    def _is_new(self, proposal: Proposal | None) -> bool:
        return proposal is not None and key_of(proposal.knobs) not in self._known

    def _first(self) -> Iterator[Proposal]:
        """A tile that would show if the answer depends on the knobs, and then what each shape runs now, or untuned."""
        shapes = [shape for shape in self._shapes if shape.has_say]
        widest = max(shapes, key=lambda shape: shape.place.width, default=None)
        wanted = [(widest, widest.smallest_tile())] if widest else []
        wanted += [(shape, shape.before.knobs) for shape in shapes if self._is_continuous]
        wanted += [(shape, shape.untuned) for shape in shapes if shape.untuned != shape.before.knobs]
        for shape, knobs in wanted:
            if knobs and (for_rule := self._serving.for_rule(shape, knobs)):
                yield Proposal(shape, for_rule)

    def _next(self) -> Proposal | None:
        """A part's turn comes sooner the fewer proposals its shapes have had."""
        if self._unseen_results >= len(self._offering):
            self._unseen_results = 0
            self._offering = [(part, self._offers(part)) for part in self._parts()]
        while self._offering:
            number = min(range(len(self._offering)), key=lambda each: self._turns_of(self._offering[each][0]))
            offers = itertools.islice(self._offering[number][1], _MOST_REPEATS)
            if proposal := next(filter(self._is_new, offers), None):
                self._turns[proposal.home] += 1
                return proposal
            del self._offering[number]
        return None

    def _turns_of(self, part: _Part) -> float:
        return (sum(self._turns[shape] for shape in part.shapes) + 1) / len(part.shapes)

    def _parts(self) -> list[_Part]:
        """The shapes that a rule would give one configuration make a part. So do any others that share a place."""
        kept = {key_of(each): each for each in leaders_at(self._shapes, self._span)}
        parts: dict[object, _Part] = {}
        for shape in filter(lambda each: each.has_say, self._shapes):
            best = min(kept, key=lambda key: shape.ratios.get(key, math.inf), default=None)
            name: object
            if self._is_continuous and best and shape.ratios.get(best, math.inf) <= SLOWER:
                name, leader = best, kept[best]
            else:
                fastest = shape.fastest()
                name = shape.place
                leader = fastest.knobs if fastest and shape.ratios[fastest.key] < 1 else shape.before.knobs
            parts[name] = _Part(leader, [*parts[name].shapes, shape] if name in parts else [shape])
        return list(parts.values())

    def _offers(self, part: _Part) -> Iterator[Proposal | None]:
        """None stands for a configuration that a rule cannot use.

        A tile kernel's shapes take turns as the home, since their spaces are quick to list.
        """
        is_tile_kernel = isinstance(part.shapes[0].space_builder, TileSpace)
        shape = min(part.shapes, key=lambda each: (self._turns[each] * is_tile_kernel, -each.place.width))
        if self._is_continuous and (as_before := self._serving.for_rule(shape, shape.before.knobs)):
            yield Proposal(shape, as_before)
        yield from (Proposal(shape, knobs) for knobs in self._serving.relatives(shape, part.leader))
        if shape not in self._homes:
            self._homes[shape] = _Home(shape, learns=not self._is_continuous)
        home = self._homes[shape]
        sampler = self._sampler(home, shape, part)
        while home.guesses or sampler.taken_count < len(home.space):
            is_first_round = len(sampler.costs) < 2
            is_exhausted = sampler.taken_count == len(home.space)
            is_guess = bool(home.guesses) and (is_first_round or is_exhausted or self._rng.random() < 1 / 2)
            knobs = home.guesses.pop(0) if is_guess else home.space[sampler.take()]
            home.proposed.append(knobs)
            for_rule = self._serving.for_rule(shape, knobs)
            if for_rule and for_rule.get(SKIPS_SPARE) and not is_guess:
                for_rule = {**for_rule, SKIPS_SPARE: part.leader.get(SKIPS_SPARE, True)}
            yield Proposal(shape, for_rule) if for_rule and for_rule != shape.before.knobs else None

    def _sampler(self, home: _Home, shape: SampledShape, part: _Part) -> SpaceSampler:
        """A new sampler of the home's space, which knows what has been timed there so far."""

        def cost(key: Key) -> float:
            ratios = [min(each.ratios.get(key, _UNSERVED), _UNSERVED**2) for each in part.shapes]
            return math.inf if shape.ratios.get(key) == math.inf else math.exp(np.log(ratios).mean())

        leader_row = home.include(part.leader)
        advice = home.advice
        if isinstance(shape.space_builder, TileSpace):
            refined = [*shape.space_builder.refined, ITEMS.name, PROGRAM_THREADS.name]
            advice = Advice(refined=self._rng.permutation(refined).tolist())
        sampler = self._sampler_class(home.space, seed=int(self._rng.integers(1 << 31)), advice=advice)
        costs = [(home.row_of(trial.knobs), cost(key)) for key, trial in shape.trials.items()]
        is_timed = key_of(part.leader) in shape.trials
        costs.append((leader_row, cost(key_of(part.leader)) if is_timed else 1))
        best_last = sorted(costs, key=lambda pair: -pair[1])
        pending = map(home.row_of, home.proposed)
        sampler.enter({row: each for row, each in best_last if row is not None}, {*pending} - {None})  # type: ignore[arg-type]
        return sampler
