"""The interface of a collective. To add one, subclass `Primitive` and give it a factory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs

from .calls import Call
from .dtypes import ItemType
from .knobs import Knob


@dataclass(frozen=True)
class Primitive(ABC):
    """What a collective computes. How it does so comes separately, as knobs."""

    dtype: ItemType

    #: The workload whose table holds this primitive's defaults.
    workload: ClassVar[str]
    #: Its own knobs, beside the shape.
    knobs: ClassVar[tuple[Knob, ...]] = ()
    #: Whether the tile is part of the work, and so never the tuner's choice.
    fixed_tile: ClassVar[bool] = False
    #: Takes the knobs, then the `Argument`s of a call in a kernel, under the names that the kernel uses.
    call: ClassVar[Callable[..., Call]]

    @property
    @abstractmethod
    def name(self) -> str:
        """The factory's name, such as `block.load`."""

    @abstractmethod
    def pipeline(self) -> tuple["Primitive", ...]:
        """The primitives that are tuned together in its workload, itself among them."""

    @abstractmethod
    def scratch_bytes(self, knobs: Knobs) -> int:
        """A close upper bound on its shared memory. Zero means that it needs no barrier either."""

    def problem(self) -> Problem:
        return Problem(self.workload, self.dtype.name, self.dtype.size)

    def objection(self, knobs: Knobs) -> str | None:
        """Why these knobs cannot work and what would, or None if they can."""
        return None

    def is_duplicate(self, knobs: Knobs) -> bool:
        """Whether CUB silently builds what other values of these knobs build."""
        return False

    def carries_over(self, measured: Knobs, knobs: Knobs) -> bool:
        """Whether its knobs, measured at one shape, are a fair guess for another."""
        return True
