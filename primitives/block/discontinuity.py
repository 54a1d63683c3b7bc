"""cub::BlockDiscontinuity."""

import operator
from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall
from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.items.dtypes import BOOL, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS
from coopbench.primitives.wrappers.functions import parse_function
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs


@dataclass(frozen=True)
class Discontinuity(Primitive):
    op: ExternFunction | None

    name = "block.discontinuity"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 2 * self.threads(knobs) * self.dtype.size

    def call(
        self,
        knobs: Knobs,
        items: Argument,
        heads: Argument | None = None,
        tails: Argument | None = None,
        before: Argument | None = None,
        after: Argument | None = None,
    ) -> CppCall:
        if not (heads or tails) or (before and not heads) or (after and not tails):
            raise CallError("pass heads=, tails= or both. before= goes with heads, and after= with tails.")
        count = knobs[ITEMS.name]
        flags = [
            calls.integer_items(name, a, count, writes=True) for name, a in (("heads", heads), ("tails", tails)) if a
        ]
        edges = calls.scalars(self.dtype, before=before, after=after)
        op = self.op.functor("bool") if self.op else "coopbench::Differ{}"
        if heads and tails:
            of_heads = "my_heads, before[0]" if before else "my_heads"
            of_tails = "my_tails, after[0]" if after else "my_tails"
            operands = [of_heads, of_tails, "items", op]
        else:
            operands = [f"my_{flags[0].name}", "items", op, *(f"{edge.name}[0]" for edge in edges)]
        body = f"""
            int {", ".join(f"my_{flag.name}[{count}]" for flag in flags)};
            Collective(temp).Flag{"And".join(flag.name.title() for flag in flags)}({", ".join(operands)});
            {" ".join(f"coopbench::copy(my_{flag.name}, {flag.name});" for flag in flags)}
        """
        parameters = calls.items("items", items, self.dtype, count, writes=False), *flags, *edges
        aliases = f"using Collective = cub::BlockDiscontinuity<{self.dtype.cpp}, X, Y, Z>;"
        return CppCall(parameters, aliases, body, functions=(self.op,) if self.op else ())

    def simulate(
        self,
        knobs: Knobs,
        items: Array,
        heads: Array | None = None,
        tails: Array | None = None,
        before: Array | None = None,
        after: Array | None = None,
    ) -> None:
        tile, differ = items.ravel(), self.op.python if self.op else operator.ne
        inner = list(map(differ, tile[:-1], tile[1:]))
        if heads is not None:
            heads.flat[:] = [before is None or differ(before[0, 0], tile[0]), *inner]
        if tails is not None:
            tails.flat[:] = [*inner, after is None or differ(tile[-1], after[-1, 0])]


def discontinuity(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    op: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Flag where runs begin and end: ``flag(items, heads=, tails=, before=, after=)``.

    A run ends between two neighbours for which ``op(left, right)`` is true, or with no ``op``, that differ.
    ``before`` and ``after`` are the items beside the tile. Without them its edges are flagged.
    """
    item = parse_dtype(dtype)
    if op is None and item.is_struct:
        raise ValueError("discontinuity needs op= to compare structs. Pass a function of two items.")
    primitive = Discontinuity(item, None if op is None else parse_function("op", op, (item, item), BOOL))
    return wrap(primitive, threads_per_block, items_per_thread, options)
