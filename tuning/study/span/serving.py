"""Which of a span's shapes a configuration can serve as it is, and at which of them it is worth timing."""

import math
import sys
from collections.abc import Sequence

from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.lookup import Query
from coopbench.results.policy import Knobs
from coopbench.tuning.space.any_width import ANY_WIDTH, RuledTunable, least_alignment, widest_served
from coopbench.tuning.space.policy_choice import can_serve
from coopbench.tuning.space.tile_space import TileSpace

from .shape import Shape, key_of

# The octaves of width around the shape that a configuration was proposed for, within which it is timed. Beyond the
# first it stands no chance. The second is for one that other widths would compile anew.
_FAR, _NEAR = 2.5, 0.5


class Serving:
    """`spans_widths` says whether the rule is to serve widths that no sample has."""

    def __init__(self, shapes: Sequence[Shape], target: Target, *, spans_widths: bool) -> None:
        first = shapes[0]
        self._shapes = shapes
        self._target = target
        self._spans_widths = spans_widths
        self._is_tile_kernel = isinstance(first.space, TileSpace)
        self._can_serve = can_serve(first.sample.workload, first.sample.dtype, target)
        self._may_hide_width = spans_widths and any(
            isinstance(shape.space, TileSpace) and shape.space.for_any_width(shape.untuned) for shape in shapes
        )

    def for_rule(self, home: Shape, knobs: Knobs) -> Knobs | None:
        """A configuration of that shape's space, as a rule would have it. None if a rule should not."""
        if self._may_hide_width and isinstance(home.space, TileSpace) and ANY_WIDTH not in knobs:
            hidden = home.space.for_any_width(knobs)
            # A pin may ask for wider vectors than the width allows.
            return hidden if hidden and self.serves(home, hidden) else None
        return knobs

    def serves(self, shape: Shape, knobs: Knobs) -> bool:
        """Whether a lookup would give them to that shape."""
        if isinstance(shape.space, TileSpace):
            assert shape.workload.call
            tunable = RuledTunable(shape.space.survey, shape.workload.pin, self._target)
            return tunable.allows(knobs, shape.workload.call.size)
        return self._can_serve(knobs, Query(shape.sample.size, need=shape.workload.need))

    def worth_timing(self, home: Shape, knobs: Knobs) -> list[Shape]:
        """`home`, for which they were proposed, comes first."""
        is_one_kernel = ANY_WIDTH in knobs if self._is_tile_kernel else "size" not in home.workload.make.names
        reach = _FAR if self._spans_widths and is_one_kernel else _NEAR
        if isinstance(home.space, TileSpace) and (lowered := home.space.lower_for_any_width(knobs)):
            # The threads of an elastic block follow the width, so it stands a chance at any.
            reach = math.inf if lowered.launched_threads else reach
        others = [each for each in self._shapes if each is not home and not each.fault]
        near = [each for each in others if abs(math.log2(each.place.width / home.place.width)) <= reach]
        return [home, *(each for each in near if self.serves(each, knobs))]

    def to_check(self, shapes: Sequence[Shape], knobs: Knobs) -> list[Shape]:
        """Of the shapes at which they are to be timed, their home, and the widest if it is longer than their tile."""
        widest = max(shapes, key=lambda shape: shape.place.width)
        is_autotuned = not (self._is_tile_kernel or widest.workload.code)
        may_skip_items = is_autotuned and widest.place.width > widest.workload.tile_of(knobs)
        return list(dict.fromkeys([shapes[0], widest] if may_skip_items else shapes[:1]))

    def limits(self, knobs: Knobs) -> tuple[int, int]:
        """The greatest width and the least alignment that they serve."""
        first = self._shapes[0]
        if isinstance(first.space, TileSpace):
            return widest_served(first.space.survey, knobs), least_alignment(knobs)
        # Only a longer row that passed `to_check` shows that a kernel over wrappers loops.
        tile, key = first.workload.tile_of(knobs), key_of(knobs)
        loops = any(shape.place.width > tile and shape.ratios.get(key, math.inf) < math.inf for shape in self._shapes)
        return sys.maxsize if loops else tile, 1
