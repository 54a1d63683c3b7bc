"""cub::BlockAdjacentDifference."""

import operator
from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall
from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, parse_choice
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.functions import parse_function
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs


@dataclass(frozen=True)
class AdjacentDifference(Primitive):
    op: ExternFunction | None
    direction: str

    name = "block.adjacent_difference"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 2 * self.threads(knobs) * self.dtype.size

    def call(
        self,
        knobs: Knobs,
        items: Argument,
        out: Argument,
        valid: Argument | None = None,
        neighbor: Argument | None = None,
    ) -> CppCall:
        if valid and neighbor and self.direction == "right":
            raise CallError("a partial tile has no neighbor on its right. Pass valid= or neighbor=, not both.")
        count = knobs[ITEMS.name]
        # Signed overflow is undefined in C++, and differences must wrap.
        seen_as = self.dtype.unsigned if self.dtype.is_integer else self.dtype
        parameters = (
            calls.items("items", items, self.dtype, count, writes=False, seen_as=seen_as),
            calls.items("out", out, self.dtype, count, writes=True, seen_as=seen_as),
            *calls.counts(valid=valid),
            *calls.scalars(self.dtype, seen_as, neighbor=neighbor),
        )
        operands = ["mine", "out", self.op.functor("T") if self.op else "coopbench::Minus{}"]
        if valid:
            operands.append(f"coopbench::clamp(valid[0], B * {count})")
        if neighbor:
            operands.append("neighbor[0]")
        body = f"""
            T mine[{count}];
            coopbench::copy(items, mine);
            Collective(temp).Subtract{self.direction.title()}{"PartialTile" if valid else ""}({", ".join(operands)});
        """
        aliases = f"using T = {seen_as.cpp}; using Collective = cub::BlockAdjacentDifference<T, X, Y, Z>;"
        return CppCall(parameters, aliases, body, functions=(self.op,) if self.op else ())

    def simulate(
        self, knobs: Knobs, items: Array, out: Array, valid: Array | None = None, neighbor: Array | None = None
    ) -> None:
        subtract, count = self.op.python if self.op else operator.sub, simulation.count(valid, items.size)
        tile, step = items.ravel(), -1 if self.direction == "left" else 1
        out[:] = items
        for index in range(count):
            if 0 <= index + step < count:
                out.ravel()[index] = subtract(tile[index], tile[index + step])
            elif neighbor is not None:
                out.ravel()[index] = subtract(tile[index], neighbor[0 if step < 0 else -1, 0])


def adjacent_difference(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    op: Any = None,
    direction: str = "left",
    **options: Unpack[Options],
) -> Wrapper:
    """Subtract from each item the one to its left or right: ``difference(items, out, valid=n, neighbor=x)``.

    ``op(item, other)`` replaces the subtraction. ``neighbor`` is the item beside the tile; without it,
    the item at that edge is copied.
    """
    item = parse_dtype(dtype)
    if op is None and item.kind in "bV":
        raise ValueError(f"adjacent_difference needs op= for {item}. Pass a function of two items.")
    function = None if op is None else parse_function("op", op, (item, item), item)
    primitive = AdjacentDifference(item, function, parse_choice("direction", direction, ("left", "right")))
    return wrap(primitive, threads_per_block, items_per_thread, options)
