"""The launch of a selection."""

from collections.abc import Sequence

from coopbench.ops.algorithms.compaction import launch_tiles
from coopbench.ops.core.counted import plan_count
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.items.dtypes import UINT8, ItemType, parse_dtype
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import VECTOR_BYTES, View

from .kernels import select_tiles
from .masks import PACK
from .tuning import WORKLOAD

_WIDE_WORDS = tuple(map(parse_dtype, ("uint64", "uint32", "uint16")))


def plan_select(planner: Planner, call: Call, results: Sequence[View]) -> None:
    x = planner.input_vector(call["x"])
    flags = planner.input_vector(call["flags"])
    flags = flags.seen_as(flags.item.unsigned)
    out = planner.output_vector(results[0])
    word = _widest_word(x, out)
    policy = planner.policy(WORKLOAD, word, LONG, is_small=planner.is_small(x))

    is_packed = flags.item == UINT8 and bool(flags.is_contiguous & (flags.misalignment % VECTOR_BYTES == 0))
    packs = View.dense(PACK, (flags.size // PACK.size if is_packed else 0,), flags.slot, flags.offset)
    arrays = _as_words(x, word), flags, packs, _as_words(out, word), plan_count(planner, call)
    options = {"dtype": word, "words_per_item": x.item.size // word.size, "flag": flags.item, "is_packed": is_packed}
    launch_tiles(planner, select_tiles, policy, x.size, *arrays, **options)


def _widest_word(x: View, out: View) -> ItemType:
    """Items are only moved, so one kernel serves all the dtypes that are made of the same words."""
    for word in _WIDE_WORDS:
        if x.item.size % word.size == 0 and x.seen_as(word).is_aligned & out.seen_as(word).is_aligned:
            return word
    return UINT8


def _as_words(vector: View, word: ItemType) -> View:
    """Items of several words become the rows of a matrix."""
    if vector.item.size == word.size:
        return vector.seen_as(word)
    shape = *vector.shape, vector.item.size // word.size
    return vector._replace(item=word, shape=shape, strides=(*vector.strides, word.size))
