"""Turns a Python function that launches `cb.jit` kernels into a plan, by running it on stand-ins for its arguments."""

import contextvars
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.items.dtypes import BOOL, kernel_item
from coopbench.primitives.machine.targets import Target

from .arguments import as_argument, make_tuple, map_leaves
from .calls import Call
from .clearing import zeroed_temporary
from .launch_config import MAX_GRID, parse_grid
from .plan import Argument, Constant, Grid, Members, Plan, Scalar
from .scalars import PYTHON_INTEGERS, constant, decode
from .symbols import Size, Symbol
from .traced_values import TracedArray, TracedNumber
from .user_kernel import CheckedNumbers, UserKernel
from .views import View

MAX_LAUNCHES = 1024


class _Tracing(NamedTuple):
    """The call of the function that is running, and its plan so far."""

    call: Call
    plan: Plan


_tracing = contextvars.ContextVar[_Tracing | None]("tracing", default=None)
current_tracing = _tracing.get


class LaunchSequence(NamedTuple):
    """A user's function of several launches. It runs only when a call needs a plan that is new."""

    function: Callable[..., Any]

    def checked_numbers(self, layouts: Sequence[Any], is_tunable: bool) -> CheckedNumbers:
        """The function may compute with Python's integers, and branch on its bools."""
        return CheckedNumbers(tuple(slot for slot, each in enumerate(layouts) if each in PYTHON_INTEGERS), False)

    def _plan(self, call: Call, target: Target | None) -> Plan:
        plan = Plan(target, call.word_count)
        token = _tracing.set(_Tracing(call, plan))
        try:
            result = self.function(*(_stand_in(as_argument(each)) for each in call.arguments.values()))
        finally:
            _tracing.reset(token)
        if result is not None:
            name = self.function.__name__
            raise TypeError(f"{name} returned a value, which a call cannot give back. Pass outputs as arrays.")
        return plan


def trace_launch(
    kernel: UserKernel, name: str, arguments: Mapping[str, Any], grid: Any, block: Dim | None, shared_bytes: int
) -> None:
    """Add a launch to the plan of the function that is being traced."""
    tracing = current_tracing()
    assert tracing
    if len(tracing.plan.launches) == MAX_LAUNCHES:
        raise ValueError(f"a call may make {MAX_LAUNCHES:,} launches, and {name} is one more. Split the call.")
    values = {
        keyword: map_leaves(lambda each: untraced_value(each, name), value) for keyword, value in arguments.items()
    }
    if counts := traced_grid(grid, name):
        is_tunable = tracing.call.is_tunable
        call = Call(kernel, values, grid=counts, block=block, shared_bytes=shared_bytes, is_tunable=is_tunable)
        kernel.add_launch(tracing.plan, call)


def temporary(shape: Any, dtype: Any, *, zeros: bool = False) -> Any:
    """An array on the GPU that lasts for one call of an autotuned function of several launches.

    Args:
        shape: A length, or a tuple of them.
        dtype: Any that a kernel takes.
        zeros: Whether it starts as zeros, which takes one more launch. Otherwise it holds anything at first.
    """
    if (tracing := current_tracing()) is None:
        raise RuntimeError("cb.temporary is for the function of several launches that an autotuned function returns.")
    given = shape if isinstance(shape, tuple | list) else (shape,)
    lengths = tuple(each if isinstance(each, Symbol) else operator.index(each) for each in given)
    if any(length < 0 for length in lengths):
        raise ValueError(f"{shape} is not the shape of an array. Use lengths of 0 or more.")
    item = kernel_item(dtype)
    plan = tracing.plan
    return TracedArray(zeroed_temporary(plan, item, lengths) if zeros else plan.temporary(item, lengths))


def _stand_in(argument: Argument) -> Any:
    if isinstance(argument, View):
        return TracedArray(argument)
    if isinstance(argument, Members):
        return make_tuple(argument.kind, map(_stand_in, argument.arguments))
    if isinstance(argument, Scalar) and argument.value is not None:
        return bool(argument.value) if argument.kind.item == BOOL else argument.value
    if isinstance(argument, Scalar):
        return TracedNumber(argument) if argument.kind.item else None
    return decode(*argument) if isinstance(argument, Constant) else argument


def untraced_value(value: Any, name: str) -> Any:
    if isinstance(value, TracedArray):
        return value.view
    if isinstance(value, TracedNumber):
        return value.scalar
    if isinstance(value, Symbol) or constant(value):
        return value
    raise TypeError(
        f"{name} was given a {type(value).__name__} that is not one of the call's arguments. "
        "Pass it to the autotuned function, or make it with cb.temporary."
    )


def traced_grid(given: Any, name: str) -> Grid | None:
    """None if it has no blocks. Its counts stay open, so that one plan serves grids of any size."""
    counts = list(given) if isinstance(given, tuple | list) else [given]
    if len(counts) <= len(MAX_GRID) and all(isinstance(count, int | Symbol) for count in counts):
        is_valid: Size = bool(counts)
        for count, most in zip(counts, MAX_GRID, strict=False):
            is_valid &= (count > 0) & (count <= most)
        if is_valid:
            x, y, z, *_ = *counts, 1, 1
            return x, y, z
    grid = parse_grid(given, name)
    return None if 0 in grid else grid
