"""Stable compaction of a whole array in one pass. A look-back scan of the masks' counts gives each tile its place."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import INT32, INT64, ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, tile_size
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, wrap_as
from coopbench.results.policy import Knobs

from .load_mask import MASK, MASK_BITS
from .look_back import MACROS, LookBackScan, LookBackWrapper, SimulatedStates, state_parameters, with_states

_POSITION_BYTES = 2
_LARGEST_BATCH = 32


def list_bytes(tile: int) -> int:
    """The size of a `KeptList`."""
    return _POSITION_BYTES * (tile + tile // 64 * 2)


@dataclass(frozen=True)
class LookBackSelect(LookBackScan):
    """`dtype` is that of the counts."""

    item: ItemType = field(kw_only=True)
    batch: int = field(kw_only=True)

    name = "block.look_back_select"

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), role="other", ignores_zeros=False)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return super().scratch_bytes(knobs) + list_bytes(tile_size(knobs))

    def objection(self, knobs: Knobs) -> str | None:
        if (items := knobs[ITEMS.name]) > MASK_BITS:
            return f"look_back_select has a bit of a mask for each item; got {items} a thread. Use at most {MASK_BITS}."
        return super().objection(knobs)

    def call(  # type: ignore[override]
        self,
        knobs: Knobs,
        src: Argument,
        mask: Argument,
        dst: Argument,
        state: Argument,
        tile: Argument,
        *,
        stamp: Argument | None = None,
        indices: Argument | None = None,
        before: Argument | None = None,
    ) -> CppCall:
        parameters = [
            calls.span("src", src, self.item, writes=False),
            calls.scalar("mask", mask, MASK),
            calls.span("dst", dst, self.item, writes=True),
            *state_parameters(state, tile, stamp),
        ]
        room, note = "dst.size", ""
        if indices:
            parameters.append(calls.span("indices", indices, INT64, writes=True))
            room, note = "min(dst.size, indices.size)", "indices[place] = tile[0] * (B * N) + position;"
        if before:
            parameters.append(calls.items("before", before, INT64, 1, writes=True))
        word = parse_dtype(f"uint{8 * min(structs.word_bytes(self.item.numpy), 8)}")
        aliases = f"""{self.op.declarations(has_gaps=False)}
            constexpr int N = {knobs[ITEMS.name]};
            using Word = {word.cpp};
            using Collective = {self._collective(knobs)};
            {self._look_back_aliases(knobs, "E", "Op")}
            struct Shared {{
              Collective::TempStorage cub;
              LookBack::TempStorage look_back;
              E before, kept;
              coopbench::KeptList<N, B> list;
            }};
        """
        body = f"""
            const unsigned own = mask[0] & coopbench::valid_bits<N, B>(tid, src.size);
            auto look_back = [&](E kept) -> E {{
              E earlier = 0;
              if (tile[0] > 0) earlier = LookBack(states, temp.look_back, Op{{}}, int(tile[0]))(kept);
              else if (tid == 0) states.SetInclusive(0, kept);
              if (tid == 0) temp.before = earlier, temp.kept = kept;
              return earlier;
            }};
            E own_place;
            Collective(temp.cub).ExclusiveScan(E(__popc(own)), own_place, Op{{}}, look_back);
            sync();
            const long long first = temp.before;
            result = temp.kept;
            temp.list.add(own_place - first, tid, own);
            sync();
            const coopbench::Span<Word> from{{reinterpret_cast<Word*>(src.data), src.size, src.stride}};
            const coopbench::Span<Word> to{{reinterpret_cast<Word*>(dst.data), dst.size, dst.stride}};
            const auto note = [&](long long place, unsigned position) {{ {note} }};
            const int fitting = coopbench::clamp({room} - first, result);
            temp.list.copy<{self.batch}, {self.item.size // word.size}>(from, to, first, fitting, tid, note);
            {"before[0] = first;" if before else ""}
        """
        return CppCall(tuple(parameters), aliases, with_states(body, stamp), INT32, "Shared", MACROS)

    def simulate(  # type: ignore[override]
        self,
        knobs: Knobs,
        src: Array,
        mask: Array,
        dst: Array,
        state: Array,
        tile: Array,
        stamp: Array | None = None,
        indices: Array | None = None,
        before: Array | None = None,
    ) -> int:
        states = SimulatedStates(state, self.words_per_tile, tile, stamp)
        (first,) = map(int, states.before(self.dtype) or [0])
        positions = np.flatnonzero((mask >> np.arange(knobs[ITEMS.name]) & 1).ravel()[: len(src)])
        states.publish(np.array([first + len(positions)], self.dtype.numpy))
        room = len(dst) if indices is None else min(len(dst), len(indices))
        fitting = positions[: max(room - first, 0)]
        dst[first : first + len(fitting)] = src[fitting]
        if indices is not None:
            indices[first : first + len(fitting)] = tile[0, 0] * tile_size(knobs) + fitting
        if before is not None:
            before[:] = first
        return len(positions)


def look_back_select(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    count_dtype: Any = "int32",
    batch: int = 8,
    delay: str | None = None,
    delay_ns: int | None = None,
    l2_write_latency_ns: int | None = None,
    **options: Unpack[Options],
) -> LookBackWrapper:
    """Compact a whole array in one pass: ``kept = select(src[start:], mask, dst, state, cuda.blockIdx.x)``.

    Bit ``i`` of a thread's ``mask`` keeps its item ``i`` of the blocked tile at the start of ``src``. Only those items
    are read. They go to ``dst`` in order, after the earlier tiles', as far as it has room. The call returns how many
    this tile keeps. ``state``, the tile's number and ``stamp=`` are as for `look_back_scan`.

    ``indices=``, an int64 array like ``dst``, gets each kept item's place among all the tiles. ``before=``, a local
    array of one int64, gets how many the earlier tiles keep.

    Args:
        count_dtype: int64 if 2^31 items or more may be kept.
        batch: How many loads a thread starts before it waits for any.
    """
    count = parse_dtype(count_dtype)
    if count not in (INT32, INT64):
        raise ValueError(f"count_dtype={count.name!r} cannot count the items. Use int32 or int64.")
    if not isinstance(batch, Integral) or not 1 <= int(batch) <= _LARGEST_BATCH:
        raise ValueError(f"batch={batch!r} is not valid. Use a count from 1 to {_LARGEST_BATCH}.")
    primitive = LookBackSelect(count, parse_operator("+", count), True, item=parse_dtype(dtype), batch=int(batch))
    knobs = {"algorithm": algorithm, "delay": delay, "delay_ns": delay_ns, "l2_write_latency_ns": l2_write_latency_ns}
    return wrap_as(LookBackWrapper, primitive, threads_per_block, items_per_thread, options, **knobs)
