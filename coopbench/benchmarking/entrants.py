"""What an entrant is asked to do, what it hands in, and who judges that."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from coopbench.ops.core.work import Work
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Knobs
from coopbench.tuning.measure.buffers import GuardedMemory
from coopbench.tuning.workload.callbacks import Callback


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
    def __cuda_array_interface__(self) -> dict[str, Any]:
        nbytes = math.prod(self.shape) * self.item.size
        return {"shape": (nbytes,), "typestr": "|u1", "data": (self.address, False), "version": 3}


@dataclass(frozen=True)
class Assignment:
    """Some work to do on each row of `x`. Folds are sums in `x`'s dtype, sorts are stable, and indices are int64."""

    name: str
    work: Work
    x: Memory
    outputs: Sequence[Memory]
    target: Target

    @property
    def k(self) -> int:
        """The count of results in a row."""
        return math.prod(self.outputs[0].shape[1:])

    def bind(self, function: Callable[..., Any] | None, **offered: Any) -> Callable[[], Any]:
        """One of the work's functions, with the arguments that it asks for."""
        if function is None:
            raise UnsuitedError(f"we know no call of it for {self.name}")
        return functools.partial(function, **Callback(self.name, function).pick({**offered, "k": self.k}))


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


class Finding(NamedTuple):
    """What is wrong with an entrant's outputs, if anything, and the memory that it both reads and changes."""

    fault: str | None
    consumed: Sequence[GuardedMemory] = ()


class Judge(Protocol):
    """Holds one point's data on the GPU, and knows its right outputs.

    Attributes:
        can_capture: Whether entrants on this data can be expected to follow a library's current stream.
    """

    can_capture: bool

    @property
    def bytes_moved(self) -> int:
        """Inputs read once and outputs written once. It may be known only after the checks."""

    def check(self, entrant: Entrant) -> Finding:
        """Runs the entrant, at least once."""

    def preload(self) -> None:
        """Queue a read of all the data."""


class UnsuitedError(Exception):
    """A peer cannot be asked for the same work. The message says why."""
