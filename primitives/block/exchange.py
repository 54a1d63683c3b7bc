"""cub::BlockExchange."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall
from coopbench.primitives.build.codegen import assert_statement
from coopbench.primitives.frontends.traits import CHECKS_DATA, Traits
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.knobs import FLAG, ITEMS, Knob, parse_choice
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .transfer import exchange_bytes

PATTERNS = (
    "striped_to_blocked",
    "blocked_to_striped",
    "warp_striped_to_blocked",
    "blocked_to_warp_striped",
    "scatter_to_blocked",
    "scatter_to_striped",
    "scatter_to_striped_guarded",
    "scatter_to_striped_flagged",
)

TIME_SLICING = Knob(
    "warp_time_slicing",
    "warp_time_slicing",
    FLAG,
    default=False,
    searched=(False, True),
    doc="Warps take turns, so the scratch is one warp's tile. Not for guarded or flagged scatters.",
)


@dataclass(frozen=True)
class Exchange(Primitive):
    pattern: str

    name = "block.exchange"
    knobs: ClassVar[tuple[Knob, ...]] = (TIME_SLICING,)

    @property
    def _is_partial(self) -> bool:
        return self.pattern.endswith(("guarded", "flagged"))

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), role="scatter" if self.pattern.startswith("scatter") else "other")

    def scratch_bytes(self, knobs: Knobs) -> int:
        threads = 32 if knobs[TIME_SLICING.name] else self.threads(knobs)
        return exchange_bytes(threads, knobs[ITEMS.name], self.dtype.size)

    def objection(self, knobs: Knobs) -> str | None:
        threads, sliced = self.threads(knobs), knobs[TIME_SLICING.name]
        if sliced and self._is_partial:
            return f"{self.pattern} indexes a whole tile of scratch. Use warp_time_slicing=False."
        if (sliced or "warp" in self.pattern) and threads % 32:
            what = "warp_time_slicing" if sliced else self.pattern
            return f"{what} needs a multiple of 32 threads per block; got {threads}. Use {round_up(threads, 32)}."
        return None

    def call(
        self,
        knobs: Knobs,
        items: Argument,
        out: Argument,
        ranks: Argument | None = None,
        flags: Argument | None = None,
    ) -> CppCall:
        count = knobs[ITEMS.name]
        needed = ["ranks"] if self.pattern.startswith("scatter") else []
        if self.pattern.endswith("flagged"):
            needed.append("flags")
        passed = {name: argument for name, argument in (("ranks", ranks), ("flags", flags)) if argument}
        if list(passed) != needed:
            raise CallError(f"{self.pattern} is called as exchange({', '.join(['items', 'out', *needed])}).")
        parameters = (
            calls.items("items", items, self.dtype, count, writes=False),
            calls.items("out", out, self.dtype, count, writes=True),
            *(calls.integer_items(name, argument, count, writes=False) for name, argument in passed.items()),
        )
        aliases = (
            f"using T = {self.dtype.cpp}; constexpr int N = {count}; using Collective = {self._collective(knobs)};"
        )
        method = self.pattern.title().replace("_", "")
        body = f"""
            T mine[N];
            coopbench::copy(items, mine);
            {"int places[N]; coopbench::copy(ranks, places);" if ranks else ""}
            {self._check_of_ranks(knobs) if CHECKS_DATA in knobs else ""}
            Collective(temp).{method}(mine, out{", places" if ranks else ""}{", flags" if flags else ""});
        """
        return CppCall(parameters, aliases, body)

    def _check_of_ranks(self, knobs: Knobs) -> str:
        stays = "!flags[i]" if self.pattern.endswith("flagged") else "places[i] < 0" if self._is_partial else "false"
        return f"""
            bool fits = true;
            #pragma unroll
            for (int i = 0; i < N; ++i) fits &= {stays} || static_cast<unsigned long long>(ranks[i]) < B * N;
            {assert_statement("fits", self._stray_rank_message(knobs))}
        """

    def _stray_rank_message(self, knobs: Knobs) -> str:
        return f"ranks must lie in the tile, from 0 to {self.tile_size(knobs) - 1}."

    def _collective(self, knobs: Knobs) -> str:
        return f"cub::BlockExchange<T, X, N, {TIME_SLICING.cpp(knobs)}, Y, Z>"

    def simulate(
        self, knobs: Knobs, items: Array, out: Array, ranks: Array | None = None, flags: Array | None = None
    ) -> None:
        before, after = self.pattern.removesuffix("_guarded").removesuffix("_flagged").split("_to_")
        places = simulation.positions(items.shape, before) if ranks is None else ranks
        moved = flags != 0 if flags is not None else places >= 0 if self._is_partial else np.full(items.shape, True)
        if not ((places[moved] >= 0) & (places[moved] < items.size)).all():
            raise IndexError(self._stray_rank_message(knobs))
        tile = np.zeros(items.size, items.dtype)
        tile[places[moved]] = items[moved]
        out[:] = tile[simulation.positions(items.shape, after)]


def exchange(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    pattern: str = "striped_to_blocked",
    warp_time_slicing: bool | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Rearrange a tile among the threads: ``exchange(items, out)``, or ``exchange(items, out, ranks, flags)``.

    ``pattern`` is ``striped_to_blocked``, ``blocked_to_striped``, ``warp_striped_to_blocked``,
    ``blocked_to_warp_striped``, ``scatter_to_blocked``, ``scatter_to_striped``, ``scatter_to_striped_guarded`` or
    ``scatter_to_striped_flagged``.

    A scatter sends each item to the place in the tile that its rank gives. The guarded one skips negative
    ranks, and the flagged one items whose flag is zero. Places that get no item hold anything.
    """
    primitive = Exchange(parse_dtype(dtype), parse_choice("pattern", pattern, PATTERNS))
    return wrap(primitive, threads_per_block, items_per_thread, options, warp_time_slicing=warp_time_slicing)
