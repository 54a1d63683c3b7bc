"""What the tuner needs to know about a kernel."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.random import Generator
from numpy.typing import NDArray

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.primitive import Primitive
from coopbench.results.policy import Policy


class Workload(ABC):
    """A kernel of two 1-D arrays, `(src, dst)`, that is launched with one block for each tile of `src`.

    It is pickled for the worker processes.
    """

    name: str

    @abstractmethod
    def primitive(self, dtype: Any, **meaning: Any) -> Primitive:
        """The collective at its heart. The search space follows from this one's pipeline."""

    @abstractmethod
    def kernel(self, dtype: ItemType, policy: Policy) -> Any:
        """The `@cuda.jit` kernel for one configuration."""

    @abstractmethod
    def make_input(self, dtype: ItemType, count: int, rng: Generator) -> NDArray[Any]:
        """Data whose result is exact, in whatever order a configuration combines it."""

    @abstractmethod
    def reference(self, data: NDArray[Any], tile: int) -> NDArray[Any]:
        """What `dst` must hold afterwards."""

    def output_count(self, count: int, tile: int) -> int:
        return count
