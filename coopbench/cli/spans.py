"""What `coopbench tune` does with `--over`, and with a `--size` that is a span."""

import functools
import inspect
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

from coopbench.calls.kernel_files import find_autotuned, split_kernel_name
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.recording.user_code import run_script
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.workload.axes import sample_points, sample_span
from coopbench.tuning.workload.span import MOST_KERNELS

from .sources import find_workloads, list_studies

if TYPE_CHECKING:
    from coopbench.calls.steps import Command
    from coopbench.tuning.study.fleet import Fleet

Axes = dict[str, range | list[Any]]

_SPAN = re.compile(r"([0-9_]{1,20})\.\.([0-9_]{1,20})(?::([0-9_]{1,20}))?")
_FORMS = "Write a span as 32..4096 or 32..4096:8, and values as 1,64"


def parse_axes(texts: Sequence[str]) -> Axes:
    """Each is as in `width=32..4096`."""
    axes: Axes = {}
    for text in texts:
        name, _, values = text.partition("=")
        if not name.isidentifier() or not values or name in axes:
            raise ValueError(f"--over {text!r} is not valid. Name each axis once, as in width=32..4096. {_FORMS}.")
        axes[name] = parse_values(values)
    return axes


def parse_values(text: str) -> range | list[Any]:
    """A span includes both of its ends."""
    if ".." not in text:
        return list(map(_value, text.split(",")))
    found = _SPAN.fullmatch(text)
    first, last, step = (_value(each or "1") for each in found.groups()) if found else (1, 0, 1)
    if not all(type(each) is int for each in (first, last, step)) or last < first or not step:
        raise ValueError(f"{text!r} is not a span. {_FORMS}.")
    return range(first, last + 1, step)


def _value(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return {"True": True, "False": False}.get(text, text)


def run_declared(name: str, axes: Axes, command: "Command") -> bool:
    """Tune what `file.py:name` names if it is a step, or what calls `cb.tune`. False for a workload or a kernel."""
    import pandas as pd

    from coopbench.calls.steps import tune

    if ".py" not in name:
        return False
    file, attribute = split_kernel_name(name)
    runs = command.runs
    with command.running():
        scope, error = run_script(Path(file).absolute())
        found = scope.get(attribute)
        # The search for a kernel words the file's errors.
        if error or not isinstance(found, FunctionType | functools.partial | pd.DataFrame):
            return False
        if isinstance(found, pd.DataFrame):
            return command.runs > runs
        if not axes and _takes_no_arguments(found):
            runs = command.runs
            found()
            if command.runs > runs:
                return True
        tune(found, axes or None)
    return True


def _takes_no_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


def check_axes_of_workloads(axes: Axes) -> None:
    if unknown := [name for name in axes if name not in ("size", "rows")]:
        raise ValueError(f"a workload has no axis {unknown[0]!r}. Use size and rows, or name a step as file.py:name.")
    if axes and "size" not in axes:
        raise ValueError("--over rows needs sizes too. Add some, as in --size 32..4096.")
    for name, values in axes.items():
        if not all(type(each) is int and each > 0 for each in (values[:1] if isinstance(values, range) else values)):
            raise ValueError(f"--{'size' if name == 'size' else 'over rows'} takes whole numbers from 1 up. {_FORMS}.")


def single_sizes(name: str, sizes: range | list[Any]) -> list[int]:
    """For a study at each. A block workload's size is its tile, so of a span it gets the powers of two."""
    if not isinstance(sizes, range):
        return sizes
    if find_workloads(name)[0].collective:
        return [size for power in range(sizes[-1].bit_length()) if (size := 1 << power) in sizes] or [sizes[0]]
    return sample_span(sizes)


def has_calls_of_any_size(name: str) -> bool:
    from coopbench.calls.sizes import source_of

    workloads = find_workloads(name)
    return any(source_of(each) for each in workloads) if workloads[0].code else not workloads[0].collective


def tune_over_sizes(
    names: Sequence[str],
    dtypes: Sequence[str],
    axes: Axes,
    fleet: "Fleet",
    settings: Settings,
    most_kernels: int | None,
) -> None:
    """A rule for each kernel that the calls of these workloads use."""
    from coopbench.calls.samples import Sampler, by_rule, span_jobs
    from coopbench.calls.sizes import USUAL_ROWS, members_of, source_of
    from coopbench.calls.tuning import run_spans
    from coopbench.tuning.workers.builders import default_jobs

    started = time.monotonic()
    over: Mapping[str, Any] = {"rows": USUAL_ROWS} | axes
    points = sample_points(over, settings.point_count(default_jobs()), settings.seed)
    sources: dict[tuple[Any, ItemType], None] = {}
    for name in names:
        for workload, dtype, _ in list_studies([name], dtypes, None, whole_calls=True):
            if source := source_of(workload) if workload.code else find_autotuned(name):
                sources[source, parse_dtype(dtype)] = None
    samples = Sampler(fleet.cards[0])
    members = [member for source, dtype in sources for member in members_of(source, dtype, points, samples)]
    if not members:
        raise ValueError("no call of those sizes uses a kernel that has knobs. Name other sizes.")
    spans = span_jobs(by_rule([member._replace(cost_ms=1) for member in members]), most_kernels or MOST_KERNELS)
    run_spans(spans, fleet, settings, started)
