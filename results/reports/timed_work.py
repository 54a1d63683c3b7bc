"""Says what a trial's time is for."""

from coopbench.results.wording import describe_work

from .document import Cell
from .labels import Row

_VOCABULARY = 50_257
_BLOCK_TOPK_K = {"topk": 50, "large_topk": 2048}
_WIDTH_WHERE_SIZE_IS_K = {"ops.long_topk": _VOCABULARY, "ops.few_rows_topk": 262_144, "ops.chunked_topk": 1 << 24}


def timed_on(row: Row) -> Cell:
    """The count of items, with their shape and the like as its subtext. An estimate's is empty."""
    if not row["items"]:
        return Cell("")
    items, _, details = _work(row).partition(": ")
    latency = "for latency, with its data in the cache" if row["latency"] else ""
    cache = latency or ("with a warm cache" if row.get("cache") == "warm" else "")
    return Cell(items, subtext=", ".join(filter(None, [details, cache])))


def _work(row: Row) -> str:
    if row["call"]:
        return describe_work(row["items"], remark=row["call"])
    # A block workload's size is its tile. The study of a free tile has winners for several, so its record cannot say.
    tile = row["size"] if row["code"] is None else None
    return row["work"] or _work_of_old_record(row) or describe_work(row["items"], tile, noun="tile")


def _work_of_old_record(row: Row) -> str | None:
    """What a built-in workload was timed on, before records had a `work` field. None if their fields say it all.

    This describes stored data, so it is frozen: it must not follow later changes to those workloads, or gain new ones.
    """
    workload = row["workload"]
    size = row["size"]
    items = row["items"]
    if row["code"] is None and workload in _BLOCK_TOPK_K:
        return describe_work(items, _VOCABULARY, f"k = {_BLOCK_TOPK_K[workload]:,}")
    if row["code"] != "ops" or not size or workload == "ops.select":
        return None
    if workload == "ops.bincount":
        return describe_work(items, remark="256 bins")
    if workload == "ops.runs":
        # The record counts the offsets, of which there is one more.
        return describe_work(items - 1)
    # A benchmark's size is always the width of its rows, and a study's is not.
    is_study = row["entrant"] is None
    if is_study and workload in _WIDTH_WHERE_SIZE_IS_K:
        return describe_work(items, _WIDTH_WHERE_SIZE_IS_K[workload], f"k = {size:,}")
    if is_study and workload == "ops.long_softmax":
        size -= 1
    width = max(min(size, items), 1)
    if workload.endswith("topk"):
        return describe_work(items, width, f"k = {min(32, width)}")
    if workload == "ops.kth":
        return describe_work(items, width, f"k = {width // 2:,}")
    return describe_work(items, width)
