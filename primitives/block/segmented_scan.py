"""A scan that starts again at each head flag, with cub::BlockScan."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall, Parameter
from coopbench.primitives.policy.knobs import FLAG, ITEMS, parse_flag
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.operators import Operator
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .scan import ALGORITHM, Scan, scan_bytes


@dataclass(frozen=True)
class SegmentedScan(Scan):
    name = "block.segmented_scan"
    workload = "segmented_scan"
    knobs = (ALGORITHM,)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return scan_bytes(knobs, tail_bytes(self.op))

    def call(  # type: ignore[override]
        self,
        knobs: Knobs,
        items: Argument,
        heads: Argument,
        out: Argument,
        valid: Argument | None = None,
        carry: Argument | None = None,
    ) -> CppCall:
        parameters = flagged_parameters(self, knobs, items, heads, out, valid)
        if carry:
            parameters.append(calls.items("carry", carry, self.dtype, 1, writes=True, seen_as=self.op.works_as))
        body = f"""
            {flagged_items(self._start, has_valid=valid is not None, has_initial=self.initial is not None)}
            {"" if carry else "is_head[0] |= tid == 0;"}
            const E from = {"E(carry[0])" if carry else "initial_item"};
            result = T(coopbench::scan_segments<Collective, Op, {FLAG[self.exclusive]}>(
                temp, tid, mine, is_head, from, initial_item, start));
            coopbench::copy(mine, out);
            {"carry[0] = result;" if carry else ""}
        """
        aliases = tail_aliases(self.op, knobs, has_gaps=valid is not None)
        return CppCall(tuple(parameters), aliases, body, self.dtype, functions=self.op.functions)

    def simulate(  # type: ignore[override]
        self,
        knobs: Knobs,
        items: Array,
        heads: Array,
        out: Array,
        valid: Array | None = None,
        carry: Array | None = None,
    ) -> Any:
        start = self._python_start if carry is None else [carry[0, 0]]
        running = simulate_segments(self, items, heads, out, valid, start, self._python_start)
        last = running[-1] if running.size else np.zeros((), out.dtype)[()]
        if carry is not None:
            carry[:] = last
        return last


def tail_bytes(op: Operator) -> int:
    """A bound on the size of a `SegmentTail`, which has a flag beside its value."""
    return op.most_bytes + min(op.most_bytes & -op.most_bytes, 8)


def flagged_parameters(
    scan: Scan, knobs: Knobs, items: Argument, heads: Argument, out: Argument, valid: Argument | None
) -> list[Parameter]:
    count = knobs[ITEMS.name]
    return [
        calls.items("items", items, scan.dtype, count, writes=False, seen_as=scan.op.works_as),
        calls.integer_items("heads", heads, count, writes=False),
        calls.items("out", out, scan.dtype, count, writes=True, seen_as=scan.op.works_as),
        *calls.counts(valid=valid),
    ]


def tail_aliases(op: Operator, knobs: Knobs, *, has_gaps: bool) -> str:
    return f"""{op.declarations(has_gaps=has_gaps)}
        constexpr int N = {knobs[ITEMS.name]};
        using Tail = coopbench::SegmentTail<E>;
        using Collective = cub::BlockScan<Tail, X, {ALGORITHM.cpp(knobs)}, Y, Z>;
    """


def flagged_items(first: str | None, *, has_valid: bool, has_initial: bool) -> str:
    """C++ that declares what `scan_segments` takes. `first` is the initial value, or an identity that stands for it."""
    return f"""
        const int slots = coopbench::valid_slots<N, B>(tid, {"valid[0]" if has_valid else "B * N"});
        E mine[N];
        bool is_head[N];
        coopbench::copy(items, mine);
        {"coopbench::pad(mine, tid, B, valid[0], nothing());" if has_valid else ""}
        #pragma unroll
        for (int i = 0; i < N; ++i) is_head[i] = i < slots && heads[i];
        const E initial_item = {f"E({first})" if first else "nothing()"};
        const auto start = [&](E item) -> E {{ return {"Op{}(initial_item, item)" if has_initial else "item"}; }};
    """


def simulate_segments(
    scan: Scan, items: Array, heads: Array, out: Array, valid: Array | None, carry: list[Any], initial: list[Any]
) -> Array:
    """`carry` and `initial` have one value or none. It gives the last segment's running values, from its start."""
    count = simulation.count(valid, items.size)
    scanned: list[Any] = []
    start = carry
    for segment in np.split(items.ravel()[:count], np.flatnonzero(heads.ravel()[:count])):
        running = scan.op.accumulate([*start, *segment], scan.dtype)
        scanned += list(running[:-1] if scan.exclusive else running[len(start) :])
        start = initial
    out.ravel()[:count] = np.array(scanned, out.dtype)
    return running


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
