"""cub::WarpExchange."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.block.exchange import Exchange as BlockExchange
from coopbench.primitives.block.transfer import exchange_bytes
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, Knob, enum, parse_choice
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .lanes import parse_lanes

PATTERNS = ("striped_to_blocked", "blocked_to_striped", "scatter_to_striped")

ALGORITHM = Knob(
    "warp_exchange_algorithm",
    "algorithm",
    enum("WARP_EXCHANGE_", "smem", "shuffle"),
    default="smem",
    searched=("smem", "shuffle"),
    doc="`shuffle` needs no shared memory, but as many items as lanes, and it cannot scatter.",
)


@dataclass(frozen=True)
class Exchange(BlockExchange):
    name = "warp.exchange"
    knobs = (ALGORITHM,)

    def scratch_bytes(self, knobs: Knobs) -> int:
        if knobs[ALGORITHM.name] == "shuffle":
            return 0
        return exchange_bytes(self.threads(knobs), knobs[ITEMS.name], self.dtype.size) + 2 * self.dtype.size

    def objection(self, knobs: Knobs) -> str | None:
        if knobs[ALGORITHM.name] == "shuffle" and (knobs[ITEMS.name] != self.lanes or "scatter" in self.pattern):
            return (
                f"shuffle cannot scatter, and needs as many items per thread as lanes ({self.lanes}); "
                f'got {self.pattern} of {knobs[ITEMS.name]}. Use algorithm="smem".'
            )
        return None

    def _collective(self, knobs: Knobs) -> str:
        return f"cub::WarpExchange<T, N, B, {ALGORITHM.cpp(knobs)}>"


def exchange(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    threads_per_warp: int = 32,
    pattern: str = "striped_to_blocked",
    **options: Unpack[Options],
) -> Wrapper:
    """`block.exchange` for each logical warp.

    ``pattern`` is ``striped_to_blocked``, ``blocked_to_striped`` or ``scatter_to_striped``.
    """
    primitive = Exchange(
        parse_dtype(dtype), parse_choice("pattern", pattern, PATTERNS), lanes=parse_lanes(threads_per_warp)
    )
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)
