"""Finds the workload that a command's argument names: a built-in one, or `file.py:name`."""

import fnmatch
from collections.abc import Iterable, Sequence

from coopbench.calls.kernel_files import HELP as HELP
from coopbench.calls.kernel_files import find_autotuned
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.tuning.workload.workload import Workload
from coopbench.workloads.kernels import CUB_WORKLOADS, PAIR_SORTS, TUNABLE, WORKLOADS, pair_workload

DEFAULT_HELP = ", ".join(CUB_WORKLOADS)


def list_studies(
    names: Sequence[str] | None,
    dtypes: Sequence[str] | None,
    sizes: Sequence[int] | None,
    *,
    value_dtypes: Sequence[str] | None = None,
    whole_calls: bool = False,
) -> list[tuple[Workload, ItemType, int | None]]:
    """Each workload, dtype and size that a command was asked for. `whole_calls` is for `cb.ops` at any width."""
    items = dict.fromkeys(map(parse_dtype, dtypes or ()))
    workloads: Iterable[Workload]
    if value_dtypes:
        values = dict.fromkeys(map(parse_dtype, value_dtypes))
        workloads = [pair_workload(name, value) for name in dict.fromkeys(names or PAIR_SORTS) for value in values]
    else:
        workloads = {id(each): each for name in names or CUB_WORKLOADS for each in find_workloads(name)}.values()
    for workload in workloads:
        workload.check_has_inputs(has_dtypes=bool(items))
    studies = [
        (workload, item, size)
        for workload in workloads
        for item in items or workload.dtypes
        for size in sizes_for(workload, item, sizes or workload.sizes, whole_calls)
    ]
    if odd := [item for workload, item, _ in studies if workload.collective and item.name not in TUNABLE]:
        raise ValueError(
            f"the workloads cannot tune {odd[0]}. It uses the table of an integer of its width: tune that."
        )
    if not studies:
        raise ValueError("no call uses those kernels for these dtypes and sizes. Leave --dtype or --size out.")
    return studies


def sizes_for(
    workload: Workload, dtype: ItemType, asked: Iterable[int | None], whole_calls: bool = False
) -> Iterable[int | None]:
    if workload.code != "ops":
        return dict.fromkeys(asked)
    from coopbench.ops.registry import workloads

    kernel = workloads()[workload.name]
    if not dtype.is_real:
        raise ValueError(f"{workload.name} is measured on integers and floats; got {dtype}. Use one of its width.")
    if whole_calls and kernel.benchmarked:
        return dict.fromkeys(asked if kernel.takes(dtype) else ())
    return kernel.used_sizes(dtype, asked)


def find_workloads(name: str) -> list[Workload]:
    """`ops.*` names all the operations' kernels."""
    if not name.startswith("ops.") or ".py" in name:
        return [WORKLOADS.get(name) or find_autotuned(name)._workload]
    from coopbench.ops.registry import workloads

    kernels = workloads()
    if not (found := fnmatch.filter(kernels, name)):
        raise ValueError(f"{name!r} is not an operation's kernel. Use ops.*, or one of {', '.join(kernels)}.")
    return [kernels[each] for each in found]
