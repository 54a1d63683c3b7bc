"""What a launch of a user's kernel needs beside the kernel: checks of its arguments, and clean look-back states."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.analysis import evaluation
from coopbench.primitives.frontends.analysis.evaluation import KnownLaunch, Window

from .clearing import zeroed_temporary
from .plan import Argument, Constant, Grid, Members, Plan, Scalar, Word
from .scalars import decode
from .symbols import Size, Symbol
from .views import View

_INTEGERS = frozenset({int, bool, np.bool, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})


def is_integer(argument: Any) -> bool:
    return type(argument) in _INTEGERS


class CheckedNumbers(NamedTuple):
    """The positions of the arguments whose values a kernel's checks read, and whether they read the grid."""

    positions: tuple[int, ...]
    has_grid: bool

    def of(self, arguments: Sequence[Any], grid: Dim) -> tuple[int, ...]:
        """A check takes no notice of an argument that is no integer."""
        numbers: tuple[int, ...] = ()
        for position in self.positions:
            value = arguments[position]
            numbers += (int(value) if type(value) in _INTEGERS else 0,)
        return numbers + grid if self.has_grid else numbers


def known_launch(
    names: Sequence[str], arguments: Sequence[Argument], grid: Grid, block: Dim, words: Mapping[int, Size]
) -> KnownLaunch:
    """`words` has those of the call's own words whose values are known, by their slots."""
    known = [_known(name, argument, words) for name, argument in zip(names, arguments, strict=False)]
    return KnownLaunch(known, [_known("", count, words) for count in grid], block)


def _known(name: str, argument: Argument, words: Mapping[int, Size]) -> Any:
    if isinstance(argument, View):
        return Window.of(name, argument.shape)
    if isinstance(argument, Members):
        members = [_known(f"{name}[{index}]", each, words) for index, each in enumerate(argument.arguments)]
        return evaluation.KnownTuple(members, getattr(argument.kind, "_fields", ()))
    if isinstance(argument, int | Symbol):
        return argument
    if isinstance(argument, Word):
        return words.get(argument.slot)
    item = argument.kind.item
    if item is None or item.kind not in "biu" or argument.kind.enum:
        return None
    assert isinstance(argument, Scalar | Constant)
    return words.get(argument.slot) if isinstance(argument, Scalar) else int(decode(*argument))


def with_clean_states(plan: Plan, states: Container[int], arguments: Sequence[Argument]) -> tuple[Argument, ...]:
    """The arguments, with new zeros in place of those at these positions, which are the states of look-back scans."""
    return tuple(
        zeroed_temporary(plan, each.item, each.shape) if position in states and isinstance(each, View) else each
        for position, each in enumerate(arguments)
    )
