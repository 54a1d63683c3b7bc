"""cub::BlockScan."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall, Parameter
from coopbench.primitives.build.externs import ArrayOf, ExternFunction
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, Knob, enum, thread_count
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.functions import parse_function
from coopbench.primitives.wrappers.operators import OperatorPrimitive, constant, parse_operator
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, summing, wrap
from coopbench.results.policy import Knobs

from .transfer import BetweenTransfers

SCAN_ALGORITHMS = enum("BLOCK_SCAN_", "raking", "raking_memoize", "warp_scans")

ALGORITHM = Knob(
    "scan_algorithm",
    "algorithm",
    SCAN_ALGORITHMS,
    default="raking",
    searched=tuple(SCAN_ALGORITHMS),
    doc="`raking` has one warp scan the threads' totals, and `raking_memoize` keeps them in its registers. "
    "`warp_scans` has every warp scan, and is `raking` unless there is a multiple of 32 threads.",
)


def raking_bytes(threads: int, item_bytes: int, *, raking: bool) -> int:
    """A bound on the scratch of a block scan or reduction."""
    warps = -(-threads // 32)
    if threads % 32:
        # A warp that is not full exchanges through shared memory.
        return (threads + 64 + 48 * warps) * item_bytes + 128
    return (threads + 36 if raking else warps + 4) * item_bytes + 128


def scan_bytes(knobs: Knobs, item_bytes: int) -> int:
    return raking_bytes(thread_count(knobs), item_bytes, raking=knobs[ALGORITHM.name] != "warp_scans")


def is_duplicate_scan(algorithm: str, threads: int) -> bool:
    return (algorithm == "warp_scans" and threads % 32 != 0) or (algorithm == "raking_memoize" and threads <= 32)


@dataclass(frozen=True)
class Scan(OperatorPrimitive, BetweenTransfers):
    exclusive: bool = False
    initial: bytes | None = None
    prefix_op: ExternFunction | None = None
    state_dtype: ItemType | None = None

    workload = "scan"
    knobs: ClassVar[tuple[Knob, ...]] = (ALGORITHM,)

    @classmethod
    def of(
        cls,
        dtype: Any,
        op: Any,
        initial: Any,
        *,
        exclusive: bool,
        prefix_op: Any = None,
        state_dtype: Any = None,
        lanes: int | None = None,
    ) -> Self:
        item = parse_dtype(dtype)
        start = None if initial is None else item.encode("initial", initial)
        if prefix_op is None:
            if state_dtype is not None:
                raise ValueError("state_dtype= describes the state of a prefix_op=. Give both, or neither.")
            return cls(item, parse_operator(op, item), exclusive, start, lanes=lanes)
        if start is not None:
            raise ValueError("initial= and prefix_op= both say how a tile starts. Keep the initial value in the state.")
        state = item if state_dtype is None else parse_dtype(state_dtype)
        callback = parse_function("prefix_op", prefix_op, (ArrayOf(state), item), item)
        return cls(item, parse_operator(op, item), exclusive, None, callback, state)

    @property
    def name(self) -> str:
        scope, mode = "warp" if self.lanes else "block", "exclusive" if self.exclusive else "inclusive"
        return f"{scope}.{mode}_{'sum' if self.op.name == '+' else 'scan'}"

    def traits(self, knobs: Knobs) -> Traits:
        struct = self.dtype.numpy if self.dtype.is_struct else None
        return replace(super().traits(knobs), role="scan", ignores_zeros=self.op.ignores_zeros, struct_result=struct)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return scan_bytes(knobs, self.op.most_bytes)

    def is_duplicate(self, knobs: Knobs) -> bool:
        return is_duplicate_scan(knobs[ALGORITHM.name], thread_count(knobs))

    def suits_elastic_block(self, knobs: Knobs) -> bool:
        """A warp's prefix comes from earlier warps. Only the aggregate takes in junk, which no named operator minds."""
        return knobs[ALGORITHM.name] == "warp_scans" and self.op.identity is not None

    def call(
        self,
        knobs: Knobs,
        items: Argument,
        out: Argument | None = None,
        valid: Argument | None = None,
        initial: Argument | None = None,
        carry: Argument | None = None,
        aggregate: Argument | None = None,
        state: Argument | None = None,
    ) -> CppCall:
        if (state is None) != (self.prefix_op is None):
            raise CallError("a scan takes state= if and only if it was built with prefix_op=.")
        if sum(argument is not None for argument in (initial, carry, state)) > 1:
            raise CallError("initial=, carry= and state= each say how the tile starts. Pass only one.")
        parameters = self._tile_parameters(knobs, items, out, valid)
        parameters += calls.scalars(self.dtype, self.op.works_as, initial=initial)
        for name, cell in (("carry", carry), ("aggregate", aggregate)):
            if cell:
                parameters.append(calls.items(name, cell, self.dtype, 1, writes=True, seen_as=self.op.works_as))
        if state and self.prefix_op and self.state_dtype:
            parameters.append(calls.span("state", state, self.state_dtype, writes=True))
            scan = self._with_callback(f"return tid == 0 ? E({self.prefix_op.functor('T')}(state, T(sum))) : sum;")
        else:
            start = "initial[0]" if initial else "carry[0]" if carry else self._start
            scan = f"Collective(temp.cub).{self._method}(mine, mine, {f'E({start}), ' if start else ''}Op{{}}, total);"
        scan += " carry[0] = T(Op{}(E(carry[0]), total));" if carry else ""
        scan += " aggregate[0] = T(total);" if aggregate else ""
        return self._call(knobs, parameters, scan, has_gaps=valid is not None)

    @property
    def _method(self) -> str:
        return "ExclusiveScan" if self.exclusive else "InclusiveScan"

    @property
    def _start(self) -> str | None:
        if self.initial is not None:
            return constant(self.initial)
        if self.exclusive and self.op.identity is None:
            raise CallError("an exclusive scan with your own operator needs a first value. Give it initial=.")
        return self.op.identity if self.exclusive else None

    def _tile_parameters(
        self, knobs: Knobs, items: Argument, out: Argument | None, valid: Argument | None
    ) -> list[Parameter]:
        source = calls.items_or_scalar("items", items, self.dtype, knobs[ITEMS.name], self.op.works_as)
        if items.is_array != (out is not None):
            raise CallError("call it as aggregate = scan(items, out) on arrays, or as prefix = scan(value).")
        parameters = [source, *calls.counts(valid=valid)]
        if out:
            parameters.append(calls.items("out", out, self.dtype, source.length, writes=True, seen_as=self.op.works_as))
        return parameters

    def _with_callback(self, prefix_from_sum: str) -> str:
        """The first warp runs a callback. CUB then gives no aggregate, so that goes through the scratch."""
        return f"""
            auto callback = [&](E sum) -> E {{
              if (tid == 0) temp.total = sum;
              {prefix_from_sum}
            }};
            Collective(temp.cub).{self._method}(mine, mine, Op{{}}, callback);
            sync();
            total = temp.total;
        """

    def _collective(self, knobs: Knobs) -> str:
        return f"cub::BlockScan<E, X, {ALGORITHM.cpp(knobs)}, Y, Z>"

    def _call(self, knobs: Knobs, parameters: list[Parameter], scan: str, *, has_gaps: bool) -> CppCall:
        names = [parameter.name for parameter in parameters]
        aliases = f"""{self.op.declarations(has_gaps=has_gaps)}
            using Collective = {self._collective(knobs)};
            struct WithTotal {{ Collective::TempStorage cub; E total; }};
        """
        body = f"""
            E mine[{parameters[0].length}], total;
            coopbench::copy(items, mine);
            {"coopbench::pad(mine, tid, B, valid[0], nothing());" if "valid" in names else ""}
            {scan}
            {"coopbench::copy(mine, out); result = T(total);" if "out" in names else "result = T(mine[0]);"}
        """
        functions = (*self.op.functions, self.prefix_op) if self.prefix_op else self.op.functions
        return CppCall(tuple(parameters), aliases, body, self.dtype, storage="WithTotal", functions=functions)

    def simulate(
        self,
        knobs: Knobs,
        items: Array,
        out: Array | None = None,
        valid: Array | None = None,
        initial: Array | None = None,
        carry: Array | None = None,
        aggregate: Array | None = None,
        state: Array | None = None,
    ) -> Any:
        tile = items.ravel()[: simulation.count(valid, items.size)]
        total = self.op.accumulate(tile, self.dtype)[-1] if tile.size else np.zeros((), items.dtype)[()]
        start: list[Any] = [cell[0, 0] for cell in (initial, carry) if cell is not None] or self._python_start
        if self.prefix_op:
            start = [self.prefix_op.python(state, total)]
        running = self.op.accumulate([*start, *tile], self.dtype)
        scanned = np.zeros_like(items)
        if running.size:
            scanned[:] = running[-1]
        scanned.ravel()[: tile.size] = running[:-1] if self.exclusive else running[len(start) :]
        for cell, value in ((carry, running[-1:]), (aggregate, total), (out, scanned)):
            if cell is not None:
                cell[:] = value
        return scanned[:, 0] if out is None else total

    @property
    def _python_start(self) -> list[Any]:
        if self.initial is not None:
            return list(np.frombuffer(self.initial, self.dtype.numpy))
        return [self.op.python_identity(self.dtype)] if self.exclusive else []


def inclusive_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    initial: Any = None,
    prefix_op: Any = None,
    state_dtype: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Running results of ``op``: ``aggregate = scan(items, out, valid=n)`` or ``prefix = scan(value)``.

    ``out`` may be ``items``. The aggregate leaves out whatever the tile starts from, which is one of:

    - ``initial``, given here or in the call;
    - ``carry=``, a local array of one item, which the call moves on past the tile;
    - ``prefix_op(state, aggregate)``, which thread 0 runs on the array passed as ``state=``.

    ``aggregate=``, a local array of one item, gives the scalar form its aggregate.
    """
    primitive = Scan.of(dtype, op, initial, exclusive=False, prefix_op=prefix_op, state_dtype=state_dtype)
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)


def exclusive_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    initial: Any = None,
    prefix_op: Any = None,
    state_dtype: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Like `inclusive_scan`, but each result leaves out its own item.

    For a named operator, ``initial`` defaults to its identity.
    """
    primitive = Scan.of(dtype, op, initial, exclusive=True, prefix_op=prefix_op, state_dtype=state_dtype)
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)


inclusive_sum = summing(inclusive_scan)
exclusive_sum = summing(exclusive_scan)
