"""What a program asks of its knobs: how long its tiles are, and who can run it."""

import functools
from dataclasses import dataclass

from coopbench.primitives.block.sort import ALGORITHM as SORT_ALGORITHM
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, minimum
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.results.arguments import power_of_two
from coopbench.results.policy import Knobs

from . import knobs
from .graph import nodes
from .graph.alignment import run_items
from .graph.columns import is_column, takes_columns
from .graph.families import Family, find_families
from .graph.log_sum_exp import maximum_within
from .graph.program import Program
from .graph.ranges import Ranges
from .graph.skew import are_in_step, find_anchor, widest_run

#: The most items that a sort, or a thread's own code, can be given.
LONGEST_HELD = 16384
#: The same, for a tile whose length only the data shows. The kernel checks that.
LONGEST_UNKNOWN = 4096
#: A logical warp finds its best items one after another, so it gets no top-k of more, nor of a longer tile.
_MOST_WARP_K, _LONGEST_WARP_TOPK = 64, 2048
_SIGNIFICANT_BITS = 4
_LONGEST = 1 << 40


def rounded_size(count: Size) -> int:
    """Rounded up by at most an eighth, so that sizes near each other share a plan and a winner."""
    count = maximum(count, 1)
    unit = 1 << max(int((count - 1).bit_length()) - _SIGNIFICANT_BITS, 0)
    return int(ceil_div(count, unit)) * unit


def largest_array(program: Program) -> Size:
    sizes = [each.size for each in program.arguments.values() if isinstance(each, View)]
    return functools.reduce(maximum, [1, *sizes])


def held_length(family: Family, ranges: Ranges) -> Size:
    """The items to make room for, in a family that has a step which takes a tile whole."""
    longest = family.longest(ranges)
    if longest <= LONGEST_HELD:
        return longest
    if family.depends_on_data:
        return LONGEST_UNKNOWN
    step = family.having(nodes.Sort, nodes.PerThread, nodes.TopK)
    remedy = "Use cb.ops.sort, or tile.topk for the first few. " if isinstance(step, nodes.Sort) else ""
    raise ValueError(
        f"a tile of {longest:,} items is too long for this step, which holds it on the chip, and takes at most "
        f"{LONGEST_HELD:,}. {remedy}For parts, slice the array in a loop over a range; tile.chunks will not "
        f"split it.\n  {step and step.place}"
    )


def team_of(program: Program, chosen: Knobs, *, for_any_width: bool = False) -> knobs.Team:
    survey = Survey.of(program)
    # A program that has a whole block of 32 threads or fewer may still need a block's wrappers, and not a warp's.
    # A block's radix sort is also the faster.
    wants_block = not survey.allows_warps or chosen.get(SORT_ALGORITHM.name) == "radix"
    needs_block = chosen[knobs.PROGRAM_THREADS.name] == chosen[knobs.THREADS.name] and wants_block
    return knobs.Team.of(
        chosen, needs_block=needs_block, takes_columns=survey.takes_columns, for_any_width=for_any_width
    )


@dataclass(frozen=True)
class Survey:
    """A program in round numbers.

    Attributes:
        size: The items of its longest tile, or of all the chunks of a loop. It is the mean where data decides.
        programs: Their count, rounded up to a power of two.
        held: The items of the longest tile that must be held whole, or 0.
        held_by_warp: The items of the longest tile of a top-k, if a logical warp may run that, which holds it whole.
        vector_items: The most items of the longest tile that an access can move, as its lines are aligned.
        skewed_items: The same, if its runs are skewed. It is no more if they cannot be.
        is_partly_skewed: Whether a skew would leave some of its lines, such as a weight, to be moved item by item.
        item_bytes: The size of the narrowest items that are loaded into that tile.
        narrowest_bytes: The same, with those that are stored from it.
        loaded_bytes: What the loads of that tile read for each of its places.
        is_reduced: Whether a reduction takes that tile.
        is_reread: Whether that tile is needed again after a reduction of it, so that passes would read it twice.
        is_chunked: Whether that tile is a chunk of `tile.chunks`.
        is_ordered: Whether a step needs each thread's items of that tile to be consecutive.
        is_any_ordered: Whether that is so for any tile.
        takes_columns: Whether programs that share a block run side by side, as graph/columns.py explains.
    """

    size: int
    programs: int
    held: int
    held_by_warp: int
    vector_items: int
    skewed_items: int
    is_partly_skewed: bool
    item_bytes: int
    narrowest_bytes: int
    loaded_bytes: int
    is_reduced: bool
    is_reread: bool
    is_chunked: bool
    is_ordered: bool
    is_any_ordered: bool
    has_topk: bool
    allows_warps: bool
    allows_clusters: bool
    takes_columns: bool

    @property
    def usual_vector(self) -> int:
        """The items to move at once, as far as the longest tile's alignment allows."""
        return min(self.vector_items, self._wanted_vector)

    @property
    def skewed_vector(self) -> int:
        """The items to move at once, if the longest tile may be skewed."""
        return min(self.skewed_items, self._wanted_vector)

    @property
    def _wanted_vector(self) -> int:
        """The items that fill one load of the longest tile, but at least four."""
        return max(VECTOR_BYTES // self.item_bytes, 4)

    @property
    def is_best_held(self) -> bool:
        """Whether the longest tile would be read twice if it were worked on in passes."""
        return self.is_reread and not self.is_chunked

    def may_share_block(self, threads: int) -> bool:
        """Whether a block can have several programs of so many threads, if it can have several at all."""
        return threads.bit_count() == 1 if self.takes_columns else threads in knobs.LANES

    @classmethod
    @functools.lru_cache(maxsize=16)
    def of(cls, program: Program) -> "Survey":
        """A tile that is too long for one of its steps is refused here."""
        # The longest chunk shows what there is to do.
        ranges = Ranges({program.chunk: _LONGEST})
        families = list(dict.fromkeys(find_families(program).values()))

        def size_of(family: Family) -> int:
            longest = minimum(family.longest(ranges), _LONGEST)
            share = ceil_div(largest_array(program), program.program_count)
            return rounded_size(minimum(longest, share) if family.depends_on_data else longest)

        main = max(families, key=lambda family: (size_of(family), len(family.steps)), default=Family())
        whole = [family for family in families if family.having(nodes.Sort, nodes.PerThread)]
        statements = list(program.statements())
        loads = [step for step in main.steps if isinstance(step, nodes.Load)]
        has_ordered_scatter = any(isinstance(each, nodes.Scatter) and each.mode == "last" for each in statements)
        is_any_ordered = any(family.is_ordered for family in families)
        allows_warps = all(_suits_warp(family, ranges) for family in families)
        in_warps = [family for family in families if allows_warps and family.having(nodes.TopK)]
        has_columns = takes_columns(program, main, ranges)
        rows = [line for line in main.lines if not (has_columns and is_column(line, ranges))]
        vector_items, anchor = run_items(rows, ranges), find_anchor(main, program, ranges)
        return cls(
            size=size_of(main) if families else 1,
            programs=power_of_two(program.program_count),
            held=max((rounded_size(held_length(family, ranges)) for family in whole), default=0),
            held_by_warp=max((rounded_size(family.longest(ranges)) for family in in_warps), default=0),
            vector_items=vector_items,
            skewed_items=max(vector_items, widest_run(anchor) if anchor else 1),
            is_partly_skewed=bool(anchor and not all(are_in_step(line, anchor, ranges) for line in main.lines)),
            item_bytes=min((load.dtype.itemsize for load in loads), default=4),
            narrowest_bytes=min((line.memory.dtype.itemsize for line in main.lines if line.memory.view), default=4),
            loaded_bytes=sum(load.dtype.itemsize for load in loads),
            is_reduced=bool(main.having(nodes.Reduce, nodes.ReduceRows)),
            is_reread=_is_reread(main),
            is_chunked=program.chunk in nodes.sources(*main.lengths),
            is_ordered=main.is_ordered,
            is_any_ordered=is_any_ordered,
            has_topk=bool(main.having(nodes.TopK)),
            allows_warps=allows_warps,
            allows_clusters=not is_any_ordered and not has_ordered_scatter,
            takes_columns=has_columns,
        )


def _is_reread(family: Family) -> bool:
    reductions = [step for step in family.steps if isinstance(step, nodes.Reduce | nodes.ReduceRows)]
    takers = [step for step in family.steps if not isinstance(step, nodes.Load) and not maximum_within(step)]
    has_rows = any(isinstance(each, nodes.ReduceRows) for each in reductions) and len(takers) > 1
    return has_rows or any(each is not step and each in nodes.sources(step) for step in takers for each in reductions)


def _suits_warp(family: Family, ranges: Ranges) -> bool:
    if family.having(nodes.PerThread):
        return False
    ks = [ranges.of(step.count).high for step in family.steps if isinstance(step, nodes.TopK)]
    return not ks or (bool(family.longest(ranges) <= _LONGEST_WARP_TOPK) and all(k <= _MOST_WARP_K for k in ks))
