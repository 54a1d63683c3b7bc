"""How other libraries scan rows."""

from typing import Any

from coopbench.ops.core.work import TritonStep, Work


def _in_triton(tile: "Any") -> "Any":
    return tile.cumsum(1)


WORK = Work(
    block_workloads=["scan"],
    cub=(["DeviceScan"], ["DeviceScanByKey"]),
    torch=lambda x: [x.cumsum(-1, dtype=x.dtype)],
    cupy=lambda x, axis, wide: [x.cumsum(axis, wide).astype(x.dtype, copy=False)],
    triton=TritonStep(_in_triton),
)
