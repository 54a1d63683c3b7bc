"""How other libraries sort rows."""

from typing import Any

import numpy as np

from coopbench.ops.core.work import TritonStep, Work

WORK = Work(
    block_workloads=["sort", "radix_sort", "merge_sort"],
    cub=(["DeviceRadixSort"], ["DeviceSegmentedSort", "DeviceSegmentedRadixSort"]),
    torch="torch.sort always makes indices, so it runs in ops.argsort",
    # NumPy's functions hand a CuPy array to CuPy's.
    cupy=lambda x: [np.sort(x)],
    triton=TritonStep(None, padding="highest"),
)


def keys_and_indices(x: Any, order: Any) -> list[Any]:
    return [np.take_along_axis(x, order, -1), order]
