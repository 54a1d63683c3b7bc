"""Proposes a span's next configurations.

The configurations that a rule would have now divide the shapes into parts. The parts take turns, and for each a sampler
searches the space of one of its shapes, by the mean of the times at them all.
"""

import heapq
import itertools
import math
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coopbench.primitives.tile.knobs import ITEMS, PROGRAM_THREADS
from coopbench.results.policy import Knobs
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.search.advice import TILE_SHAPES, advise
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.prior import Prior, earlier_studies
from coopbench.tuning.search.rule_choice import SLOWER
from coopbench.tuning.search.samplers import find_sampler
from coopbench.tuning.search.samplers.base import Advice, SpaceSampler
from coopbench.tuning.space.any_width import ANY_WIDTH
from coopbench.tuning.space.configurations import Space
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.study.real_calls import smallest_tile

from .serving import Serving
from .shape import Key, Shape, key_of

# A configuration that does not serve one of a part's shapes counts as this many times slower there than before.
_UNSERVED = 1.3
_GUESSES = 12
# While proposals take longer than this, a round makes do with the spaces that it has listed.
_LISTING_S = 1.5
# A sampler may offer so many configurations in a row that are of no use, or are known from a study that is resumed.
_MOST_REPEATS = 50


class Proposal(NamedTuple):
    home: Shape
    knobs: Knobs


class _Part(NamedTuple):
    leader: Knobs
    shapes: Sequence[Shape]


class _Home:
    """The space of one shape, and what has been proposed from it."""

    def __init__(self, shape: Shape, context: StudyContext, *, uses_records: bool) -> None:
        self._shape = shape
        self._rows: dict[Key, int | None] = {}
        self.space: Space = shape.space.space()
        self.proposed: list[Knobs] = []
        self.advice = Advice()
        self.guesses: list[Knobs] = []
        if isinstance(shape.space, TileSpace):
            self.guesses = shape.space.first_guesses(TILE_SHAPES)
            return
        records = context.past_studies
        if records is None:
            records = earlier_studies(shape.problem, but=shape.log.path) if uses_records else []
        prior = Prior(self.space, shape.space.defaults, shape.problem, context.target.gpu, records)
        advice = advise(shape.space, self.space, prior, (), _GUESSES)
        guesses = list(advice.guesses())
        self.advice = replace(advice, guesses=lambda: guesses)

    def row_of(self, knobs: Knobs) -> int | None:
        if (key := key_of(knobs)) not in self._rows:
            self._rows[key] = next(iter(self.space.where(knobs).tolist()), None)
        return self._rows[key]

    def include(self, leader: Knobs) -> int | None:
        """The row of a configuration from another shape's space. The space gets its neighbours too."""
        builder = self._shape.space
        try:
            own = builder.nearest({name: value for name, value in leader.items() if name != ANY_WIDTH})
            if isinstance(builder, TileSpace) and self.row_of(own) is None:
                builder.add_shape_of(own)
                self.space = builder.space().including([own])
                self._rows.clear()
        except ValueError:
            return None
        return self.row_of(own)


class Proposer:
    def __init__(
        self,
        context: StudyContext,
        shapes: Sequence[Shape],
        serving: Serving,
        settings: Settings,
        *,
        is_continuous: bool,
    ) -> None:
        self._context = context
        self._shapes = shapes
        self._serving = serving
        self._sampler_class = find_sampler(settings.sampler)
        self._rng = np.random.default_rng(settings.seed)
        self._is_continuous = is_continuous
        self._homes: dict[Shape, _Home] = {}
        self._turns: Counter[Shape] = Counter()

    def first(self) -> Iterator[Proposal]:
        """A tile that would show if the answer depends on the knobs, and then what each shape runs now, or untuned."""
        shapes = [shape for shape in self._shapes if shape.has_say]
        widest = max(shapes, key=lambda shape: shape.place.width, default=None)
        wanted = [(widest, smallest_tile(widest.space))] if widest else []
        wanted += [(shape, shape.before.knobs) for shape in shapes if self._is_continuous]
        wanted += [(shape, shape.untuned) for shape in shapes if shape.untuned != shape.before.knobs]
        for shape, knobs in wanted:
            if knobs and (for_rule := self._serving.for_rule(shape, knobs)):
                yield Proposal(shape, for_rule)

    def more(self, count: int, kept: Mapping[Key, Knobs], known: Collection[Key]) -> list[Proposal]:
        """Up to `count` that are not `known`. `kept` has the configurations that a rule would have now."""
        parts = self._parts(kept)
        # A part's turn comes sooner the fewer proposals its shapes have had.
        queue = [(self._turns_of(part), number) for number, part in enumerate(parts)]
        heapq.heapify(queue)
        offers: dict[int, Iterator[Proposal | None]] = {}
        proposals: dict[Key, Proposal] = {}
        started = time.monotonic()
        while queue and len(proposals) < count:
            _, number = heapq.heappop(queue)
            if number not in offers:
                if proposals and time.monotonic() - started > _LISTING_S:
                    continue
                offers[number] = self._offers(parts[number])
            for proposal in filter(None, itertools.islice(offers[number], _MOST_REPEATS)):
                if (key := key_of(proposal.knobs)) not in known and key not in proposals:
                    proposals[key] = proposal
                    self._turns[proposal.home] += 1
                    heapq.heappush(queue, (self._turns_of(parts[number]), number))
                    break
        return list(proposals.values())

    def _turns_of(self, part: _Part) -> float:
        return (sum(self._turns[shape] for shape in part.shapes) + 1) / len(part.shapes)

    def _parts(self, kept: Mapping[Key, Knobs]) -> list[_Part]:
        """The shapes that no kept configuration serves well enough are parts by their places."""
        parts: dict[object, _Part] = {}
        for shape in filter(lambda each: each.has_say, self._shapes):
            best = min(kept, key=lambda key: shape.ratios.get(key, math.inf), default=None)
            if self._is_continuous and best and shape.ratios.get(best, math.inf) <= SLOWER:
                name, leader = best, kept[best]
            else:
                fastest = shape.fastest()
                name = shape.place  # type: ignore[assignment]
                leader = fastest.knobs if fastest and shape.ratios[fastest.key] < 1 else shape.before.knobs
            parts[name] = _Part(leader, [*parts[name].shapes, shape] if name in parts else [shape])
        return list(parts.values())

    def _offers(self, part: _Part) -> Iterator[Proposal | None]:
        """None stands for a configuration that a rule cannot use.

        A tile kernel's shapes take turns as the home, since their spaces are quick to list.
        """
        is_tile_kernel = isinstance(part.shapes[0].space, TileSpace)
        shape = min(part.shapes, key=lambda each: (self._turns[each] * is_tile_kernel, -each.place.width))
        if self._is_continuous and (as_before := self._serving.for_rule(shape, shape.before.knobs)):
            yield Proposal(shape, as_before)
        if shape not in self._homes:
            self._homes[shape] = _Home(shape, self._context, uses_records=not self._is_continuous)
        home = self._homes[shape]
        sampler = self._sampler(home, shape, part)
        while home.guesses or sampler.taken_count < len(home.space):
            is_first_round = len(sampler.costs) < 2
            is_exhausted = sampler.taken_count == len(home.space)
            if home.guesses and (is_first_round or is_exhausted or self._rng.random() < 1 / 2):
                knobs = home.guesses.pop(0)
            else:
                knobs = home.space[sampler.take()]
            home.proposed.append(knobs)
            for_rule = self._serving.for_rule(shape, knobs)
            yield Proposal(shape, for_rule) if for_rule and for_rule != shape.before.knobs else None

    def _sampler(self, home: _Home, shape: Shape, part: _Part) -> SpaceSampler:
        """It knows what has been timed at its home so far."""

        def cost(key: Key) -> float:
            ratios = [min(each.ratios.get(key, _UNSERVED), _UNSERVED**2) for each in part.shapes]
            return math.inf if shape.ratios.get(key) == math.inf else math.exp(np.log(ratios).mean())

        leader_row = home.include(part.leader)
        advice = home.advice
        if isinstance(shape.space, TileSpace):
            refined = [*shape.space.refined, ITEMS.name, PROGRAM_THREADS.name]
            advice = Advice(refined=self._rng.permutation(refined).tolist())
        sampler = self._sampler_class(home.space, seed=int(self._rng.integers(1 << 31)), advice=advice)
        costs = [(home.row_of(trial.knobs), cost(key)) for key, trial in shape.trials.items()]
        is_timed = key_of(part.leader) in shape.trials
        costs.append((leader_row, cost(key_of(part.leader)) if is_timed else 1))
        best_last = sorted(costs, key=lambda pair: -pair[1])
        pending = map(home.row_of, home.proposed)
        sampler.enter({row: each for row, each in best_last if row is not None}, {*pending} - {None})  # type: ignore[arg-type]
        return sampler
