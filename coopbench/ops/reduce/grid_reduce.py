"""How one block folds its own total and those of the blocks before it, within a launch.

The totals travel in stamped words, as a look-back scan's do, and the two take turns with the same memory. A word is
whole or plainly missing, so the writer needs no fence, which would cost up to a tenth of a reduction's time.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.primitives import block
from coopbench.primitives.block import stamps
from coopbench.primitives.items.dtypes import UINT64, ItemType, parse_dtype
from coopbench.primitives.thread.relaxed import relaxed_store
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.results.policy import Policy

_MOST_TOTALS_PER_THREAD = 16


def grid_reduce(policy: Policy, op: str, work: ItemType) -> tuple[Any, Any]:
    """Two device functions over `state[word, part]`. The operator is a named one, since they take any order.

    One thread calls `publish(state, stamp, part, total)`. A block calls `gather(state, stamp)`, which waits for every
    part, and gives the first thread their fold.
    """
    group = RowGroup(policy)
    item = work.numpy
    words = stamps.state_words(work.size)
    #: The type of the piece of a total that one word holds.
    piece = parse_dtype(f"uint{8 * work.size // words}").numpy.type
    identity = item.type(parse_operator(op, work).python_identity(work))
    identity_pieces = tuple(map(np.uint64, np.array([identity]).view(piece)))
    # The totals are read in chunks, so as to need no more registers than a tile does.
    count = min(max(group.items // 2, 1), _MOST_TOTALS_PER_THREAD)
    chunk = group.threads * count
    # Each thread has one more slot, in which the first carries the fold of the earlier chunks.
    slots = count + 1
    load = block.load(UINT64, None, count, "striped", cache_modifier="volatile", policy=policy)
    write_word = relaxed_store(UINT64, policy)
    combine = block.reduce(work, None, slots, "warp_reductions", op=op, broadcast=False, policy=policy)
    partial_tag = cuda.jit(device=True)(stamps.partial_tag)
    value_bits = np.uint64(stamps.VALUE_BITS)

    @cuda.jit(device=True)
    def tag_of(stamp: int) -> Any:
        return np.uint64(partial_tag(stamp)) << value_bits

    @cuda.jit(device=True)
    def publish(state: Any, stamp: int, part: int, total: Any) -> None:
        cell = cuda.local.array(1, item)
        cell[0] = total
        for word in range(words):
            write_word(state[word], part, tag_of(stamp) | np.uint64(cell.view(piece)[word]))

    @cuda.jit(device=True)
    def gather(state: Any, stamp: int) -> Any:
        loaded = cuda.local.array(count, np.uint64)
        totals = cuda.local.array(slots, item)
        pieces = totals.view(piece)
        tag = tag_of(stamp)
        folded = identity
        for start in range(0, state.shape[1], chunk):
            is_waiting = True
            while is_waiting:
                mismatches = np.uint64(0)
                for word in range(words):
                    load(state[word, start:], loaded, tag | identity_pieces[word])
                    for i in range(count):
                        mismatches |= loaded[i] ^ tag
                        pieces[i * words + word] = piece(loaded[i])
                is_waiting = cuda.syncthreads_or(np.int32(mismatches >> value_bits != 0)) != 0
            totals[count] = folded if cuda.threadIdx.x == 0 else identity
            folded = combine(totals)
        return folded

    return publish, gather
