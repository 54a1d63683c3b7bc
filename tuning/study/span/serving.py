"""Which of a span's shapes a configuration can serve as it is, and at which of them it is worth timing."""

import math
import sys
from collections.abc import Sequence

from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.knobs import ITEMS
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.policy.rules import WARP
from coopbench.results.entries import Key, key_of
from coopbench.results.policy import Knobs
from coopbench.tuning.search.loss_model import Configuration
from coopbench.tuning.space.any_width import ANY_WIDTH, RuledTunable, least_alignment, relatives, widest_served
from coopbench.tuning.space.policy_choice import can_serve
from coopbench.tuning.space.tile_shapes import TeamShape
from coopbench.tuning.space.tile_space import TileSpace

from .sampled_shape import SampledShape

# The octaves of width around the shape that a configuration was proposed for, within which it is timed. Beyond the
# first it stands no chance. The second is for one that other widths would compile anew.
_FAR, _NEAR = 2.5, 0.5


class Serving:
    """The `shapes` may grow. `spans_widths` says whether the rule is to serve widths that no sample has."""

    def __init__(self, shapes: Sequence[SampledShape], target: Target, *, spans_widths: bool) -> None:
        first = shapes[0]
        self._shapes = shapes
        self._target = target
        self._spans_widths = spans_widths
        self._is_tile_kernel = isinstance(first.space_builder, TileSpace)
        self._can_serve = can_serve(first.sample.workload, first.sample.dtype, target)
        self._elastic: dict[Key, bool] = {}
        self._may_hide_width = spans_widths and any(
            isinstance(shape.space_builder, TileSpace) and shape.space_builder.for_any_width(shape.untuned)
            for shape in shapes
        )

    def for_rule(self, home: SampledShape, knobs: Knobs) -> Knobs | None:
        """A configuration of that shape's space, as a rule would have it. None if a rule should not."""
        if self._may_hide_width and isinstance(home.space_builder, TileSpace) and ANY_WIDTH not in knobs:
            hidden = home.space_builder.for_any_width(knobs)
            # A pin may ask for wider vectors than the width allows.
            return hidden if hidden and self.serves(home, hidden) else None
        if home.workload.code and not self.serves(home, knobs):
            # An operation's untuned knobs may lie outside its space, and a lookup takes no such knobs from a rule.
            nearest = home.space_builder.nearest(knobs)
            return nearest if self.serves(home, nearest) else None
        return knobs

    def relatives(self, home: SampledShape, knobs: Knobs) -> list[Knobs]:
        """The variants of a rule's configuration that can serve that shape too."""
        builder = home.space_builder
        if not isinstance(builder, TileSpace):
            return []
        found = relatives(builder.survey, knobs)
        return [each for each in found if self.serves(home, each) and builder.lower_for_any_width(each)]

    def serves(self, shape: SampledShape, knobs: Knobs) -> bool:
        """Whether a lookup would give these knobs to that shape."""
        if isinstance(shape.space_builder, TileSpace):
            assert shape.workload.call
            tunable = RuledTunable(shape.space_builder.survey, shape.workload.pin, self._target)
            return tunable.allows(knobs, shape.workload.call.size)
        return self._can_serve(knobs, Query(shape.sample.size, need=shape.workload.need))

    def worth_timing(self, home: SampledShape, knobs: Knobs) -> list[SampledShape]:
        """The shapes at which to time these knobs. `home`, for which they were proposed, comes first."""
        is_one_kernel = ANY_WIDTH in knobs if self._is_tile_kernel else "size" not in home.workload.make.names
        reach = _FAR if self._spans_widths and is_one_kernel else _NEAR
        # The threads of an elastic block follow the width, so it stands a chance at any.
        reach = math.inf if self._is_elastic(home, knobs) else reach
        others = self._served(knobs, home.place.width / 2**reach, home.place.width * 2**reach)
        return [home, *(shape for shape in others if shape is not home)]

    def left_to_time(self, knobs: Knobs) -> list[SampledShape]:
        """The shapes that have no trial of these knobs, at about the widths of those that have one."""
        key = key_of(knobs)
        widths = [shape.place.width for shape in self._shapes if key in shape.trials]
        near = self._served(knobs, min(widths) / 2**_NEAR, max(widths) * 2**_NEAR)
        return [shape for shape in near if key not in shape.trials]

    def to_check(self, shapes: Sequence[SampledShape], knobs: Knobs) -> list[SampledShape]:
        """Of the shapes at which they are to be timed, the first, and the widest if it is longer than their tile."""
        widest = max(shapes, key=lambda shape: shape.place.width)
        is_autotuned = not (self._is_tile_kernel or widest.workload.code)
        may_skip_items = is_autotuned and widest.place.width > widest.workload.tile_of(knobs)
        return list(dict.fromkeys([shapes[0], widest] if may_skip_items else shapes[:1]))

    def describe(self, knobs: Knobs) -> Configuration:
        """What the loss model needs to know of some knobs that have been tried."""
        key = key_of(knobs)
        tried = [shape for shape in self._shapes if key in shape.trials]
        first = tried[0]
        if isinstance(first.space_builder, TileSpace):
            limits = widest_served(first.space_builder.survey, knobs), least_alignment(knobs)
            shape = TeamShape.of(knobs)
            least_threads = WARP * shape.blocks if self._is_elastic(first, knobs) else shape.team
            return Configuration(knobs, shape.capacity, shape.capacity // shape.team, least_threads, *limits)
        # Only a longer row that passed `to_check` shows that a kernel over wrappers loops.
        tile, items = first.workload.tile_of(knobs), knobs[ITEMS.name]
        loops = any(shape.place.width > tile and shape.trials[key].status == "ok" for shape in tried)
        return Configuration(knobs, tile, items, tile / items, sys.maxsize if loops else tile, 1)

    def _served(self, knobs: Knobs, narrowest: float, widest: float) -> list[SampledShape]:
        near = [shape for shape in self._shapes if narrowest <= shape.place.width <= widest and not shape.fault]
        return [shape for shape in near if self.serves(shape, knobs)]

    def _is_elastic(self, shape: SampledShape, knobs: Knobs) -> bool:
        """Whether these knobs launch only the warps that a row needs. `shape` is any that they serve."""
        if (key := key_of(knobs)) not in self._elastic:
            builder = shape.space_builder
            lowered = builder.lower_for_any_width(knobs) if isinstance(builder, TileSpace) else None
            self._elastic[key] = bool(lowered and lowered.launched_threads)
        return self._elastic[key]
