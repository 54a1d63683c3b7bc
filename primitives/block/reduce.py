"""cub::BlockReduce."""

from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import numpy as np

from coopbench.primitives import simulation
from coopbench.primitives.build import calls, toolchain
from coopbench.primitives.build.calls import Argument, Call
from coopbench.primitives.dtypes import parse_dtype
from coopbench.primitives.knobs import ITEMS, Knob, enum, parse_flag, thread_count
from coopbench.primitives.operators import Operator, parse_operator
from coopbench.primitives.primitive import Primitive
from coopbench.primitives.simulation import Array
from coopbench.primitives.wrapper import Options, Threads, Wrapper, summing, wrap
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs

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
    knobs: ClassVar[tuple[Knob, ...]] = (ALGORITHM,)
    _broadcast = "if (tid == 0) temp.total = total; sync(); total = temp.total;"

    def pipeline(self) -> tuple[Primitive, ...]:
        return Load(self.dtype), self

    def problem(self) -> Problem:
        return super().problem()._replace(operator=self.op.kind)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return raking_bytes(thread_count(knobs), self.op.most_bytes, raking=knobs[ALGORITHM.name].startswith("raking"))

    def objection(self, knobs: Knobs) -> str | None:
        if knobs[ALGORITHM.name] == "raking_commutative_only" and self.op.kind == "general":
            return (
                "raking_commutative_only reorders the items, and the operator is not known to commute. "
                'Pass commutative=True if it does, or use algorithm="raking".'
            )
        if knobs[ALGORITHM.name] != _NONDETERMINISTIC:
            return None
        if self.op.kind != "sum" or self.dtype.kind == "c" or self.dtype.name.endswith("float16"):
            return f'{_NONDETERMINISTIC} can only add integers, float32 and float64. Use algorithm="warp_reductions".'
        if toolchain.cub_version() < (3, 2):
            found = toolchain.dotted(toolchain.cub_version())
            return f'{_NONDETERMINISTIC} needs CUB 3.2; found {found}. Upgrade, or use algorithm="warp_reductions".'
        return None

    def is_duplicate(self, knobs: Knobs) -> bool:
        threads = thread_count(knobs)
        return knobs[ALGORITHM.name] == "raking_commutative_only" and (threads <= 32 or threads % 32 != 0)

    def call(self, knobs: Knobs, items: Argument, valid: Argument | None = None) -> Call:
        source = calls.items_or_scalar("items", items, self.dtype, knobs[ITEMS.name], self.op.works_as)
        aliases = f"""{self.op.declarations(has_gaps=valid is not None)}
            using Collective = {self._collective(knobs)};
            struct WithTotal {{ Collective::TempStorage cub; E total; }};
        """
        body = f"""
            E mine[{source.length}];
            coopbench::copy(items, mine);
            {"coopbench::pad(mine, tid, B, valid[0], nothing());" if valid else ""}
            E total = Collective(temp.cub).Reduce(mine, Op{{}});
            {self._broadcast if self.broadcast else ""}
            result = T(total);
        """
        parameters = source, *calls.counts(valid=valid)
        return Call(parameters, aliases, body, self.dtype, storage="WithTotal", functions=self.op.functions)

    def _collective(self, knobs: Knobs) -> str:
        return f"cub::BlockReduce<E, X, {ALGORITHM.cpp(knobs)}, Y, Z>"

    def simulate(self, knobs: Knobs, items: Array, valid: Array | None = None) -> Array:
        totals = np.zeros(len(items), items.dtype)
        if count := simulation.count(valid, items.size):
            totals[: None if self.broadcast else 1] = self.op.accumulate(items.ravel()[:count], self.dtype)[-1]
        return totals


def reduce(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    commutative: bool = False,
    broadcast: bool = True,
    **options: Unpack[Options],
) -> Wrapper:
    """Fold a tile, or one value from each thread, with ``op``: ``total = reduce(items, valid=n)``.

    Every thread gets the result. With ``broadcast=False`` only thread 0 does, which saves a barrier.
    ``commutative=True`` declares that a function's operands may be swapped, which opens faster algorithms.
    """
    item_type = parse_dtype(dtype)
    primitive = Reduce(item_type, parse_operator(op, item_type, commutative), parse_flag("broadcast", broadcast))
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)


sum = summing(reduce)
