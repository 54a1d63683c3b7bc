"""What all the sorts share."""

from dataclasses import dataclass, replace

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, Parameter
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import FLAG, ITEMS
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.simulation import Array
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs

from .transfer import BetweenTransfers


@dataclass(frozen=True)
class SortBase(BetweenTransfers):
    value_dtype: ItemType | None = None
    descending: bool = False
    striped: bool = False

    fixed_tile = True

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), role="sort", gives="striped" if self.striped else "blocked")

    def problem(self) -> Problem:
        if self.value_dtype is None:
            return super().problem()
        return super().problem()._replace(value_dtype=self.value_dtype.name, value_bytes=self.value_dtype.size)

    @property
    def _widest(self) -> int:
        return max(self.dtype.size, self.value_dtype.size if self.value_dtype else 0)

    def _arrays(self, knobs: Knobs, keys: Argument, values: Argument | None) -> list[Parameter]:
        arrays = [calls.items("keys", keys, self.dtype, knobs[ITEMS.name], writes=True)]
        if values and self.value_dtype:
            arrays.append(calls.items("values", values, self.value_dtype, knobs[ITEMS.name], writes=True))
        elif self.value_dtype:
            raise CallError(f"it was built with value_dtype={self.value_dtype.name!r}. Call sort(keys, values).")
        elif values:
            raise CallError(
                f"it was built for keys only, and got {values.description} as values. "
                "Build it with value_dtype=, or write valid=n for a count."
            )
        return arrays

    def _aliases(self, knobs: Knobs, more: str) -> str:
        return f"""
            using T = {self.dtype.cpp};
            using Value = {self.value_dtype.cpp if self.value_dtype else "cub::NullType"};
            constexpr int N = {knobs[ITEMS.name]};
            constexpr bool descending = {FLAG[self.descending]};
            {more}
        """

    def _permute(self, order: Array, keys: Array, values: Array | None) -> None:
        """Put the first `order.size` items in that order, in the simulator."""
        for array in (keys, values):
            if array is not None:
                tile = array.ravel().copy()
                tile[: order.size] = tile[order]
                array[:] = tile[simulation.positions(array.shape, "striped" if self.striped else "blocked")]
