"""The operations' kernels, as `coopbench tune` names them."""

from collections.abc import Iterable

from coopbench.primitives.dtypes import ItemType
from coopbench.tuning.workload import Workload

from . import distributing, reducing, rows, scanning, selecting, softmaxing, sorting

WORKLOADS = {
    workload.name: workload
    for workload in (
        reducing.WORKLOAD,
        scanning.WORKLOAD,
        scanning.LONG_WORKLOAD,
        sorting.WORKLOAD,
        sorting.INDEXED_WORKLOAD,
        distributing.WORKLOAD,
        selecting.WORKLOAD,
        softmaxing.WORKLOAD,
    )
}


def takes(workload: Workload, dtype: ItemType) -> bool:
    return workload is not softmaxing.WORKLOAD or dtype.kind == "f"


def used_sizes(workload: Workload, dtype: ItemType, widths: Iterable[int | None]) -> list[int | None]:
    """The sizes under which calls look this kernel up for rows of these widths. It is not used for some."""
    most = softmaxing.widest(dtype) if workload is softmaxing.WORKLOAD else rows.longest(dtype.size)
    sizes = dict.fromkeys(rows.size_for(width, most) for width in widths if width)
    if not takes(workload, dtype):
        return []
    if workload is selecting.WORKLOAD:
        return [size for size in sizes if selecting.selects(dtype, size) and size != rows.LONG]
    return [
        size for size in sizes if (rows.LONG in workload.sizes if size == rows.LONG else workload.sizes[0] != rows.LONG)
    ]
