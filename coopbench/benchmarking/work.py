"""What an entrant is asked to do, and what it hands in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Knobs


@dataclass(frozen=True)
class Memory:
    """A contiguous array on the GPU. Other libraries see it as bytes, since not every dtype has a code."""

    address: int
    view: View

    @property
    def item(self) -> ItemType:
        return self.view.item

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.view.shape))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.item.size

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"shape": (self.nbytes,), "typestr": "|u1", "data": (self.address, False), "version": 3}


@dataclass(frozen=True)
class Work:
    """An operation on each row of `x`. Folds are sums in `x`'s dtype, sorts are stable, and indices are int64."""

    #: What the peers know it as, such as `scan` or `argsort`.
    operation: str
    x: Memory
    outputs: Sequence[Memory]
    target: Target

    @property
    def k(self) -> int:
        return self.outputs[0].shape[-1]


@dataclass(frozen=True)
class Entrant:
    """One way to do the work, on the default stream. Of several with one name, the fastest counts.

    Attributes:
        deliver: For one that makes arrays of its own: copies what `run` returns to the outputs. That is not timed.
        keeps_ties: False if it may pick any of several equal keys.
    """

    name: str
    run: Callable[[], Any]
    deliver: Callable[[Any], object] = lambda results: None
    knobs: Knobs = field(default_factory=dict)
    keeps_ties: bool = True


class UnsuitedError(Exception):
    """A peer cannot be asked for the same work. The message says why."""
