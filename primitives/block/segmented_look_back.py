"""A scan that starts again at each head flag, and otherwise runs on across blocks."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.policy.knobs import FLAG, parse_flag
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, wrap_as
from coopbench.results.policy import Knobs

from . import stamps
from .look_back import MACROS, LookBackWrapper, RepeatableLookBackScan, SimulatedStates, with_states
from .scan import scan_bytes
from .segmented_scan import flagged_items, flagged_parameters, simulate_segments, tail_aliases, tail_bytes


@dataclass(frozen=True)
class SegmentedLookBackScan(RepeatableLookBackScan):
    name = "block.segmented_look_back_scan"

    @property
    def words_per_tile(self) -> int:
        return stamps.state_words(tail_bytes(self.op))

    def scratch_bytes(self, knobs: Knobs) -> int:
        return scan_bytes(knobs, tail_bytes(self.op))

    def call(  # type: ignore[override]
        self,
        knobs: Knobs,
        items: Argument,
        heads: Argument,
        out: Argument,
        state: Argument,
        tile: Argument,
        valid: Argument | None = None,
        *,
        stamp: Argument | None = None,
        initial: Argument | None = None,
    ) -> CppCall:
        parameters = flagged_parameters(self, knobs, items, heads, out, valid)
        parameters += self._look_back_parameters(state, tile, stamp, initial)
        first = "initial[0]" if initial else self._start
        has_initial = initial is not None or self.initial is not None
        scan = f"""
            {flagged_items(first, has_valid=valid is not None, has_initial=has_initial)}
            const auto look_back = [&](Tail tail) -> Tail {{
              LookBack::TempStorage unused;
              if (tile[0] > 0) return LookBack(states, unused, Join{{}}, int(tile[0]))(tail);
              const Tail before{{initial_item, true}};
              if (tid == 0) states.SetInclusive(0, Join{{}}(before, tail));
              return before;
            }};
            coopbench::scan_segments_after<Collective, Op, {FLAG[self.exclusive]}>(
                temp, mine, is_head, initial_item, start, look_back);
            coopbench::copy(mine, out);
        """
        aliases = f"""{tail_aliases(self.op, knobs, has_gaps=bool(valid or not first))}
            using Join = coopbench::JoinTails<Op>;
            {self._look_back_aliases(knobs, "Tail", "Join")}
        """
        body = with_states(scan, stamp)
        return CppCall(tuple(parameters), aliases, body, functions=self.op.functions, macros=MACROS)

    def simulate(  # type: ignore[override]
        self,
        knobs: Knobs,
        items: Array,
        heads: Array,
        out: Array,
        state: Array,
        tile: Array,
        valid: Array | None = None,
        stamp: Array | None = None,
        initial: Array | None = None,
    ) -> None:
        states = SimulatedStates(state, self.words_per_tile, tile, stamp)
        start = self._python_start if initial is None else [initial[0, 0]]
        states.publish(simulate_segments(self, items, heads, out, valid, states.before(self.dtype) or start, start))


def segmented_look_back_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    exclusive: bool = False,
    initial: Any = None,
    delay: str | None = None,
    delay_ns: int | None = None,
    l2_write_latency_ns: int | None = None,
    **options: Unpack[Options],
) -> LookBackWrapper:
    """Scan segments of any length in one pass: ``scan(items, heads, out, state, cuda.blockIdx.x, valid=n)``.

    ``heads`` is as for `segmented_scan`, and the rest as for `look_back_scan`. Each segment starts from ``initial``,
    as do the items before the first head. Any tile may be partial or empty. Floats round alike in every run.
    """
    primitive = SegmentedLookBackScan.of(dtype, op, initial, exclusive=parse_flag("exclusive", exclusive))
    knobs = {"algorithm": algorithm, "delay": delay, "delay_ns": delay_ns, "l2_write_latency_ns": l2_write_latency_ns}
    return wrap_as(LookBackWrapper, primitive, threads_per_block, items_per_thread, options, **knobs)
