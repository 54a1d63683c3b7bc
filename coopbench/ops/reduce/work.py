"""How other libraries sum rows."""

from typing import Any

from coopbench.ops.core.work import TritonStep, Work


def _in_triton(tile: "Any") -> "Any":
    return tile.sum(1, keep_dims=True)


WORK = Work(
    block_workloads=["reduce"],
    cub=(["DeviceReduce"], ["DeviceSegmentedReduce"]),
    torch=lambda x: [x.sum(-1, dtype=x.dtype)],
    cupy=lambda x, axis, wide: [x.sum(axis, wide).astype(x.dtype, copy=False)],
    triton=TritonStep(_in_triton),
)
