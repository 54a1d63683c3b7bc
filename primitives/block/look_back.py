"""A scan that runs on across blocks, with cub::TilePrefixCallbackOp or a repeatable form of it."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from coopbench.primitives import frontends
from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall, Parameter
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import UINT64, ItemType
from coopbench.primitives.policy.knobs import Knob, block_dim, parse_flag
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap_as
from coopbench.results.policy import Knobs

from . import stamps
from .scan import ALGORITHM, Scan

MACROS = ("COOPBENCH_LOOK_BACK",)
_DELAYS = (
    "no_delay",
    "fixed_delay",
    "exponential_backoff",
    "exponential_backoff_jitter",
    "exponential_backoff_jitter_window",
    "exponential_backon_jitter_window",
    "exponential_backon_jitter",
    "exponential_backon",
)
DELAY = Knob(
    "delay",
    "delay",
    {name: f"cub::detail::{name}_constructor_t" for name in _DELAYS},
    default="fixed_delay",
    searched=_DELAYS,
    doc="How a block waits between looks at the tiles before it.",
)
DELAY_NS = Knob("delay_ns", "delay_ns", range(1 << 16), 350, (50, 150, 350, 700, 1400), "The first wait.", minor=True)
L2_LATENCY = Knob(
    "l2_write_latency_ns",
    "l2_write_latency_ns",
    range(1 << 16),
    default=450,
    searched=(0, 250, 450, 700, 1000),
    doc="The wait before the first look, for the earlier tiles' writes to land.",
    minor=True,
)


@dataclass(frozen=True)
class LookBackScan(Scan):
    name = "block.look_back_scan"
    knobs = (ALGORITHM, DELAY, DELAY_NS, L2_LATENCY)
    # The scan's table favours tiles so small that blocks would mostly wait for each other.
    fixed_tile = True
    _callback = "cub::TilePrefixCallbackOp"

    @property
    def words_per_tile(self) -> int:
        return stamps.state_words(self.op.most_bytes)

    @property
    def is_slowed_by_valid(self) -> bool:
        """All blocks must publish the same type, so those with full tiles cannot run other code."""
        return False

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), takes_look_back_state=True)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return super().scratch_bytes(knobs) + 4 * self.op.most_bytes + 32

    def objection(self, knobs: Knobs) -> str | None:
        x, y, z = block_dim(knobs)
        if x % 32 or y * z > 1:
            return f"{self.name} needs a 1-D block of whole warps; got {knobs['threads_per_block']}. Use 128 threads."
        return None

    def call(  # type: ignore[override]
        self,
        knobs: Knobs,
        items: Argument,
        out: Argument,
        state: Argument,
        tile: Argument,
        valid: Argument | None = None,
        *,
        stamp: Argument | None = None,
        initial: Argument | None = None,
    ) -> CppCall:
        parameters = self._tile_parameters(knobs, items, out, valid)
        parameters += self._look_back_parameters(state, tile, stamp, initial)
        start = "initial[0]" if initial else self._start
        first = f"E({start})" if start else "nothing()"
        scan = self._with_callback(f"""
              if (tile[0] > 0) return LookBack(states, temp.look_back, Op{{}}, int(tile[0]))(sum);
              if (tid == 0) states.SetInclusive(0, Op{{}}({first}, sum));
              return {first};
        """)
        call = self._call(knobs, parameters, with_states(scan, stamp), has_gaps=bool(valid or not start))
        aliases = f"""{call.aliases}{self._look_back_aliases(knobs, "E", "Op")}
            struct WithLookBack : WithTotal {{ LookBack::TempStorage look_back; }};
        """
        return replace(call, aliases=aliases, storage="WithLookBack", macros=MACROS)

    def _look_back_parameters(
        self, state: Argument, tile: Argument, stamp: Argument | None, initial: Argument | None
    ) -> list[Parameter]:
        return [*state_parameters(state, tile, stamp), *calls.scalars(self.dtype, self.op.works_as, initial=initial)]

    def _look_back_aliases(self, knobs: Knobs, total: str, op: str) -> str:
        times = [L2_LATENCY] if knobs[DELAY.name] == "no_delay" else [DELAY_NS, L2_LATENCY]
        return f"""
            {states_alias(total)}
            using Delay = {DELAY.cpp(knobs)}<{", ".join(knob.cpp(knobs) for knob in times)}>;
            using LookBack = {self._callback}<{total}, {op}, States, Delay>;
        """

    def simulate(  # type: ignore[override]
        self,
        knobs: Knobs,
        items: Array,
        out: Array,
        state: Array,
        tile: Array,
        valid: Array | None = None,
        stamp: Array | None = None,
        initial: Array | None = None,
    ) -> Any:
        states = SimulatedStates(state, self.words_per_tile, tile, stamp)
        start = states.before(self.dtype) or (self._python_start if initial is None else [initial[0, 0]])
        states.publish(self.op.accumulate([*start, *items.ravel()[: simulation.count(valid, items.size)]], self.dtype))
        prefix = np.array([start], self.dtype.numpy) if start else None
        return super().simulate(knobs, items, out, valid, prefix)


def state_parameters(state: Argument, tile: Argument, stamp: Argument | None) -> list[Parameter]:
    words = calls.span("state", state, UINT64, writes=True)
    if words.kind != "span":
        raise CallError(f"state must be contiguous; got {state.description}. Make it with new_state(tiles).")
    return [words, *calls.counts(tile=tile, stamp=stamp)]


def states_alias(total: str) -> str:
    return f"using States = coopbench::TileStates<{total}, {stamps.STATUS_BITS}, {stamps.PARTIAL}>;"


def with_states(body: str, stamp: Argument | None, *, checks_freshness: bool = True) -> str:
    """Declares `states` for the body. A stale state would give wrong results with no other sign, so it traps."""
    opening = f"""
        States states{{state.data, {"unsigned(stamp[0])" if stamp else 0}}};
        if (tile[0] < 0 || tile[0] >= (1LL << 31) || (tile[0] + 1) * States::WORDS > state.size) __trap();
    """
    if not checks_freshness:
        return opening + body
    return f"""{opening}
        const unsigned long long found = tid == 0 ? states.load(tile[0] * States::WORDS) : 0;
        {body}
        {"states.trap_if_stamped(found);" if stamp else "States::trap_unless_zero(found);"}
    """


class SimulatedStates:
    """The simulator runs blocks in order. A word's high half holds the stamp, and if the tile has a value."""

    def __init__(self, state: Array, words_per_tile: int, tile: Array, stamp: Array | None) -> None:
        halves = state[: state.size - state.size % words_per_tile].view(np.uint32)
        self._values, self._tags = halves.reshape(-1, words_per_tile, 2).transpose(2, 0, 1)
        self._index = index = int(tile[0, 0])
        self._empty = stamps.partial_tag(0 if stamp is None else int(stamp[0, 0]) % stamps.STAMP_COUNT)
        is_set = np.isin(self._tags[:, 0], (self._empty, self._empty + 1))
        is_stale = self._tags[:, 0] if stamp is None else is_set
        if not 0 <= index < len(is_set) or is_stale[index] or (index and not is_set[index - 1]):
            raise ValueError(
                f"tile {index} has no fresh state, or came before its predecessor. "
                "Use new_state(tiles), or give each launch a stamp= of its own."
            )

    def before(self, dtype: ItemType) -> list[Any]:
        """The running value before this tile, if there is one."""
        if not self._index or self._tags[self._index - 1, 0] == self._empty:
            return []
        return list(np.frombuffer(self._values[self._index - 1].tobytes(), dtype.numpy, 1).copy())

    def publish(self, running: Array) -> None:
        """Passes the last of these values on, if there are any."""
        last = running[-1:]
        self._values[self._index] = np.frombuffer(last.tobytes().ljust(self._values[0].nbytes, b"\0"), np.uint32)
        self._tags[self._index] = self._empty + last.size


@dataclass(frozen=True)
class RepeatableLookBackScan(LookBackScan):
    _callback = "coopbench::RepeatableLookBack"


class LookBackWrapper(Wrapper):
    """The wrapper of a collective that runs on across blocks, which also makes the state that its blocks share."""

    _primitive: Any

    def new_state(self, tiles: int, stream: Any = 0) -> Any:
        """A device array of zeros. Each launch of a ``@cb.jit`` kernel gets fresh zeros in its place."""
        zeros = np.zeros(max(tiles, 1) * self._primitive.words_per_tile, np.uint64)
        return frontends.cuda_of(stream).to_device(zeros, stream=stream)


def look_back_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    exclusive: bool = False,
    initial: Any = None,
    repeatable: bool = False,
    delay: str | None = None,
    delay_ns: int | None = None,
    l2_write_latency_ns: int | None = None,
    **options: Unpack[Options],
) -> LookBackWrapper:
    """Scan a whole array in one pass: ``aggregate = scan(items, out, state, cuda.blockIdx.x, valid=n)``.

    Each tile starts from all the tiles before it. ``state`` comes from ``scan.new_state(tiles)``. A block
    waits for the earlier tiles, so tiles must be numbered in the order in which their blocks start.
    ``initial`` may be given here or in the call.

    Float sums round differently from run to run, by the order in which blocks finish. With ``repeatable`` they do not.
    """
    kind = RepeatableLookBackScan if parse_flag("repeatable", repeatable) else LookBackScan
    primitive = kind.of(dtype, op, initial, exclusive=parse_flag("exclusive", exclusive))
    knobs = {"algorithm": algorithm, "delay": delay, "delay_ns": delay_ns, "l2_write_latency_ns": l2_write_latency_ns}
    return wrap_as(LookBackWrapper, primitive, threads_per_block, items_per_thread, options, **knobs)
