"""Finds the workload that a command's argument names: a built-in one, or `file.py:name`."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from coopbench.autotuning import Autotuned
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.recording.user_code import run_script
from coopbench.tuning.workload import Workload
from coopbench.workloads import CUB_WORKLOADS, TUNABLE, WORKLOADS

HELP = f"{', '.join(WORKLOADS)}, ops.NAME, or file.py:name for a kernel of your own"
DEFAULT_HELP = ", ".join(CUB_WORKLOADS)


def list_studies(
    names: Sequence[str] | None, dtypes: Sequence[str] | None, sizes: Sequence[int] | None, *, whole_calls: bool = False
) -> list[tuple[Workload, ItemType, int | None]]:
    """Each workload, dtype and size that a command was asked for. `whole_calls` is for `cb.ops` at any width."""
    items = dict.fromkeys(map(parse_dtype, dtypes or ()))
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
    if whole_calls and kernel.whole_call:
        return dict.fromkeys(asked if kernel.takes(dtype) else ())
    return kernel.used_sizes(dtype, asked)


def find_workloads(name: str) -> list[Workload]:
    """`ops.*` names all the operations' kernels."""
    if not name.startswith("ops.") or ".py" in name:
        return [WORKLOADS.get(name) or _from_file(name)]
    from coopbench.ops.registry import workloads

    kernels = workloads()
    if not (found := fnmatch.filter(kernels, name)):
        raise ValueError(f"{name!r} is not an operation's kernel. Use ops.*, or one of {', '.join(kernels)}.")
    return [kernels[each] for each in found]


def _from_file(name: str) -> Workload:
    file, _, attribute = name.rpartition(":") if ":" in name else (name, "", "")
    if not file.endswith(".py"):
        raise ValueError(f"{name!r} is not a workload. Use {HELP}.")
    found = {key: value for key, value in _run(Path(file).absolute()).items() if isinstance(value, Autotuned)}
    if attribute not in found:
        choices = " or ".join(f"{file}:{key}" for key in found) or "@cb.autotune on a function at its top level"
        raise ValueError(f"{file} has no autotuned kernel named {attribute!r}. Use {choices}.")
    return found[attribute]._workload


def _run(path: Path) -> Mapping[str, Any]:
    scope, error = run_script(path)
    if isinstance(error, SyntaxError) and error.filename == str(path):
        raise ValueError(f"{path}, line {error.lineno}: {error.msg}")
    if error:
        raise error
    return scope
