"""Checks a launch that a compiler's own launcher makes, of a plain `@cuda.jit` kernel."""

import functools
from collections.abc import Sequence
from numbers import Integral
from types import FunctionType
from typing import Any

from . import analyse
from .evaluation import KnownLaunch, KnownTuple, Window

_KEPT_LAUNCHES = 256


class PlainLaunchCheck:
    def __init__(self, function: FunctionType, ir_package: str) -> None:
        self.analysis = analyse(function, ir_package)
        self._names = function.__code__.co_varnames
        self._check = functools.lru_cache(_KEPT_LAUNCHES)(self._check_known)

    def __call__(self, grid: Sequence[int], block: Sequence[int], arguments: Sequence[Any]) -> None:
        if self.analysis.may_refuse:
            self._check(tuple(grid), tuple(block), tuple(map(_described, arguments)))

    def _check_known(self, grid: tuple[int, ...], block: tuple[int, ...], arguments: Sequence[Any]) -> None:
        known = [_known(name, argument) for name, argument in zip(self._names, arguments, strict=False)]
        self.analysis.check(KnownLaunch(known, (*grid, 1, 1)[:3], (*block, 1, 1)[:3]))


def _described(argument: Any) -> Any:
    """All that the check reads of an argument, in a form that can key a cache. For an array, its shape."""
    if isinstance(argument, tuple):
        return KnownTuple(tuple(map(_described, argument)), getattr(argument, "_fields", ()))
    if isinstance(argument, Integral):
        return int(argument)
    # Numba's hints on copies, such as `cuda.In`, hold their array as `value`.
    shape = getattr(getattr(argument, "value", argument), "shape", None)
    return tuple(shape) if shape else None


def _known(name: str, described: Any) -> Any:
    if isinstance(described, KnownTuple):
        members = [_known(f"{name}[{index}]", member) for index, member in enumerate(described.values)]
        return KnownTuple(members, described.fields)
    return Window.of(name, described) if isinstance(described, tuple) else described
