"""Says what a time is for: the items, their shape, and k.

Unless it is of a real call, a record has only its workload, its size and a count of items, and the meaning of a size
depends on the workload. The facts about the built-in ones are here, since a report must not load Numba. A test checks
them against the real inputs.
"""

from typing import NamedTuple

from .document import Cell, counted
from .labels import Row

_VOCABULARY = 50_257
_LARGE_VOCABULARY = 262_144
_SHORT_ROWS_K = 32
_BLOCK_TOPK_K = {"topk": 50, "large_topk": 2048}
# The size of these operations' kernels is k, and they are tuned on rows of one width.
_WIDTH_WHERE_SIZE_IS_K = {
    "ops.long_topk": _VOCABULARY,
    "ops.few_rows_topk": _LARGE_VOCABULARY,
    "ops.chunked_topk": 1 << 24,
}


class TimedInput(NamedTuple):
    """`width` is None where the items are not known to form rows or tiles."""

    items: int
    width: int | None = None
    noun: str = "row"
    k: int | None = None
    remark: str | None = None


def timed_work(row: Row) -> TimedInput:
    """For a measured row of a frame of trials."""
    if row["code"] is None:
        return _of_block_workload(row["workload"], row["size"], row["items"])
    if row["code"] == "ops" and row["size"]:
        return _of_operation(row["workload"], row["size"], row["items"], is_benchmark=row["entrant"] is not None)
    return TimedInput(row["items"])


def _of_block_workload(workload: str, size: int | None, items: int) -> TimedInput:
    if workload in _BLOCK_TOPK_K:
        return TimedInput(items, _VOCABULARY, k=_BLOCK_TOPK_K[workload])
    return TimedInput(items, size, "tile")


def _of_operation(workload: str, size: int, items: int, *, is_benchmark: bool) -> TimedInput:
    """A benchmark's size is always the width of its rows. A study's may be k."""
    if workload in _WIDTH_WHERE_SIZE_IS_K and not is_benchmark:
        return TimedInput(items, _WIDTH_WHERE_SIZE_IS_K[workload], k=size)
    if workload == "ops.runs":
        # The record counts the offsets, of which there is one more.
        items -= 1
    if workload == "ops.long_softmax" and not is_benchmark:
        # An odd width makes the rows begin at every alignment.
        size -= 1
    width = max(min(size, items), 1)
    if workload.endswith("topk"):
        return TimedInput(items, width, k=min(_SHORT_ROWS_K, width))
    if workload == "ops.kth":
        return TimedInput(items, width, k=width // 2)
    if workload == "ops.bincount":
        return TimedInput(items, remark="256 bins")
    if workload in ("ops.select", "ops.runs"):
        return TimedInput(items)
    return TimedInput(items, width)


def timed_on(row: Row) -> Cell:
    """Such as "67,108,864 items: 32,768 rows of 2,048, k = 32". A study of a real call has its own description."""
    if not row["items"]:
        return Cell("")
    work = TimedInput(row["items"], remark=row["call"]) if row["call"] else timed_work(row)
    details = []
    # A width that does not divide the items is not what was timed, as with a last tile that is not full.
    if work.width and work.items % work.width == 0:
        details.append(f"{counted(work.items // work.width, work.noun)} of {work.width:,}")
    if work.k is not None:
        details.append(f"k = {work.k:,}")
    if work.remark:
        details.append(work.remark)
    if row["latency"]:
        details.append("for latency, with its data in the cache")
    return Cell(counted(work.items, "item"), subtext=", ".join(details))
