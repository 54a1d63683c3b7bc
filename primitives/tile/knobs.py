"""The knobs of a tile kernel, beside those of the wrappers that it is lowered onto."""

from dataclasses import replace
from typing import NamedTuple

from coopbench.primitives.block import transfer
from coopbench.primitives.block.reduce import ALGORITHM, BUTTERFLY
from coopbench.primitives.block.scan import Scan
from coopbench.primitives.block.sort import Sort
from coopbench.primitives.block.topk import DOUBLE_BUFFER, SELECT_BITS, SPARE
from coopbench.primitives.policy import cluster, knobs
from coopbench.primitives.policy.knobs import FLAG, MAX_THREADS, MIN_BLOCKS, Knob
from coopbench.primitives.policy.rules import WARP
from coopbench.results.policy import Knobs

LANES = 1, 2, 4, 8, 16, 32

THREADS = replace(
    knobs.THREADS,
    searched=(32, 64, 128, 192, 256, 320, 384, 448, 512, 640, 768, 896, 1024),
    doc="The block's size. It holds several programs if each has fewer threads.",
)
PROGRAM_THREADS = Knob(
    "threads_per_program",
    "threads_per_program",
    range(1, MAX_THREADS + 1),
    default=256,
    searched=(*LANES, *THREADS.searched[1:]),
    doc="The threads of a block that run one program: a power of two up to 32, or the whole block. Programs "
    "that take columns may have any power of two.",
)
CLUSTER = replace(cluster.CLUSTER, doc="The blocks that run one program together. It is 1 before sm_90.")
ITEMS = replace(
    knobs.ITEMS,
    searched=(1, 2, 4, 8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64),
    doc="The most items of a tile that a thread holds at once. A longer tile is worked on in passes.",
)
VECTOR = Knob(
    "vector_items",
    "vector_items",
    dict.fromkeys((1, 2, 4, 8, 16), ""),
    default=8,
    searched=(1, 2, 4, 8, 16),
    doc="The most consecutive items that a thread moves at once. Such runs are striped over a program's threads, "
    "unless a step depends on the tile's order.",
)
EARLY_LOADS = Knob(
    "early_loads",
    "early_loads",
    FLAG,
    default=False,
    searched=(False, True),
    doc="Arrays that the kernel never writes are loaded as early as can be, which saves latency and costs registers.",
)
#: The algorithms of loads and stores that are CUB's.
TRANSPOSES = "warp_transpose", "transpose"
#: One more, which only `cb.ops` asks for. The warps take turns with their shared memory.
TIMESLICED = "warp_transpose_timesliced"
#: Those with which a warp copies its items through shared memory as one aligned run. A store has only the first.
STAGED = "staged", "async", "bulk"
_TRANSFER_DOC = (
    "With `vectorize` each thread moves its own items. The transposes are for a tile whose order matters. With "
    "`staged` a warp copies its rows through shared memory in aligned vectors, whatever their width."
)
_LOADS, _STORES = ("vectorize", *TRANSPOSES, *STAGED), ("vectorize", *TRANSPOSES, STAGED[0])
LOAD_ALGORITHM = replace(
    transfer.LOAD_ALGORITHM,
    values=dict.fromkeys(_LOADS, ""),
    default="vectorize",
    searched=("vectorize", *TRANSPOSES, *STAGED[1:]),
    doc=f"{_TRANSFER_DOC} `async` does so with cp.async, from sm_80 on, and `bulk` with one bulk copy, from sm_90 on.",
)
STORE_ALGORITHM = replace(
    transfer.STORE_ALGORITHM,
    values=dict.fromkeys(_STORES, ""),
    default="vectorize",
    searched=_STORES,
    doc=_TRANSFER_DOC,
)
_MODIFIER_DOC = "The PTX cache operator, for the parts of arrays that differ from program to program."
LOAD_MODIFIER = replace(transfer.LOAD_MODIFIER, doc=_MODIFIER_DOC)
STORE_MODIFIER = replace(transfer.STORE_MODIFIER, doc=_MODIFIER_DOC)
REDUCE_ALGORITHM = replace(ALGORITHM, default=BUTTERFLY, searched=(BUTTERFLY, "warp_reductions", "raking"))

#: A knob that only a rule has. With it, a thread that has come to its tile's end branches past its spare slots.
SKIPS_SPARE = "skips_spare"
#: It does so in groups of whole runs, with at least this many slots.
SKIPPED_TOGETHER = 4

#: A knob that only `cb.ops` has. With it, the results of a top-k come in any order.
UNSORTED_TOPK = "unsorted_topk"

SHAPE_KNOBS = PROGRAM_THREADS, THREADS, CLUSTER, ITEMS, VECTOR
KNOBS = (
    *SHAPE_KNOBS,
    MIN_BLOCKS,
    EARLY_LOADS,
    LOAD_ALGORITHM,
    STORE_ALGORITHM,
    LOAD_MODIFIER,
    STORE_MODIFIER,
    REDUCE_ALGORITHM,
)
#: Those of the wrappers, which a kernel has if it has such a step.
WRAPPERS_KNOBS = *Scan.knobs, *Sort.knobs, SPARE, SELECT_BITS, DOUBLE_BUFFER


class Team(NamedTuple):
    """Those who run one program: a logical warp, one or more whole blocks, or threads that are spread over a block.

    Attributes:
        threads: In each of its blocks.
        is_elastic: Whether each warp has consecutive items, so that a short tile can do without the last warps.
        is_interleaved: Whether neighbouring threads belong to neighbouring programs, as suits columns.
    """

    threads: int
    block_threads: int
    blocks: int
    is_warp: bool
    is_elastic: bool
    is_interleaved: bool

    @classmethod
    def of(cls, chosen: Knobs, *, needs_block: bool, takes_columns: bool, for_any_width: bool) -> "Team":
        threads, block_threads, blocks = (chosen[each.name] for each in (PROGRAM_THREADS, THREADS, CLUSTER))
        is_interleaved = takes_columns and threads.bit_count() == 1 and threads < block_threads and blocks == 1
        is_warp = threads in LANES and blocks == 1 and not (needs_block or is_interleaved)
        if block_threads % threads if is_warp or is_interleaved else block_threads != threads:
            raise ValueError(
                f"threads_per_program={threads} does not go with threads_per_block={block_threads} in this kernel. "
                "Use the whole block, or a power of two up to 32 that divides it."
            )
        is_elastic = for_any_width and threads > WARP and threads % WARP == 0 and not is_interleaved
        return cls(threads, block_threads, blocks, is_warp, is_elastic, is_interleaved)

    @property
    def size(self) -> int:
        return self.threads * self.blocks

    @property
    def per_block(self) -> int:
        return self.block_threads // self.threads
