"""How the row kernels divide their work, and what their workloads have in common.

A group is a block, or a logical warp of `lanes` threads, so that several short rows share a block. Each
group takes one row, or one part of a row that is longer than any tile.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from coopbench.autotuning import autotune
from coopbench.primitives import block, warp
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.primitives.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.results.policy import Policy
from coopbench.tuning.workload import Workload

from .plans import Kernel, Plan
from .views import View

DType = np.dtype[Any]

#: The size under which parts of long rows are tuned.
LONG = 1 << 26
#: The most bytes of a row that one group sorts, scans or reduces.
TILE_BYTES = 1 << 15
MOST_ITEMS = 8192
_ENOUGH_ITEMS, _MANY_ITEMS, _SECTOR_LANES = 16, 32, 8
LANES = (0, 32, 16, 8, 4, 2, 1)
DTYPES = ("float16", "float32", "int32", "int64")
WIDTHS = (32, 128, 512, 2048, 8192)
# Inputs repeat after about this many items, since a reference for all their rows would take most of a study's time.
_DISTINCT_ITEMS = 3_000_017


class Group:
    def __init__(self, policy: Policy) -> None:
        self._policy, self.lanes = policy, policy.knobs.get("lanes", 0)
        self.threads, self.items = policy.knobs[THREADS.name], policy.knobs[ITEMS.name]
        self.size = self.lanes or self.threads
        self.tile = self.size * self.items

    def wrapper(self, factory: str, dtype: Any, **options: Any) -> Any:
        scope: dict[str, Any] = {"threads_per_warp": self.lanes} if self.lanes else {}
        return getattr(warp if self.lanes else block, factory)(dtype, policy=self._policy, **scope, **options)

    def coalescing(self, plan: Plan, *matrices: View) -> "Group":
        """This group, but with transposes if its load or store was tuned on tiles that are neater than these."""
        if self._policy.source == "default" or plan.suits_vectors(self.tile, *matrices):
            return self
        is_large = self.tile * max(view.item.size for view in matrices) > TILE_BYTES * 5 // 4
        knobs = dict(self._policy.knobs)
        for name, transpose in _transposes(timesliced=is_large).items():
            if knobs.get(name) in ("direct", "vectorize"):
                knobs[name] = transpose
        return Group(replace(self._policy, knobs=knobs))

    def striping(self) -> "Group":
        """This group, but with enough lanes that a striped access covers a sector."""
        if not 0 < self.lanes < _SECTOR_LANES or self.items < 4 or self._policy.source == "default":
            return self
        wider = {"lanes": 2 * self.lanes, ITEMS.name: -(-self.items // 2)}
        return Group(replace(self._policy, knobs={**self._policy.knobs, **wider})).striping()

    def locator(self, step: int | None, ahead: int = 0) -> Any:
        """A device function from a row's width to this thread's row, part of that row, and rank in its group.

        With no `step`, a row is one part. With `ahead`, it is for that many blocks later.
        """
        size, per_block, is_split, length = self.size, self.threads // self.size, step is not None, step or 1

        @cuda.jit(device=True)
        def locate(width: int) -> tuple[int, int, int]:
            unit, rank = np.int64(cuda.blockIdx.x) + ahead, np.int64(cuda.threadIdx.x)
            if per_block > 1:
                unit, rank = unit * per_block + rank // size, rank % size
            if not is_split:
                return unit, np.int64(0), rank  # type: ignore[return-value]
            parts = (width + length - 1) // length
            # A 64-bit division would cost more than a small tile's work.
            row = np.int64(np.uint32(unit) // np.uint32(parts))
            return row, unit - row * parts, rank  # type: ignore[return-value]

        return locate

    def prefetcher(self, dtype: Any, step: int | None) -> Any:
        """A device function that asks for the part of a matrix that a block will load `ahead_kib` from now.

        That keeps the memory busy while blocks wait for each other, or where only one fits a multiprocessor.
        """
        ahead = -(-self._policy.knobs.get("ahead_kib", 0) * 1024 // (self.tile * parse_dtype(dtype).size))
        prefetch, locate, length = block.prefetch(dtype, policy=self._policy), self.locator(step, ahead), step or 0

        @cuda.jit(device=True)
        def fetch_ahead(x: Any) -> None:
            row, part, _ = locate(x.shape[1])
            if row < x.shape[0]:
                prefetch(x[row, part * length :])

        return fetch_ahead if ahead else None

    def blocks(self, rows: int, parts: int = 1) -> int:
        return int(-(-rows * parts * self.size // self.threads))

    def kernel(self, make: Callable[..., Any], **options: Any) -> Kernel:
        return Kernel(make, self.threads, {"policy": self._policy, **options})


def widened(item: ItemType) -> ItemType:
    """Half types accumulate in float32."""
    return parse_dtype("float32") if item.kind == "f" and item.size == 2 else item


def longest(item_bytes: int) -> int:
    """The widest row that one group takes: a power of two."""
    return min(MOST_ITEMS, 1 << (TILE_BYTES // item_bytes).bit_length() - 1)


def size_for(width: int, most: int) -> int:
    """Widths share a kernel, four sizes to an octave."""
    step = 1 << max((width - 1).bit_length() - 3, 0)
    return LONG if width > most else max(-(-width // step) * step, 1)


def fits(threads_per_block: int, items_per_thread: int, lanes: int, size: int, dtype: DType) -> bool:
    """The group holds a row with little to spare, and its threads have neither too little to do nor too much."""
    group, most = lanes or threads_per_block, longest(dtype.itemsize)
    if items_per_thread > max(min(256 // dtype.itemsize, 32 if lanes else 64), 2):
        return False
    if size == LONG:
        return not lanes and most <= group * items_per_thread <= 2 * most
    if (lanes and threads_per_block not in (64, 128, 256)) or group > max(size // 2, 1):
        return False
    return size <= group * items_per_thread and (items_per_thread - 1) * group < size * 1.25


def _transposes(*, timesliced: bool = False) -> dict[str, str]:
    blocks = dict.fromkeys(("load_algorithm", "store_algorithm"), "warp_transpose" + "_timesliced" * timesliced)
    return blocks | {f"warp_{name}": "transpose" for name in blocks}


def first_guess(size: int, items: int = 16, **knobs: Any) -> dict[str, Any]:
    """Knobs for a GPU that no table covers."""
    # A short row needs enough lanes for their accesses to coalesce.
    items = min(items, max(size // 32, 4))
    group = 1 << ((MOST_ITEMS if size == LONG else size) // items // 2).bit_length()
    shape = {"lanes": group * (group <= 32), THREADS.name: group if group > 32 else 128}
    return {**shape, ITEMS.name: items if size == LONG else -(-size // group), **_transposes(), **knobs}


def rescaled(knobs: Mapping[str, Any], tuned: int, size: int) -> dict[str, Any]:
    """Knobs for rows of another size. Each thread has fixed costs, so it should keep enough items."""
    threads, lanes, method = knobs[THREADS.name], knobs.get("lanes"), knobs.get("method")
    scaled, items = threads * size / tuned, knobs[ITEMS.name] * size / tuned
    if not lanes and (method == "radix" or items > _MANY_ITEMS) and scaled in THREADS.searched[1:]:
        threads, items = int(scaled), knobs[ITEMS.name]
    elif not lanes and size < tuned and items < _ENOUGH_ITEMS:
        threads = min(max(1 << (size // _ENOUGH_ITEMS).bit_length() >> 1, 64), threads)
        items = size / threads
    # An odd count keeps a merge's threads in different banks.
    count = math.ceil(items) | (method == "merge" and items > _ENOUGH_ITEMS - 1)
    return {**knobs, THREADS.name: threads, ITEMS.name: count, MIN_BLOCKS.name: 0}


def random_rows(rng: Any, dtype: DType, size: int, items: int, *, small: bool) -> Any:
    """With `small`, sums of these are exact."""
    count, width = max(items // size, 1), min(size, items)
    shape = min(count, _period(width)), width
    if small:
        distinct = rng.integers(-3, 4, shape, np.int8).astype(dtype)
    elif dtype.kind in "iu":
        distinct = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        distinct = rng.standard_normal(shape, np.float32).astype(dtype, copy=False)
    return _repeated(distinct, count)


def for_each_row(x: Any, reference: Callable[[Any], Mapping[str, Any]]) -> dict[str, Any]:
    """The outputs for `random_rows`, from those of its distinct rows."""
    return {name: _repeated(found, len(x)) for name, found in reference(x[: _period(x.shape[1])]).items()}


def _period(width: int) -> int:
    return _DISTINCT_ITEMS // width | 1


def _repeated(array: Any, count: int) -> Any:
    return array if len(array) == count else np.resize(array, (count, *array.shape[1:]))


def widened_array(x: Any) -> Any:
    """NumPy is slow on half types, and the kernels compute in float32."""
    return x.astype(widened(parse_dtype(x.dtype)).numpy, copy=False)


def blocks_for(x: Any, threads_per_block: int, tile_size: int, size: int, lanes: int = 0) -> int:
    parts = -(-x.shape[1] // tile_size) if size == LONG else 1
    return int(-(-len(x) * parts * (lanes or threads_per_block) // threads_per_block))


def workload(
    name: str,
    make: Callable[..., Any],
    guess: Callable[[Any, int], Mapping[str, Any]],
    sizes: Sequence[int] = WIDTHS,
    **declaration: Any,
) -> Workload:
    usual: dict[str, Any] = {"grid": blocks_for, "dtypes": DTYPES, "knobs": {"lanes": LANES}, "constraints": fits}
    tunable = autotune(sizes=sizes, **usual | declaration)(make)
    return replace(tunable._workload, name=f"ops.{name}", code="ops", guess=guess, rescale=rescaled)
