"""What a time of the count is for, and which of CUB's algorithms does the same."""

from coopbench.ops.core.work import Work, describe_rows

WORK = Work(describe=lambda x, counts: describe_rows(x, f"{len(counts):,} bins"), cub_tuning="histogram")
