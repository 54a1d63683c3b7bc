"""The workloads of kernels in the tile language: their space, their untuned knobs, and their knobs for other widths.

They have a tile kernel's knobs, but that `lanes` stands for `threads_per_program`, as in the other operations.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from coopbench.ops.algorithms.tile_rows import capacity, read_example, team_size
from coopbench.ops.core.row_sizes import LONG, size_for, widened
from coopbench.ops.core.rows import widest_vector
from coopbench.primitives.block.scan import ALGORITHM as SCAN_ALGORITHM
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import Target, round_up
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS, Knob
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.policy.rules import BLOCK_OF_WARPS, LARGE_BLOCK, USUAL_BLOCK, WARP
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.primitives.tile import knobs as own
from coopbench.primitives.tile.knobs import VECTOR
from coopbench.primitives.tile.lowering.layouts import MOST_SLOTS
from coopbench.primitives.tile.rules import LONGEST_UNSPREAD, Rules
from coopbench.primitives.tile.survey import Survey
from coopbench.primitives.wrappers.policies import ROOMIEST
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.wrapper import Wrapper, wrap
from coopbench.results.arguments import power_of_two
from coopbench.results.entries import Entry
from coopbench.results.policy import Knobs, Policy

from .alignment import for_alignment, has_few_rows
from .rows import DeclaredWorkload, RowWorkload, knobs_of, row_workload
from .samples import DType, RowTask

#: Up to this width there are four sizes to an octave, and beyond it one.
WIDEST_FINE_SIZE = 1 << 16
_LEAST_COARSE_SIZE = 8
#: Wider rows are worked on in passes, with the same knobs.
WIDEST_SIZE = 1 << 20
#: Up to this many rows leave much of a GPU idle, and so get more threads each.
MOST_SPREAD_ROWS = 256
_MOST_CLUSTERED_ROWS, _USUAL_FEW_ROWS, _MANY_ROWS = 32, 128, 1 << 20
# A GPU starts about a block in a nanosecond, in which its memory moves this much.
_LEAST_BLOCK_BYTES = 4096
# With so many lanes, each access fills a line of the cache.
_LANES_OF_A_LINE = 8
_ITEMS_OF_PASSES = 4, 8, 16, 32, 64
_MOST_PASSES_OF_LANES = 4


def tile_size_of(x: View, widest_fine_size: int = WIDEST_FINE_SIZE) -> int:
    """The size under which rows look their knobs up. For a few it is coarse, so a growing width compiles little."""
    width = x.shape[-1]
    if has_few_rows(x) or width > widest_fine_size:
        return min(max(power_of_two(width), _LEAST_COARSE_SIZE), WIDEST_SIZE)
    return size_for(width, widest_fine_size)


@dataclass(frozen=True)
class _TileKnobs(Primitive):
    """Tells the tuner some of a tile kernel's knobs, as a wrapper does its own. No kernel calls it."""

    name = "tile kernel"

    @classmethod
    def wrapper(cls, dtype: DType, policy: Policy) -> Wrapper:
        return wrap(cls(parse_dtype(dtype), lanes=policy.knobs.get("lanes") or None), None, None, {"policy": policy})

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0


@dataclass(frozen=True)
class CacheModifiers(_TileKnobs):
    """These suit any values of the other knobs. They stand apart, so that a space need not check each pairing."""

    knobs: ClassVar[tuple[Knob, ...]] = own.LOAD_MODIFIER, own.STORE_MODIFIER


@dataclass(frozen=True)
class UnorderedTiles(_TileKnobs):
    knobs: ClassVar[tuple[Knob, ...]] = VECTOR, CLUSTER, own.REDUCE_ALGORITHM

    def is_duplicate(self, knobs: Knobs) -> bool:
        vector, widest = knobs[VECTOR.name], widest_vector(self.dtype.size)
        has_other_vector = vector not in (widest, widest // 2) or knobs[ITEMS.name] % vector != 0
        has_idle_knobs = self.lanes and any(knobs[each.name] != each.default for each in self.knobs_of_blocks)
        return bool(has_other_vector or has_idle_knobs)

    @property
    def knobs_of_blocks(self) -> Sequence[Knob]:
        return CLUSTER, own.REDUCE_ALGORITHM


@dataclass(frozen=True)
class ScannedTiles(UnorderedTiles):
    knobs: ClassVar[tuple[Knob, ...]] = VECTOR, own.LOAD_ALGORITHM, own.STORE_ALGORITHM, SCAN_ALGORITHM

    def scratch_bytes(self, knobs: Knobs) -> int:
        is_direct = knobs[own.LOAD_ALGORITHM.name] == knobs[own.STORE_ALGORITHM.name] == "vectorize"
        return 0 if is_direct else self.tile_size(knobs) * self.dtype.size

    @property
    def knobs_of_blocks(self) -> Sequence[Knob]:
        return (SCAN_ALGORITHM,)


def is_sensible(threads_per_block: int, items_per_thread: int, lanes: int, size: int, dtype: DType) -> bool:
    """Whether a block or its lanes hold a row with little to spare, or else take it in passes of a round length."""
    team, vector = lanes or threads_per_block, widest_vector(dtype.itemsize)
    tile = team * items_per_thread
    if items_per_thread % max(vector // 2, 1) or items_per_thread * max(dtype.itemsize, 4) > 4 * MOST_SLOTS:
        return False
    if threads_per_block.bit_count() > 1 if lanes else threads_per_block <= WARP:
        return False
    if tile >= size:
        return tile < 2 * max(size, vector) and (team.bit_count() == 1 or tile <= size * 1.25)
    is_round = team.bit_count() == 1 and items_per_thread in _ITEMS_OF_PASSES
    return is_round and not (lanes and size > _MOST_PASSES_OF_LANES * tile)


def uses_all_blocks(tile_size: int, size: int, blocks_per_cluster: int = 1) -> bool:
    return blocks_per_cluster == 1 or tile_size * blocks_per_cluster < 2 * size


def rescaled(knobs: Knobs, tuned_size: int, size: int) -> dict[str, Any]:
    """If the threads held their row, their items change to hold this one. Far from its size, the threads change too."""
    if capacity(knobs) < tuned_size:
        return dict(knobs)
    lanes, threads = knobs.get("lanes", 0), knobs[THREADS.name]
    team = max(round((lanes or threads) * 2 ** round(math.log2(size / tuned_size))), 1)
    if team <= WARP:
        lanes, threads = power_of_two(team), power_of_two(threads) if lanes else USUAL_BLOCK // 2
    else:
        lanes, threads = 0, min(round_up(team, WARP), LARGE_BLOCK if threads <= LARGE_BLOCK else threads)
    shape = {**knobs, "lanes": lanes, THREADS.name: threads, MIN_BLOCKS.name: 0}
    shape[CLUSTER.name] = 1 if lanes else knobs.get(CLUSTER.name, 1)
    items = round_up(math.ceil(size / team_size(shape)), knobs[VECTOR.name])
    return shape | {ITEMS.name: min(items, MOST_SLOTS)}


#: Takes the knobs of any untuned tile kernel, a dtype, a size, a count of rows and a target, and gives some changes.
Adjust = Callable[[Knobs, ItemType, int, int, Target | None], Knobs]


@functools.lru_cache(maxsize=4096)
def _untuned(
    write: Callable[[ItemType], Any],
    kind: type[UnorderedTiles],
    adjust: Adjust,
    item: ItemType,
    size: int,
    rows: int,
    target: Target | None,
) -> Knobs:
    knobs = _by_rule(write(widened(item)), kind, item, size, rows, target)
    return {**knobs, **adjust(knobs, item, size, rows, target)}


def _by_rule(
    function: Any, kind: type[UnorderedTiles], item: ItemType, size: int, rows: int, target: Target | None
) -> Knobs:
    """Those of any untuned tile kernel, on dense and aligned rows."""
    # More classes of counts would mean more kernels to compile.
    if rows <= _MOST_CLUSTERED_ROWS and size > LONGEST_UNSPREAD:
        rows = _MOST_CLUSTERED_ROWS
    else:
        rows = _USUAL_FEW_ROWS if rows <= MOST_SPREAD_ROWS else _MANY_ROWS
    width = round_up(size, min(widest_vector(item.size), power_of_two(size)))
    x = View(item, (rows, width), (VECTOR_BYTES * item.size, item.size))
    example = {"sizes": (rows,), "x": x, "out": x, "initial": None, "links": None}
    survey = Survey.of(read_example(function, example, (rows, 1, 1)))
    by_rule = Rules(survey, target).knobs()
    usual = {knob.name: knob.default for knob in (THREADS, ITEMS, MIN_BLOCKS, *kind.knobs, *CacheModifiers.knobs)}
    knobs = {name: by_rule.get(name, default) for name, default in usual.items()}

    threads = by_rule[own.PROGRAM_THREADS.name]
    knobs["lanes"] = threads if threads <= WARP else 0
    if knobs["lanes"] and target and rows == _MANY_ROWS:
        # A scan's lane stores its own consecutive items, so it should have few.
        most_lanes = WARP if survey.is_ordered else max(threads, _LANES_OF_A_LINE)
        knobs |= _for_narrow_rows(most_lanes, item, size, is_stored=survey.is_ordered or survey.is_reread)
    return knobs


def _for_narrow_rows(most_lanes: int, item: ItemType, size: int, *, is_stored: bool) -> Knobs:
    """A lane needs two vectors under way to keep the memory busy."""
    vector = widest_vector(item.size)
    vectors = math.ceil(size / vector)
    lanes = min(most_lanes, power_of_two(math.ceil(vectors / 2)))
    if is_stored and vectors == 2:
        # One lane's stores would each fill half of a sector.
        lanes = 2
    threads = min(max(power_of_two(lanes * _LEAST_BLOCK_BYTES // (size * item.size)), BLOCK_OF_WARPS), LARGE_BLOCK)
    return {"lanes": lanes, THREADS.name: threads, ITEMS.name: math.ceil(vectors / lanes) * vector}


@dataclass(frozen=True, kw_only=True, eq=False)
class TileRowWorkload(DeclaredWorkload):
    """At the size `LONG`, if it has that, a program takes a part of a row.

    Attributes:
        by_rule: Takes a dtype, a size, a count of rows and a target, and gives untuned knobs.
    """

    by_rule: Callable[[ItemType, int, int, Target | None], Knobs]

    def knobs_in(self, entry: Entry) -> Knobs:
        """A winner that names no vector length gets the widest for its items."""
        return {VECTOR.name: widest_vector(entry.problem.item_bytes), **entry.knobs}

    def can_use(self, entry: Entry, query: Query) -> bool:
        """A winner for many rows says little of a few, nor one for whole rows of parts."""
        tuned = entry.problem
        if LONG in (query.size, tuned.size):
            return query.size == tuned.size
        if tuned.rows and not entry.region:
            return _has_many_rows(query) == (tuned.rows > MOST_SPREAD_ROWS)
        return super().can_use(entry, query)

    def untuned_knobs(self, dtype: ItemType, query: Query, target: Target | None) -> Knobs | None:
        if query.size in (None, LONG):
            return None
        # Kernels are built ahead for cards with any count of multiprocessors, so only the architecture counts.
        return self.by_rule(dtype, query.size, _rows_of(query), target and Target(target.arch))

    def tile_of(self, knobs: Knobs) -> int:
        return capacity(knobs)

    def sizes_to_judge_at(self, knobs: Knobs, size: int | None) -> Sequence[int | None]:
        """A search leaves out tiles that are mostly empty, but such a tile does hold its row."""
        return [size, capacity(knobs)] if size and size < capacity(knobs) else [size]


def _has_many_rows(query: Query) -> bool:
    return _rows_of(query) > MOST_SPREAD_ROWS


def _rows_of(query: Query) -> int:
    """About how many rows of the query's size its call has. With no call, they are many."""
    if not (call := query.call):
        return _MANY_ROWS
    # A call may fold several axes. The least size also stands for narrower rows.
    size = call.width if query.size == _LEAST_COARSE_SIZE else power_of_two(query.size)
    return min(max(call.rows * call.width // size, 1), _MANY_ROWS)


def tile_workload(
    name: str,
    task: RowTask,
    write: Callable[[ItemType], Any],
    adjust: Adjust,
    kind: type[UnorderedTiles] = UnorderedTiles,
    long_guess: Knobs | None = None,
    **settings: Any,
) -> RowWorkload:
    """`settings` are as for `row_workload`.

    Args:
        write: Takes the type to compute in, and gives the kernel for whole rows, from which its untuned knobs follow.
        long_guess: The knobs for the parts of long rows, if it serves those too.
    """
    by_rule = functools.partial(_untuned, write, kind, adjust)
    usual = {
        "guess": lambda dtype, size: long_guess if size == LONG else by_rule(dtype, size, _MANY_ROWS, Target(ROOMIEST)),
        "constraints": [is_sensible, uses_all_blocks],
        "rescale": rescaled,
        "restrictions": [for_alignment],
        "is_like_study": _has_many_rows,
    }
    make = knobs_of(kind.wrapper, CacheModifiers.wrapper)
    return row_workload(name, make, task, TileRowWorkload, by_rule=by_rule, **(usual | settings))


@dataclass(frozen=True, kw_only=True, eq=False)
class _AnySizeWorkload(DeclaredWorkload):
    def untuned_knobs(self, dtype: ItemType, query: Query, target: Target | None) -> Knobs | None:
        return self.guess(dtype, LONG) if self.guess else None


def any_size_workload(name: str, make: Callable[..., Any], task: RowTask, usual: Knobs, **settings: Any) -> RowWorkload:
    """One policy serves every shape, once its restrictions have fitted it. `usual` are the untuned knobs."""
    one_size = {"sizes": [LONG], "size_of": lambda dtype, width: LONG, "guess": lambda dtype, size: dict(usual)}
    alone = {"benchmarked": None, "constraints": ()}
    return row_workload(name, make, task, _AnySizeWorkload, **(one_size | alone | settings))
