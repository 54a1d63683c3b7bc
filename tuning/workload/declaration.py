"""Checks the arguments of `cb.autotune`, and makes a `Workload` of them."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import ItemType, parse_dtype

from .callbacks import Callback
from .counts import check_count
from .workload import MAX_VALUES, Workload, plan_sequence

Function = Callable[..., Any]


def declare_workload(
    function: Function,
    *,
    inputs: Function | None = None,
    reference: Function | None = None,
    grid: Function | None = None,
    dtypes: Iterable[Any] | None = None,
    sizes: Iterable[int] | None = None,
    shared_bytes: Function | None = None,
    pin: Mapping[str, Any] | None = None,
    knobs: Mapping[str, Any] | None = None,
    constraints: Function | Iterable[Function] = (),
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    table: str | os.PathLike[str] | None = None,
) -> Workload:
    make = Callback(getattr(function, "__name__", "the kernel's function"), function, skip=1)
    if hasattr(function, "py_func") or not hasattr(function, "__code__"):
        raise TypeError("autotune goes on a plain function that takes a policy and returns a @cuda.jit kernel.")
    if grid is None and shared_bytes is not None:
        raise TypeError("shared_bytes= is for one launch, so it needs grid=. Several launches each name their own.")
    return Workload(
        name=function.__name__,
        make=make,
        inputs=None if inputs is None else Callback("inputs", inputs),
        reference=None if reference is None else Callback("reference", reference),
        grid=None if grid is None else Callback("grid", grid),
        program=functools.partial(plan_sequence, make) if grid is None else None,
        shared_bytes=None if shared_bytes is None else Callback("shared_bytes", shared_bytes),
        dtypes=() if dtypes is None else parse_dtypes(dtypes),
        sizes=(None,) if sizes is None else parse_sizes(sizes),
        pin=parse_values("pin", pin),
        knobs=parse_values("knobs", knobs),
        constraints=[
            Callback("a constraint", each) for each in ([constraints] if callable(constraints) else constraints)
        ],
        rtol=parse_tolerance("rtol", rtol),
        atol=parse_tolerance("atol", atol),
        table=None if table is None else table_beside(function, table),
    )


def parse_dtypes(dtypes: Any) -> tuple[ItemType, ...]:
    return tuple(dict.fromkeys(map(parse_dtype, _one_or_more("dtypes", dtypes))))


def parse_sizes(sizes: Any) -> tuple[int, ...]:
    sizes = _one_or_more("sizes", sizes)
    for size in sizes:
        # check_count lets None pass, for an argument that was left out.
        check_count("size", "None" if size is None else size, 1)
    return tuple(dict.fromkeys(map(int, sizes)))


def _one_or_more(keyword: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise ValueError(f"{keyword}={values!r} is not valid. Use a list of one or more.")
    return listed


def parse_values(keyword: str, given: Mapping[str, Any] | None) -> dict[str, tuple[Any, ...]]:
    """Each name's values, from one value or several."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{keyword} must be a dict from names to values; got {given!r}.")
    parsed = {}
    for name, values in (given or {}).items():
        where = f"{keyword}[{name!r}]"
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"{where} is not a name that a function's argument could have.")
        is_several = isinstance(values, Iterable) and not isinstance(values, str)
        listed = list(itertools.islice(values, MAX_VALUES + 1)) if is_several else [values]
        if not 0 < len(listed) <= MAX_VALUES:
            raise ValueError(f"{where} must have from 1 to {MAX_VALUES:,} values.")
        listed = [value.item() if isinstance(value, np.generic) else value for value in listed]
        if {type(value) for value in listed} == {int, float}:
            listed = list(map(float, listed))
        kinds = {type(value) for value in listed}
        if len(kinds) > 1 or not kinds < {bool, int, float, str} or not all(map(_is_finite, listed)):
            raise ValueError(f"{where} has {listed[:4]}. Use values of one type: bool, int, finite float or str.")
        parsed[name] = tuple(dict.fromkeys(listed))
    return parsed


def _is_finite(value: Any) -> bool:
    return isinstance(value, str) or (math.isfinite(value) and abs(value) < 2**63)


def parse_tolerance(keyword: str, given: Any) -> float | dict[str, float] | None:
    """The outputs' names are checked when a study has the kernel's arguments."""
    if isinstance(given, Mapping):
        return {name: _parse_margin(f"{keyword}[{name!r}]", value) for name, value in given.items()}
    return None if given is None else _parse_margin(keyword, given)


def _parse_margin(where: str, value: Any) -> float:
    if not (isinstance(value, int | float | np.integer | np.floating) and 0 <= value < math.inf):
        raise ValueError(
            f"{where}={value!r} is not a tolerance. Use a number such as 1e-3, 0 for equality, or a dict of those by "
            "the outputs' names."
        )
    return value if isinstance(value, int | float) else value.item()


def table_beside(function: Function, given: str | os.PathLike[str]) -> Path:
    table = Path(given).expanduser()
    if table.suffix != ".json":
        raise ValueError(f"table={str(table)!r} is not valid. Name a .json file.")
    # A notebook has no file, and its tables go in the working folder.
    return (Path(function.__globals__.get("__file__", "")).parent / table).absolute()
