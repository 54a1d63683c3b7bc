"""Which of CUB's algorithms does the same."""

from coopbench.ops.core.work import Work

WORK = Work(cub_tuning="run_length_encode")
