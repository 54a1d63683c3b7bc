"""The real calls of one kernel, at many shapes, that one study makes a rule for."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.results.entries import Problem
from coopbench.results.regions import Place, Region, rounded_up

#: A rule has no more configurations than this, unless the user allows more.
MOST_KERNELS = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """One call, with the data that its workload's `inputs` give.

    Attributes:
        workload: A `Workload`.
        point: The values of the user's axes at which it was made.
        stretch: The rule also serves the shapes that lie between samples with an equal one. With None, a sample stands
            only for the calls that round to its own shape.
        is_held_out: Whether it is only timed, and has no say in the choice of the rule.
        example: The call as a file of calls has it. None for an operation's.
    """

    workload: Any
    dtype: ItemType
    size: int | None
    point: Mapping[str, Any]
    stretch: Hashable = None
    is_held_out: bool = False
    example: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Span:
    """
    Attributes:
        problem: That of its rule's entries.
        places: Those of the `samples`.
        width_bits: The significant bits of a width that its rule can tell apart.
    """

    name: str
    problem: Problem
    samples: Sequence[Sample]
    places: Sequence[Place]
    width_bits: int
    most_kernels: int

    @functools.cached_property
    def hulls(self) -> list[Region]:
        """The region of each stretch. There are none if the rule is to serve only the samples' own shapes."""
        stretches: dict[Hashable, list[Place]] = {}
        for sample, place in zip(self.samples, self.places, strict=True):
            if sample.stretch is not None:
                stretches.setdefault(sample.stretch, []).append(place)
        return [Region.around(places, self.width_bits) for places in stretches.values()]

    @property
    def spans_widths(self) -> bool:
        return any(hull.max_width > rounded_up(hull.min_width, self.width_bits) for hull in self.hulls)
