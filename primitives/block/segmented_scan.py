"""A scan that starts again at each head flag, with cub::BlockScan."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from coopbench.primitives import simulation
from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, Call
from coopbench.primitives.knobs import ITEMS, parse_flag, thread_count
from coopbench.primitives.simulation import Array
from coopbench.primitives.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .scan import ALGORITHM, Scan, raking_bytes


@dataclass(frozen=True)
class SegmentedScan(Scan):
    name = "block.segmented_scan"
    workload = "segmented_scan"
    knobs = (ALGORITHM,)

    def scratch_bytes(self, knobs: Knobs) -> int:
        value_bytes = self.op.most_bytes
        flag_bytes = min(value_bytes & -value_bytes, 8)
        return raking_bytes(thread_count(knobs), value_bytes + flag_bytes, raking=knobs[ALGORITHM.name] != "warp_scans")

    def call(  # type: ignore[override]
        self,
        knobs: Knobs,
        items: Argument,
        heads: Argument,
        out: Argument,
        valid: Argument | None = None,
        carry: Argument | None = None,
    ) -> Call:
        count = knobs[ITEMS.name]
        seen_as = self.op.works_as
        parameters = [
            calls.items("items", items, self.dtype, count, writes=False, seen_as=seen_as),
            calls.integer_items("heads", heads, count, writes=False),
            calls.items("out", out, self.dtype, count, writes=True, seen_as=seen_as),
            *calls.counts(valid=valid),
        ]
        if carry:
            parameters.append(calls.items("carry", carry, self.dtype, 1, writes=True, seen_as=seen_as))
        aliases = f"""{self.op.declarations(has_gaps=valid is not None)}
            constexpr int N = {count};
            using Collective = cub::BlockScan<coopbench::SegmentTail<E>, X, {ALGORITHM.cpp(knobs)}, Y, Z>;
        """
        after_head = "item" if self.initial is None else "Op{}(initial, item)"
        body = f"""
            const int slots = coopbench::valid_slots<N, B>(tid, {"valid[0]" if valid else "B * N"});
            E mine[N];
            bool is_head[N];
            coopbench::copy(items, mine);
            {"coopbench::pad(mine, tid, B, valid[0], nothing());" if valid else ""}
            #pragma unroll
            for (int i = 0; i < N; ++i) is_head[i] = i < slots && heads[i];
            {"" if carry else "is_head[0] |= tid == 0;"}
            const E initial = {f"E({self._start})" if self._start else "nothing()"};
            const E from = {"E(carry[0])" if carry else "initial"};
            const auto start = [&](E item) -> E {{ return {after_head}; }};
            result = T(coopbench::scan_segments<Collective, Op, {str(self.exclusive).lower()}>(
                temp, tid, mine, is_head, from, initial, start));
            coopbench::copy(mine, out);
            {"carry[0] = result;" if carry else ""}
        """
        return Call(tuple(parameters), aliases, body, self.dtype, functions=self.op.functions)

    def simulate(  # type: ignore[override]
        self,
        knobs: Knobs,
        items: Array,
        heads: Array,
        out: Array,
        valid: Array | None = None,
        carry: Array | None = None,
    ) -> Any:
        count = simulation.count(valid, items.size)
        first, *others = np.split(items.ravel()[:count], np.flatnonzero(heads.ravel()[:count]))
        start = self._python_start if carry is None else [carry[0, 0]]
        scanned: list[Any] = []
        for segment in (first, *others):
            running = self.op.accumulate([*start, *segment], self.dtype)
            scanned += list(running[:-1] if self.exclusive else running[len(start) :])
            start = self._python_start
        out.ravel()[:count] = np.array(scanned, out.dtype)
        last = running[-1] if running.size else np.zeros((), out.dtype)[()]
        if carry is not None:
            carry[:] = last
        return last


def segmented_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    exclusive: bool = False,
    initial: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Running results of ``op`` that start again at each head: ``last = scan(items, heads, out, valid=n)``.

    ``heads`` is a local array of any integer type or bool, and ``out`` may be ``items``. Each segment starts from
    ``initial``. The call returns the running result after the tile's last item.

    The tile's first item counts as a head, unless you pass ``carry=``, a local array of one item. The items before the
    first head then go on from it, and the call moves it on past the tile.
    """
    primitive = SegmentedScan.of(dtype, op, initial, exclusive=parse_flag("exclusive", exclusive))
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)
