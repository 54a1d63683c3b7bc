"""What the tuner needs to know about a kernel. `cb.autotune` documents each part."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from coopbench.primitives.build.identity import fingerprint
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.knobs import ITEMS, THREADS, tile_size
from coopbench.primitives.primitive import Primitive
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs, Policy

from .callbacks import Callback
from .space.configurations import MAX_VALUES

TILE = "tile_size"


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A kernel for each policy, with inputs to try it on and their right outputs.

    Attributes:
        pin: The values to try for some of the wrappers' knobs, or for the tile.
        knobs: The values of the kernel's own knobs, the default first.
        collective: Set for a block workload, whose winners become the wrappers' defaults. It takes a dtype.
        code: Stands for the kernel's fingerprint, where shipped tables are to outlast changes to it.
        guess: Gives knobs for a dtype and size that no table covers.
        rescale: Takes knobs, the size that they were tuned for and another, and gives knobs for that other.
    """

    name: str
    make: Callback
    inputs: Callback
    reference: Callback
    grid: Callback
    dtypes: Sequence[ItemType] = ()
    sizes: Sequence[int | None] = (None,)
    pin: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    knobs: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    constraints: Sequence[Callback] = ()
    rtol: float | None = None
    atol: float | None = None
    table: Path | None = None
    collective: Callable[..., Primitive] | None = None
    code: str | None = None
    guess: Callable[[ItemType, Any], Knobs] | None = None
    rescale: Callable[[Knobs, int, int], Knobs] | None = None

    def problem(self, dtype: ItemType, size: int | None) -> Problem:
        if self.collective:
            return self.collective(dtype).problem()._replace(size=size)
        return Problem(self.name, dtype.name, dtype.size, size=size, code=self.code or fingerprint(self.make.function))

    def kernel(self, dtype: ItemType, size: int | None, policy: Policy) -> Any:
        return make_kernel(self.make, dtype, size, policy)


def make_kernel(make: Callback, dtype: ItemType, size: int | None, policy: Policy) -> Any:
    kernel = make(names_for(dtype, size, policy.knobs), policy)
    if not hasattr(kernel, "__getitem__") or not callable(kernel):
        raise ValueError(f"{make.role} returned {kernel!r}. It must return a @cuda.jit kernel.")
    return kernel


def names_for(dtype: ItemType, size: int | None, knobs: Knobs) -> dict[str, Any]:
    """What any of the user's functions may ask for."""
    tile = {TILE: tile_size(knobs)} if THREADS.name in knobs and ITEMS.name in knobs else {}
    return {"dtype": dtype.numpy, "size": size, **tile, **knobs}


def parse_values(keyword: str, given: Mapping[str, Any] | None) -> dict[str, tuple[Any, ...]]:
    """Each name's values, from one value or several."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{keyword} must be a dict from names to values; got {given!r}.")
    parsed = {}
    for name, values in (given or {}).items():
        several = isinstance(values, Iterable) and not isinstance(values, str)
        listed = [value for value, _ in zip(values if several else [values], range(MAX_VALUES + 1), strict=False)]
        listed = [value.item() if isinstance(value, np.generic) else value for value in listed]
        kinds = {type(value) for value in listed}
        if kinds == {int, float}:
            kinds, listed = {float}, list(map(float, listed))
        where = f"{keyword}[{name!r}]"
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"{where} is not a name that a function's argument could have.")
        if not 0 < len(listed) <= MAX_VALUES:
            raise ValueError(f"{where} must have from 1 to {MAX_VALUES:,} values.")
        if len(kinds) > 1 or not kinds < {bool, int, float, str} or not all(map(_is_finite, listed)):
            raise ValueError(f"{where} has {listed[:4]}. Use values of one type: bool, int, finite float or str.")
        parsed[name] = tuple(dict.fromkeys(listed))
    return parsed


def _is_finite(value: Any) -> bool:
    return isinstance(value, str) or (math.isfinite(value) and abs(value) < 2**63)


def parse_tolerance(keyword: str, value: float | None) -> float | None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise ValueError(f"{keyword}={value!r} is not a tolerance. Use a number such as 1e-3, or 0 for equality.")
    return value
