"""What a launch of a user's kernel needs beside the kernel: checks of its arguments, and clean look-back states."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.analysis import evaluation
from coopbench.primitives.frontends.analysis.evaluation import KnownLaunch, Window

from .clearing import zeroed_temporary
from .plan import Argument, Grid, Members, Plan, Scalar, Word
from .scalars import decode
from .symbols import Symbol
from .views import View


def known_launch(arguments: Mapping[str, Argument], grid: Grid, block: Dim) -> KnownLaunch:
    known = [_known(name, argument) for name, argument in arguments.items()]
    return KnownLaunch(known, [_known("", count) for count in grid], block)


def _known(name: str, argument: Argument) -> Any:
    if isinstance(argument, View):
        return Window.of(name, argument.shape)
    if isinstance(argument, Members):
        members = [_known(f"{name}[{index}]", each) for index, each in enumerate(argument.arguments)]
        return evaluation.KnownTuple(members, getattr(argument.kind, "_fields", ()))
    if isinstance(argument, int | Symbol):
        return argument
    if isinstance(argument, Word):
        return argument.value
    item = argument.kind.item
    if item is None or item.kind not in "biu" or argument.kind.enum:
        return None
    return argument.value if isinstance(argument, Scalar) else int(decode(*argument))


def with_clean_states(plan: Plan, states: Container[int], arguments: Sequence[Argument]) -> tuple[Argument, ...]:
    """The arguments, with new zeros in place of those at these positions, which are the states of look-back scans."""
    return tuple(
        zeroed_temporary(plan, each.item, each.shape) if position in states and isinstance(each, View) else each
        for position, each in enumerate(arguments)
    )
