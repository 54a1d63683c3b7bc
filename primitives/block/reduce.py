"""cub::BlockReduce."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs

from .. import calls, toolchain
from ..calls import Argument, Call
from ..dtypes import parse_dtype
from ..knobs import ITEMS, Knob, enum, parse_flag, thread_count
from ..operators import Operator, parse_operator
from ..primitive import Primitive
from ..wrapper import Options, Threads, Wrapper, wrap
from .scan import raking_bytes
from .transfer import Load

_DETERMINISTIC = ("warp_reductions", "raking", "raking_commutative_only")
_NONDETERMINISTIC = "warp_reductions_nondeterministic"

ALGORITHM = Knob(
    "reduce_algorithm",
    "algorithm",
    enum("BLOCK_REDUCE_", *_DETERMINISTIC, _NONDETERMINISTIC),
    default="warp_reductions",
    searched=_DETERMINISTIC,
    doc="`warp_reductions` has the least latency; the raking ones do less work in all. The nondeterministic "
    "one adds with atomics: it needs CUB 3.2 and takes sums only.",
)


@dataclass(frozen=True)
class Reduce(Primitive):
    op: Operator
    broadcast: bool = True

    name = "block.reduce"
    workload = "reduce"
    knobs = (ALGORITHM,)

    def pipeline(self) -> tuple[Primitive, ...]:
        return Load(self.dtype), self

    def problem(self) -> Problem:
        return super().problem()._replace(operator=self.op.kind)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return raking_bytes(thread_count(knobs), self.dtype.size, raking=knobs[ALGORITHM.name].startswith("raking"))

    def objection(self, knobs: Knobs) -> str | None:
        if knobs[ALGORITHM.name] != _NONDETERMINISTIC:
            return None
        if self.op.kind != "sum":
            return f'{_NONDETERMINISTIC} can only add; got op={self.op.name!r}. Use algorithm="warp_reductions".'
        if toolchain.cub_version() < (3, 2):
            found = toolchain.dotted(toolchain.cub_version())
            return f'{_NONDETERMINISTIC} needs CUB 3.2; found {found}. Upgrade, or use algorithm="warp_reductions".'
        return None

    def is_duplicate(self, knobs: Knobs) -> bool:
        threads = thread_count(knobs)
        return knobs[ALGORITHM.name] == "raking_commutative_only" and (threads <= 32 or threads % 32 != 0)

    def call(self, knobs: Knobs, items: Argument, valid: Argument | None = None) -> Call:
        source = calls.items_or_scalar("items", items, self.dtype, knobs[ITEMS.name], self.op.works_as)
        aliases = f"""
            using T = {source.cpp};
            using Collective = cub::BlockReduce<T, X, {ALGORITHM.cpp(knobs)}, Y, Z>;
            struct WithTotal {{ Collective::TempStorage cub; T total; }};
        """
        body = f"""
            T mine[{source.length}];
            coopbench::copy(items, mine);
            {f"coopbench::pad(mine, tid, B, valid[0], {self.op.identity});" if valid else ""}
            result = Collective(temp.cub).Reduce(mine, {self.op.cpp});
        """
        if self.broadcast:
            body += """
            if (tid == 0) temp.total = result;
            __syncthreads();
            result = temp.total;
            """
        return Call((source, *calls.counts(valid=valid)), aliases, body, self.dtype, storage="WithTotal")


def reduce(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    broadcast: bool = True,
    **options: Unpack[Options],
) -> Wrapper:
    """Fold a tile, or one value from each thread, with ``op``: ``total = reduce(items, valid=n)``.

    Every thread gets the result. With ``broadcast=False`` only thread 0 does, which saves a barrier.
    """
    item_type = parse_dtype(dtype)
    primitive = Reduce(item_type, parse_operator(op, item_type), parse_flag("broadcast", broadcast))
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)


def sum(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    broadcast: bool = True,
    **options: Unpack[Options],
) -> Wrapper:
    """`reduce` with ``op="+"``."""
    return reduce(dtype, threads_per_block, items_per_thread, algorithm, op="+", broadcast=broadcast, **options)
