"""cub::BlockReduce."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Unpack

import numpy as np

from coopbench.primitives.build import calls, toolchain
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.frontends.traits import RUN, Traits
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.cluster import CLUSTER, BlocksPerCluster, cluster_alias, given_cluster
from coopbench.primitives.policy.knobs import ITEMS, Knob, enum, parse_flag, thread_count
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.operators import OperatorPrimitive, parse_operator
from coopbench.primitives.wrappers.primitive import ELASTIC, Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, summing, wrap
from coopbench.results.policy import Knobs

from .scan import raking_bytes
from .transfer import Load

_DETERMINISTIC = ("warp_reductions", "raking", "raking_commutative_only")
_NONDETERMINISTIC = "warp_reductions_nondeterministic"
BUTTERFLY = "butterfly"
_WORD_BYTES = 4

ALGORITHM = Knob(
    "reduce_algorithm",
    "algorithm",
    enum("BLOCK_REDUCE_", *_DETERMINISTIC, _NONDETERMINISTIC) | {BUTTERFLY: ""},
    default="warp_reductions",
    searched=_DETERMINISTIC,
    doc="`warp_reductions` has the least latency; the raking ones do less work in all. The nondeterministic "
    "one adds with atomics: it needs CUB 3.2 and takes sums only. `butterfly` is not CUB's: it leaves the result "
    "in every thread with one barrier fewer, and needs a multiple of 32 threads.",
)

_FOLD_OVER_CLUSTER = "Cluster::gather<B>(tid, total, temp.totals); total = coopbench::fold(temp.totals, Op{});"


@dataclass(frozen=True)
class Reduce(OperatorPrimitive):
    broadcast: bool = True

    name = "block.reduce"
    workload = "reduce"
    knobs: ClassVar[tuple[Knob, ...]] = (ALGORITHM,)
    _broadcast = "if (tid == 0) temp.total = total; sync(); total = temp.total;"

    def traits(self, knobs: Knobs) -> Traits:
        return replace(
            super().traits(knobs),
            role="reduce",
            ignores_order=self.op.kind != "general",
            ignores_zeros=self.op.ignores_zeros,
            takes_largest=self.op.name == "max",
            shares_result=self.broadcast,
            struct_result=self.dtype.numpy if self.dtype.is_struct else None,
        )

    def pipeline(self) -> tuple[Primitive, ...]:
        return (Load(self.dtype), self) if self.workload else (self,)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return raking_bytes(thread_count(knobs), self.op.most_bytes, raking=knobs[ALGORITHM.name].startswith("raking"))

    def objection(self, knobs: Knobs) -> str | None:
        if knobs[ALGORITHM.name] == "raking_commutative_only" and self.op.kind == "general":
            return (
                "raking_commutative_only reorders the items, and the operator is not known to commute. "
                'Pass commutative=True if it does, or use algorithm="raking".'
            )
        if knobs[ALGORITHM.name] == BUTTERFLY and (threads := thread_count(knobs)) % 32:
            return f'butterfly needs a multiple of 32 threads per block; got {threads}. Use "warp_reductions".'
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

    def suits_elastic_block(self, knobs: Knobs) -> bool:
        # In a cluster, each word of the blocks' totals needs a thread, and only the first warp is sure to be there.
        blocks = self.blocks_per_cluster(knobs)
        has_threads = blocks == 1 or blocks * round_up(self.op.most_bytes, _WORD_BYTES) <= 32 * _WORD_BYTES
        return knobs[ALGORITHM.name] == BUTTERFLY and has_threads

    def call(self, knobs: Knobs, items: Argument, valid: Argument | None = None) -> CppCall:
        source = calls.items_or_scalar("items", items, self.dtype, knobs[ITEMS.name], self.op.works_as)
        blocks = self.blocks_per_cluster(knobs)
        blocks_totals = "E totals[Cluster::SIZE];" if blocks > 1 else ""
        is_elastic = ELASTIC in knobs and self.suits_elastic_block(knobs)
        aliases = f"""{self.op.declarations(has_gaps=valid is not None or is_elastic)}
            using Collective = {self._collective(knobs)};
            {cluster_alias(blocks)}
            struct WithTotal {{ Collective::TempStorage cub; E total; {blocks_totals} }};
        """
        pad = "coopbench::pad(mine, tid, B, valid[0], nothing());"
        if RUN in knobs:
            pad = f"coopbench::VectorStripes<E, {source.length}, B, {knobs[RUN]}>::pad(mine, tid, valid[0], nothing());"
        body = f"""
            E mine[{source.length}];
            coopbench::copy(items, mine);
            {pad if valid else ""}
            E total = Collective(temp.cub).Reduce(mine, Op{{}}{", nothing()" if is_elastic else ""});
            {_FOLD_OVER_CLUSTER if blocks > 1 else self._broadcast if self._needs_broadcast(knobs) else ""}
            result = T(total);
        """
        parameters = source, *calls.counts(valid=valid)
        functions = self.op.functions
        return CppCall(
            parameters, aliases, body, self.dtype, "WithTotal", functions=functions, blocks_per_cluster=blocks
        )

    def _needs_broadcast(self, knobs: Knobs) -> bool:
        return self.broadcast and knobs[ALGORITHM.name] != BUTTERFLY

    def _collective(self, knobs: Knobs) -> str:
        if knobs[ALGORITHM.name] == BUTTERFLY:
            return "coopbench::BlockButterfly<E, X, Y, Z>"
        return f"cub::BlockReduce<E, X, {ALGORITHM.cpp(knobs)}, Y, Z>"

    def simulate(self, knobs: Knobs, items: Array, valid: Array | None = None) -> Array:
        return self._totals(_real_items(knobs, items, valid), len(items))

    def _totals(self, items: Array, threads: int) -> Array:
        """In the simulator, each thread's result."""
        totals = np.zeros(threads, self.dtype.numpy)
        if items.size:
            receivers = threads if self.broadcast else 1
            totals[:receivers] = self.op.accumulate(items, self.dtype)[-1]
        elif self.op.identity:
            totals[:] = self.op.python_identity(self.dtype)
        return totals


def _real_items(knobs: Knobs, items: Array, valid: Array | None) -> Array:
    """In the simulator, those before position `valid`."""
    positions = simulation.positions_in_runs(items.shape, knobs.get(RUN, items.shape[1]))
    return items[positions < simulation.count(valid, items.size)]


@dataclass(frozen=True)
class ClusterReduce(Reduce):
    """The blocks' totals are folded in the order of their ranks."""

    name = "block.reduce"
    knobs = (ALGORITHM, CLUSTER)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return super().scratch_bytes(knobs) + self.blocks_per_cluster(knobs) * self.op.most_bytes

    def simulate_cluster(self, knobs: Knobs, blocks: Sequence[Mapping[str, Array]]) -> list[Array]:
        tiles = [_real_items(knobs, each["items"], each.get("valid")) for each in blocks]
        return [self._totals(np.concatenate(tiles), thread_count(knobs))] * len(blocks)


def reduce(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    commutative: bool = False,
    broadcast: bool = True,
    blocks_per_cluster: BlocksPerCluster = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Fold a tile, or one value from each thread, with ``op``: ``total = reduce(items, valid=n)``.

    Every thread gets the result. With ``broadcast=False`` only thread 0 does, which saves a barrier.
    ``commutative=True`` declares that a function's operands may be swapped, which opens faster algorithms.

    With ``blocks_per_cluster``, a count or ``"auto"``, the blocks of a cluster fold their tiles together, and each
    gets the result. ``valid`` still counts a block's own items.
    """
    item_type = parse_dtype(dtype)
    kind = Reduce if blocks_per_cluster is None else ClusterReduce
    primitive = kind(item_type, parse_operator(op, item_type, commutative), parse_flag("broadcast", broadcast))
    knobs = {"algorithm": algorithm, **given_cluster(blocks_per_cluster)}
    return wrap(primitive, threads_per_block, items_per_thread, options, **knobs)


sum = summing(reduce)
