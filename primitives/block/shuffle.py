"""cub::BlockShuffle."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, parse_choice
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs


@dataclass(frozen=True)
class Shuffle(Primitive):
    mode: str

    name = "block.shuffle"

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), struct_result=self.dtype.numpy if self.dtype.is_struct else None)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 2 * self.threads(knobs) * self.dtype.size

    def call(
        self, knobs: Knobs, items: Argument, out: Argument | None = None, distance: Argument | None = None
    ) -> CppCall:
        aliases = f"using T = {self.dtype.cpp}; using Collective = cub::BlockShuffle<T, X, Y, Z>;"
        if self.mode in ("up", "down"):
            if out is None or distance:
                raise CallError(f"mode={self.mode!r} moves a tile by one item. Call it as shuffle(items, out).")
            count = knobs[ITEMS.name]
            source = calls.items("items", items, self.dtype, count, writes=False)
            body = f"""
                T mine[{count}];
                coopbench::copy(items, mine);
                coopbench::copy(mine, out);
                Collective(temp).{self.mode.title()}(mine, out);
            """
            return CppCall((source, calls.items("out", out, self.dtype, count, writes=True)), aliases, body)
        if out or items.is_array:
            raise CallError(f"mode={self.mode!r} moves one value a thread. Call it as shuffle(value, distance=d).")
        # CUB rotates by less than a block only, and takes a 32-bit offset.
        steps = "(d % B + B) % B" if self.mode == "rotate" else "d < -B ? -B : d > B ? B : d"
        body = f"""
            const long long d = {"distance[0]" if distance else 1};
            result = items[0];
            Collective(temp).{self.mode.title()}(items[0], result, int({steps}));
        """
        parameters = calls.scalar("items", items, self.dtype), *calls.counts(distance=distance)
        return CppCall(parameters, aliases, body, self.dtype)

    def simulate(self, knobs: Knobs, items: Array, out: Array | None = None, distance: Array | None = None) -> Any:
        tile, own = items.ravel(), np.arange(items.size)
        other = own + (distance[:, 0] if distance is not None else -1 if self.mode == "up" else 1)
        inside = (other >= 0) & (other < tile.size)
        moved = tile[other % tile.size if self.mode == "rotate" else np.where(inside, other, own)]
        if out is not None:
            out[:] = moved.reshape(out.shape)
        return moved


def shuffle(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    mode: str = "offset",
    **options: Unpack[Options],
) -> Wrapper:
    """Move values between threads.

    ``offset`` and ``rotate``: ``shuffle(value, distance=1)`` returns the value of the thread that many ranks
    higher. ``up`` and ``down``: ``shuffle(items, out)`` moves a tile by one item to higher or lower places.
    Where there is nothing to take, an item stays, except that ``rotate`` wraps.
    """
    primitive = Shuffle(parse_dtype(dtype), parse_choice("mode", mode, ("offset", "rotate", "up", "down")))
    return wrap(primitive, threads_per_block, items_per_thread, options)
