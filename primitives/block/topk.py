"""The best k items of an array, or of tile after tile. include/topk.cuh has the algorithm."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall, Parameter
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import INT32, ItemType, parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.cluster import CLUSTER, BlocksPerCluster, cluster_alias, given_cluster
from coopbench.primitives.policy.knobs import FLAG, ITEMS, Knob, parse_choice, parse_flag, thread_count
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap_as
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs

from .group import group_alias, group_bytes, shared_tile_bytes

MAX_K = 4096
#: A greater k has a table of its own, since it wants more threads and more room.
MAX_SMALL_K = 256
#: Indices have 32 bits, and the greatest is reserved.
MAX_LENGTH = 2**32 - 1
_INDEX_BYTES = 4
#: A thread has a bit of one word for each of its items.
_MAX_ITEMS = 64
#: The final sort holds the results in registers.
_MAX_RESULTS_PER_THREAD = 32
_STARTED = 0x70B1C0DE

SPARE = Knob(
    "spare_candidates",
    "spare_candidates",
    range(32769),
    default=1024,
    searched=(256, 512, 1024, 2048, 4096),
    doc="Room in shared memory beyond `k`. With more, the candidates are thinned out less often, and fewer blocks fit.",
)
SELECT_BITS = Knob(
    "select_bits",
    "radix_bits",
    range(1, 13),
    default=9,
    searched=(8, 9, 10, 11),
    doc="Key bits settled in each pass of the radix select. Every further bit doubles its histogram.",
    minor=True,
)
DOUBLE_BUFFER = Knob(
    "double_buffer",
    "double_buffer",
    FLAG,
    default=False,
    searched=(False, True),
    doc="An array's next tile is loaded into registers while one is worked on. Otherwise it is prefetched into the L2 "
    "cache, which leaves room for twice the items or the blocks.",
)


def parse_key(dtype: Any) -> ItemType:
    key = parse_dtype(dtype)
    if key.kind not in "biuf":
        raise ValueError(f"topk needs keys that are integers or floats; got {key}.")
    return key


def result_arrays(key: ItemType, keys: Argument, indices: Argument) -> tuple[Parameter, Parameter]:
    if not (indices.dtype and indices.dtype.is_integer and indices.dtype.size >= _INDEX_BYTES):
        raise CallError(f"indices must be an array of 32-bit or 64-bit integers; got {indices.description}.")
    return calls.span("keys", keys, key, writes=True), calls.span("indices", indices, indices.dtype, writes=True)


@dataclass(frozen=True)
class TopK(Primitive):
    k: int
    largest: bool = True
    is_sorted: bool = True
    striped: bool = False
    is_clustered: bool = False

    name = "block.topk"
    workload = "topk"

    @property
    def knobs(self) -> tuple[Knob, ...]:  # type: ignore[override]
        of_one_block = SPARE, SELECT_BITS, DOUBLE_BUFFER
        return (*of_one_block, CLUSTER) if self.is_clustered else of_one_block

    def problem(self) -> Problem:
        return super().problem()._replace(workload="topk" if self.k <= MAX_SMALL_K else "large_topk")

    def scratch_bytes(self, knobs: Knobs) -> int:
        threads = thread_count(knobs)
        candidates = round_up((self.k + knobs[SPARE.name]) * (self.dtype.size + _INDEX_BYTES), 16)
        word_count = round_up(self.k if self.is_sorted else 1, threads)
        words = shared_tile_bytes(word_count, max(self.dtype.size, 4) + _INDEX_BYTES)
        blocks = self.blocks_per_cluster(knobs)
        histogram = (4 << knobs[SELECT_BITS.name]) * min(blocks, 2)
        # The threshold, the counts and the chosen bin, and each block's threshold, count and bounds.
        progress = 80 + round_up(28 * blocks, 16)
        return int(progress + group_bytes(threads) + histogram + max(candidates, words))

    def objection(self, knobs: Knobs) -> str | None:
        threads = thread_count(knobs)
        if (items := knobs[ITEMS.name]) > _MAX_ITEMS:
            return f"topk takes at most {_MAX_ITEMS} items per thread; got {items}. Use more threads."
        if self.is_sorted and self.k > threads * _MAX_RESULTS_PER_THREAD:
            fewest = round_up(-(-self.k // _MAX_RESULTS_PER_THREAD), 32)
            return (
                f"topk sorts at most {_MAX_RESULTS_PER_THREAD} results per thread, and {threads} threads are too few "
                f"for k={self.k}. Use {fewest} or more, or sorted=False."
            )
        return None

    def call(self, knobs: Knobs, src: Argument, keys: Argument, indices: Argument) -> CppCall:
        source = calls.span("src", src, self.dtype, writes=False)
        body = f"""
            topk.limit_to(keys, indices);
            constexpr bool is_contiguous = {FLAG[source.kind == "span"]};
            using Tiles = coopbench::ArrayTiles<Collective, T, N, is_contiguous, {DOUBLE_BUFFER.cpp(knobs)}>;
            Tiles::add_all<Cluster>(topk, src);
            result = topk.finish(keys, indices);
        """
        return self._finishing(knobs, self._call(knobs, (source, *result_arrays(self.dtype, keys, indices)), body))

    def simulate(self, knobs: Knobs, src: Array, keys: Array, indices: Array) -> int:
        return self._write_best(src, np.arange(src.size), keys, indices)

    def simulate_cluster(self, knobs: Knobs, blocks: Sequence[Mapping[str, Array]]) -> list[Any]:
        return [self.simulate(knobs, **blocks[0])] * len(blocks)

    def _call(self, knobs: Knobs, parameters: tuple[Parameter, ...], body: str) -> CppCall:
        aliases = f"""
            using T = {self.dtype.cpp};
            constexpr int N = {knobs[ITEMS.name]};
            {group_alias(self.lanes)}
            {cluster_alias(self.blocks_per_cluster(knobs))}
            using Collective = coopbench::TopK<
                T, N, {self.k}, {SPARE.cpp(knobs)}, {SELECT_BITS.cpp(knobs)},
                {FLAG[self.largest]}, {FLAG[self.is_sorted]}, Group, Cluster>;
        """
        return CppCall(parameters, aliases, f"Collective topk(temp, tid);\n{body}")

    def _finishing(self, knobs: Knobs, call: CppCall) -> CppCall:
        """A call that writes the results gives their count, and only such a call involves the cluster."""
        return replace(call, result=INT32, blocks_per_cluster=self.blocks_per_cluster(knobs))

    def _write_best(self, items: Array, positions: Array, keys: Array, indices: Array) -> int:
        """In the simulator. `positions` are the indices of `items`."""
        by_index = np.argsort(positions, kind="stable")
        order = simulation.stable_order(items[by_index], is_float=self.dtype.kind == "f", descending=self.largest)
        best = by_index[order][: min(self.k, keys.size, indices.size)]
        if not self.is_sorted:
            # A kernel that counts on an order should fail here too.
            best = np.sort(best)
        keys[: best.size] = items[best]
        indices[: best.size] = positions[best]
        return int(best.size)


@dataclass(frozen=True)
class _Step(TopK):
    """One call of the form that takes tiles. What it has found so far stays in `state`."""

    def _call_with_state(self, knobs: Knobs, state: Argument, parameters: tuple[Parameter, ...], body: str) -> CppCall:
        return self._call(knobs, (calls.storage("state", state, self.storage_bytes(knobs)), *parameters), body)

    def _record(self, state: Array, *, must_be_started: bool = True) -> Any:
        """The simulator's layout of a state."""
        fields = [("mark", "u4"), ("count", "u4"), ("indices", "u4", (self.k,)), ("keys", self.dtype.numpy, (self.k,))]
        layout = np.dtype(fields)
        record = state[: layout.itemsize].view(layout)[0]
        if must_be_started and record["mark"] != _STARTED:
            raise ValueError("this state has not been started, or has been finished. Call topk.start(state) first.")
        return record


@dataclass(frozen=True)
class Start(_Step):
    name = "block.topk.start"

    def call(self, knobs: Knobs, state: Argument) -> CppCall:  # type: ignore[override]
        return self._call_with_state(knobs, state, (), "sync(); topk.suspend();")

    def simulate(self, knobs: Knobs, state: Array) -> None:  # type: ignore[override]
        record = self._record(state, must_be_started=False)
        record["mark"] = _STARTED
        record["count"] = 0


@dataclass(frozen=True)
class Add(_Step):
    name = "block.topk.add"

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), takes="striped" if self.striped else "blocked")

    def call(
        self, knobs: Knobs, state: Argument, items: Argument, start: Argument, valid: Argument | None = None
    ) -> CppCall:
        tile = calls.items("items", items, self.dtype, knobs[ITEMS.name], writes=False)
        body = f"""
            const int count = {"coopbench::clamp(valid[0], B * N)" if valid else "B * N"};
            if (start[0] < 0 || start[0] > Collective::MOST_ITEMS - count) __trap();
            topk.resume();
            topk.add<{"1" if self.striped else "N"}>(items, start[0], 0, count, topk.progress.count == 0);
            topk.suspend();
        """
        return self._call_with_state(knobs, state, (tile, *calls.counts(start=start, valid=valid)), body)

    def simulate(  # type: ignore[override]
        self, knobs: Knobs, state: Array, items: Array, start: Array, valid: Array | None = None
    ) -> None:
        record = self._record(state)
        first = int(start[0, 0])
        count = simulation.count(valid, items.size)
        if not 0 <= first <= MAX_LENGTH - count:
            raise ValueError(f"the tile starts at index {first:,}. Use indices from 0 to {MAX_LENGTH - 1:,}.")
        offsets = simulation.positions(items.shape, "striped" if self.striped else "blocked")
        is_valid = offsets < count
        keys = np.concatenate([record["keys"][: record["count"]], items[is_valid]])
        indices = np.concatenate([record["indices"][: record["count"]], first + offsets[is_valid]])
        record["count"] = self._write_best(keys, indices, record["keys"], record["indices"])


@dataclass(frozen=True)
class Finish(_Step):
    name = "block.topk.finish"

    def call(self, knobs: Knobs, state: Argument, keys: Argument, indices: Argument) -> CppCall:
        body = """
            topk.resume();
            topk.limit_to(keys, indices);
            result = topk.finish(keys, indices);
            topk.close();
        """
        return self._finishing(
            knobs, self._call_with_state(knobs, state, result_arrays(self.dtype, keys, indices), body)
        )

    def simulate(self, knobs: Knobs, state: Array, keys: Array, indices: Array) -> int:
        return int(self.simulate_cluster(knobs, [{"state": state, "keys": keys, "indices": indices}])[0])

    def simulate_cluster(self, knobs: Knobs, blocks: Sequence[Mapping[str, Array]]) -> list[Any]:
        records = [self._record(arguments["state"]) for arguments in blocks]
        for record in records:
            record["mark"] = 0
        items, positions = (
            np.concatenate([record[field][: record["count"]] for record in records]) for field in ("keys", "indices")
        )
        return [self._write_best(items, positions, blocks[0]["keys"], blocks[0]["indices"])] * len(blocks)


class TopKWrapper(Wrapper):
    """The wrapper of a top-k. It can also take its items a tile at a time, through `start`, `add` and `finish`."""

    _primitive: TopK
    _methods = ("start", "add", "finish")

    def _step(self, kind: type[_Step]) -> Wrapper:
        return Wrapper(kind(**vars(self._primitive)), self._policy, self._bounds_given)

    @functools.cached_property
    def start(self) -> Wrapper:
        """``topk.start(state)``, where ``state`` is a uint8 ``cuda.shared.array`` of ``topk.storage_bytes``."""
        return self._step(Start)

    @functools.cached_property
    def add(self) -> Wrapper:
        """``topk.add(state, items, start, valid=n)``. The tile's items have the indices from ``start`` on."""
        return self._step(Add)

    @functools.cached_property
    def finish(self) -> Wrapper:
        """``count = topk.finish(state, keys, indices)``. The state must then be started again."""
        return self._step(Finish)


def topk(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    k: int,
    largest: bool = True,
    sorted: bool = True,
    striped: bool = False,
    spare_candidates: int | None = None,
    radix_bits: int | None = None,
    double_buffer: bool | None = None,
    blocks_per_cluster: BlocksPerCluster = None,
    **options: Unpack[Options],
) -> TopKWrapper:
    """The ``k`` largest or smallest items of a 1-D array, and their indices: ``count = topk(src, keys, indices)``.

    The best comes first, as does the earlier of equals, and NaN counts as the largest. With ``sorted=False`` the same
    items come in an order that is unspecified, but the same in every run. ``keys`` and ``indices`` are 1-D arrays in
    global or shared memory. If either is shorter than ``k``, only that many are found.

    For items that the kernel computes, see the wrapper's ``start``, ``add`` and ``finish``. ``striped`` is the
    arrangement of the tiles that ``add`` takes.

    With ``blocks_per_cluster``, a count or ``"auto"``, the blocks of a cluster share the work. All pass the same
    ``src``, or each adds its own tiles. All get the count, and the first block writes the results.
    """
    key = parse_key(dtype)
    flags = parse_flag("largest", largest), parse_flag("sorted", sorted), parse_flag("striped", striped)
    primitive = TopK(key, parse_choice("k", k, range(1, MAX_K + 1)), *flags, blocks_per_cluster is not None)
    knobs = {"spare_candidates": spare_candidates, "radix_bits": radix_bits, "double_buffer": double_buffer}
    knobs |= given_cluster(blocks_per_cluster)
    return wrap_as(TopKWrapper, primitive, threads_per_block, items_per_thread, options, **knobs)
