"""What the built-in workloads were timed on, before records had a `work` field to say so.

This describes stored data, so it is frozen: it must not follow later changes to those workloads, or gain new ones.
"""

from coopbench.results.wording import describe_work

from .labels import Row

_VOCABULARY = 50_257
_BLOCK_TOPK_K = {"topk": 50, "large_topk": 2048}
_WIDTH_WHERE_SIZE_IS_K = {"ops.long_topk": _VOCABULARY, "ops.few_rows_topk": 262_144, "ops.chunked_topk": 1 << 24}


def work_of_old_record(row: Row) -> str | None:
    """None if the record's own fields say all that is known."""
    workload, size, items = row["workload"], row["size"], row["items"]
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
