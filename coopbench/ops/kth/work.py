"""What a time of the search is for."""

from coopbench.ops.core.work import Work, describe_rows

WORK = Work(describe=lambda x, k: describe_rows(x, f"k = {k:,}"))
