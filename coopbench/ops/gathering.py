"""How one block folds its own total and those of the blocks before it, within a launch.

Each 32 bits of a total share a 64-bit word with the call's tag. So a word is whole or plainly missing, and the
writer needs no fence, which would cost up to a tenth of a reduction's time.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import block
from coopbench.primitives.block.look_back import state_words
from coopbench.primitives.dtypes import UINT64, ItemType, parse_dtype
from coopbench.primitives.operators import parse_operator
from coopbench.results.policy import Policy

from .rows import Group

_MOST_WORDS = 16


def gatherers(policy: Policy, op: str, work: ItemType) -> tuple[Any, Any]:
    """Two device functions over `state[word, part]`. The operator is a named one, since they take any order.

    One thread calls `publish(state, stamp, part, total)`. A block calls `gather(state, stamp)`, which waits for every
    part, and gives the first thread their fold.
    """
    group, words, item = Group(policy), state_words(work.size), work.numpy
    # The totals are read in chunks, so as to need no more registers than a tile does.
    count = min(max(group.items // 2, 1), _MOST_WORDS)
    chunk, room, piece = group.threads * count, count + 1, parse_dtype(f"uint{8 * work.size // words}").numpy.type
    identity = item.type(parse_operator(op, work).python_identity(work))
    padding = tuple(map(np.uint64, np.array([identity]).view(piece)))
    load = block.load(UINT64, None, count, "striped", cache_modifier="volatile", policy=policy)
    combine = block.reduce(work, None, room, "warp_reductions", op=op, broadcast=False, policy=policy)

    @cuda.jit(device=True)
    def tag_of(stamp: int) -> Any:
        """As a look-back scan's, since the two take turns with the same memory."""
        return np.uint64(stamp * 4 + 1) << np.uint64(32)

    @cuda.jit(device=True)
    def publish(state: Any, stamp: int, part: int, total: Any) -> None:
        cell = cuda.local.array(1, item)
        cell[0] = total
        for word in range(words):
            state[word, part] = tag_of(stamp) | np.uint64(cell.view(piece)[word])

    @cuda.jit(device=True)
    def gather(state: Any, stamp: int) -> Any:
        found, totals = cuda.local.array(count, np.uint64), cuda.local.array(room, item)
        pieces, tag, whole = totals.view(piece), tag_of(stamp), identity
        for start in range(0, state.shape[1], chunk):
            is_waiting = True
            while is_waiting:
                strays = np.uint64(0)
                for word in range(words):
                    load(state[word, start:], found, tag | padding[word])
                    for i in range(count):
                        strays |= found[i] ^ tag
                        pieces[i * words + word] = piece(found[i])
                is_waiting = cuda.syncthreads_or(np.int32(strays >> np.uint64(32) != 0)) != 0
            totals[count] = whole if cuda.threadIdx.x == 0 else identity
            whole = combine(totals)
        return whole

    return publish, gather
