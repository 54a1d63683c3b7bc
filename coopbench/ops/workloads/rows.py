"""What the row kernels' workloads have in common: their spaces, first guesses, and knobs for other widths."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from coopbench.ops.algorithms.row_groups import group_tile
from coopbench.ops.core.row_sizes import LONG, size_for, widest_short_row
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.policy.lookup import Query
from coopbench.results.entries import Entry
from coopbench.results.policy import Knobs, Policy
from coopbench.results.wording import describe_work
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.declaration import declare_workload
from coopbench.tuning.workload.workload import Workload, names_for

from .samples import Array, DType, RowTask

LANES = (0, 32, 16, 8, 4, 2, 1)
DTYPES = ("float16", "float32", "int32", "int64")
WIDTHS = (32, 128, 512, 2048, 8192)
#: The knobs that won the long scan on an H100. They are the guess for any kernel whose blocks look back.
LOOK_BACK_GUESS = {"scan_algorithm": "warp_scans", "delay": "no_delay", "l2_write_latency_ns": 0}
#: Where the untuned knobs are good at every shape, others must gain this much. Most that gain less are ties at the
#: memory's speed, and some of those lose a fifth on a view.
LEAST_GAIN = 1.03
# A thread's fixed costs are small beside this many items, and it runs short of registers with more than that many.
_ENOUGH_ITEMS = 16
_MANY_ITEMS = 32


def size_within(width: int, widest: int, narrowest: int = 1) -> int | None:
    return size_for(width, widest) if narrowest <= width <= widest else None


def long_size(dtype: ItemType, width: int) -> int | None:
    return LONG if any_size(dtype, width) == LONG else None


def any_size(dtype: ItemType, width: int) -> int:
    return size_for(width, widest_short_row(dtype.size))


@dataclass(frozen=True, kw_only=True, eq=False)
class RowWorkload(Workload):
    """One of an operation's kernels.

    Attributes:
        benchmarked: What `coopbench bench` times, whichever kernels that takes. Without it, that is the kernel
            alone, and no peers.
        tuned_whole: The call all of whose launches the tuner checks and times. Without it, that is one launch of
            the kernel, which is only for a kernel that calls launch just as the workload makes it.
        stands_for: Other workloads that get the candidate's policy, since a small case's call looks those up instead.
        takes: Whether the operation takes a dtype.
        size_of: From a dtype and a row's width, or for some a `k`, to the size under which calls look the kernel up.
            It gives None if they use another kernel.
        is_like_study: Is set if the untuned knobs are good at every shape, where a winner may be far slower at
            other shapes than its study's. A winner then serves only its own size, and the calls that this accepts.
    """

    benchmarked: RowTask | None = None
    tuned_whole: RowTask | None = None
    stands_for: Sequence[str] = ()
    takes: Callable[[ItemType], bool] = lambda dtype: True
    size_of: Callable[[ItemType, int], int | None] = lambda dtype, width: size_within(
        width, widest_short_row(dtype.size)
    )
    is_like_study: Callable[[Query], bool] | None = None

    # There is one of each, and plans look their policies up by it.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def can_use(self, entry: Entry, query: Query) -> bool:
        was_tuned_on_calls = entry.region or entry.problem.rows
        if was_tuned_on_calls or not self.is_like_study:
            return True
        return query.size == entry.problem.size and self.is_like_study(query)

    def tile_of(self, knobs: Knobs) -> int:
        return group_tile(knobs)

    def sizes_to_judge_at(self, knobs: Knobs, size: int | None) -> Sequence[int | None]:
        """`fits` keeps a search from tiles that are mostly empty, but such a tile does hold its row."""
        holds_rows = any(each.function is fits for each in self.constraints) and "size" not in self.make.names
        return [size, group_tile(knobs)] if holds_rows and size and size < group_tile(knobs) else [size]

    def used_sizes(self, dtype: ItemType, asked: Iterable[int | None]) -> list[int | None]:
        sizes = (self.size_of(dtype, each) for each in asked if each and self.takes(dtype))
        return [size for size in dict.fromkeys(sizes) if size]


@dataclass(frozen=True, kw_only=True, eq=False)
class DeclaredWorkload(RowWorkload):
    """Only whole calls are built and timed, so `make` gives no kernel. It makes the wrappers that have its knobs."""

    def kernel(self, dtype: ItemType, size: int | None, policy: Policy) -> None:
        self.make(names_for(dtype, size, policy.knobs), policy)


def knobs_of(*factories: Callable[..., Any]) -> Callable[[Policy, DType], None]:
    """The `make` of a `DeclaredWorkload` that has the knobs of these wrappers."""

    def make_wrappers(policy: Policy, dtype: DType) -> None:
        for factory in factories:
            factory(dtype, policy=policy)

    return make_wrappers


def describe_rows(x: Array, remark: str | None = None) -> str:
    return describe_work(x.size, x.shape[1] if x.ndim == 2 else None, remark)


def row_workload(
    name: str,
    make: Callable[..., Any],
    task: RowTask | None = None,
    kind: type[RowWorkload] = RowWorkload,
    **settings: Any,
) -> RowWorkload:
    """`settings` are arguments of `cb.autotune`, and further fields of that `kind`. They must have a `guess`."""
    settings = _USUAL_SETTINGS | settings
    if task:
        of_task = {"inputs": task.inputs, "reference": task.reference, "benchmarked": task, "tuned_whole": task}
        settings = {**of_task, **settings}
    of_autotune = settings.keys() & inspect.signature(declare_workload).parameters
    declared = declare_workload(make, **{key: settings.pop(key) for key in of_autotune})
    # With a fixed `code`, the shipped winners outlast changes to the kernel.
    fields: dict[str, Any] = vars(declared) | settings | {"name": f"ops.{name}", "code": "ops"}
    fields["least_gain"] = LEAST_GAIN if settings.get("is_like_study") else 1
    fields["describe"] = Callback("describe", settings["describe"])
    fields["restrictions"] = [Callback("a restriction", each, skip=1) for each in settings["restrictions"]]
    return kind(**fields)


def fits(threads_per_block: int, items_per_thread: int, lanes: int, size: int, dtype: DType) -> bool:
    """The group holds a row with little to spare, and its threads have neither too little to do nor too much."""
    group_size = lanes or threads_per_block
    tile = group_size * items_per_thread
    most_items = min(256 // dtype.itemsize, 32 if lanes else 64)
    if items_per_thread > max(most_items, 2):
        return False
    if size == LONG:
        widest = widest_short_row(dtype.itemsize)
        return not lanes and widest <= tile <= 2 * widest
    if lanes and threads_per_block not in (64, 128, 256):
        return False
    return group_size <= max(size // 2, 1) and size <= tile and tile - group_size < size * 1.25


def rescaled(knobs: Knobs, tuned_size: int, size: int) -> dict[str, Any]:
    """Knobs for rows of another size. Each thread has fixed costs, so it should keep enough items."""
    threads = knobs[THREADS.name]
    method = knobs.get("method")
    is_whole_block = not knobs.get("lanes")
    scaled_threads = threads * size / tuned_size
    items = knobs[ITEMS.name] * size / tuned_size
    if is_whole_block and (method == "radix" or items > _MANY_ITEMS) and scaled_threads in THREADS.searched[1:]:
        threads = int(scaled_threads)
        items = knobs[ITEMS.name]
    elif is_whole_block and size < tuned_size and items < _ENOUGH_ITEMS:
        power_of_two = (1 << (size // _ENOUGH_ITEMS).bit_length()) // 2
        threads = min(max(power_of_two, 64), threads)
        items = size / threads
    count = math.ceil(items)
    if method == "merge" and items > _ENOUGH_ITEMS - 1:
        # An odd count keeps a merge's threads in different banks.
        count |= 1
    return {**knobs, THREADS.name: threads, ITEMS.name: count, MIN_BLOCKS.name: 0}


def _blocks_for(x: Array, threads_per_block: int, tile_size: int, size: int, lanes: int = 0) -> int:
    parts = math.ceil(x.shape[1] / tile_size) if size == LONG else 1
    return math.ceil(len(x) * parts * (lanes or threads_per_block) / threads_per_block)


_USUAL_SETTINGS: dict[str, Any] = {
    "dtypes": DTYPES,
    "sizes": WIDTHS,
    "knobs": {"lanes": LANES},
    "constraints": fits,
    "restrictions": (),
    "grid": _blocks_for,
    "rescale": rescaled,
    "describe": describe_rows,
}
