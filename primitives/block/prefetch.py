"""Asks for a tile before a block needs it. CUB 3.0 has no class for this."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import tile_size
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs


@dataclass(frozen=True)
class Prefetch(Primitive):
    name = "block.prefetch"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def call(self, knobs: Knobs, src: Argument) -> CppCall:
        body = f"""
            const int count = coopbench::clamp(src.size, {tile_size(knobs)}), bytes = count * {self.dtype.size};
            if (src.stride == {self.dtype.size}) coopbench::prefetch(src.data, bytes, tid, B);
            if (src.stride == -{self.dtype.size}) coopbench::prefetch(src.data + 1 - count, bytes, tid, B);
        """
        return CppCall((calls.span("src", src, self.dtype, writes=False),), "", body, storage="cub::NullType")

    def simulate(self, knobs: Knobs, src: Array) -> None:
        """A prefetch has no effect but on speed."""


def prefetch(
    dtype: Any, threads_per_block: Threads = None, items_per_thread: int | None = None, **options: Unpack[Options]
) -> Wrapper:
    """Start to bring the first tile of a 1-D array into the L2 cache, and do not wait: ``prefetch(src)``.

    It is for a tile that a later block will load. It does nothing if ``src`` has gaps, or is not in global memory.
    """
    return wrap(Prefetch(parse_dtype(dtype)), threads_per_block, items_per_thread, options)
