"""`warp.array_topk` for the argument `key`, which it applies to the items as it reads them."""

from dataclasses import dataclass, field

import numpy as np

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.tile.graph import evaluation
from coopbench.primitives.tile.graph.nodes import ItemFunction
from coopbench.primitives.tile.lowering import cpp
from coopbench.primitives.warp.array_topk import ArrayTopK
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.simulation import Array


@dataclass(frozen=True)
class KeyedTopK(ArrayTopK):
    """`function` gives the `key` of an item, or for a half type the float32 that is rounded to that."""

    key: ItemType = field(kw_only=True)
    function: ItemFunction = field(kw_only=True)

    def _key_declarations(self) -> str:
        definitions: dict[str, str] = {}
        name = cpp.define_function(self.function, definitions)
        call = f"COOPBENCH_INLINE auto operator()({self.dtype.cpp} item) const {{ return {name}(item); }}"
        functor = f"struct KeyOf {{ using Key = {self.key.cpp}; {call} }};"
        return "\n".join([cpp.NAMESPACE, *definitions.values(), functor])

    def _order(self, src: Array) -> Array:
        keys = np.array([evaluation.call(self.function, item) for item in src]).astype(self.key.numpy)
        return simulation.stable_order(keys, is_float=self.key.kind == "f", descending=self.largest)

    def __repr__(self) -> str:
        """It names the wrapper's type and keys the caches, so it has the function's code."""
        return repr((super().__repr__(), self._key_declarations()))

    def _identity_parts(self, *, exact: bool) -> object:
        return repr(self)
