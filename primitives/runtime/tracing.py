"""Turns a Python function that launches `cb.jit` kernels into a plan, by running it on stand-ins for its arguments."""

import contextvars
import operator
from collections.abc import Callable, Sequence
from typing import Any

from coopbench.primitives.items.dtypes import kernel_item

from .clearing import zeroed_temporary
from .kernel_calls import MAX_GRID, KernelCaller, make_tuple, parse_block, parse_grid, parse_shared_bytes, tuple_class
from .plan import Argument, Constant, Grid, Members, Plan, Scalar
from .scalars import constant, decode
from .symbols import Size, Symbol
from .traced_values import TracedArray, TracedNumber
from .user_kernel import UserKernel
from .views import View

MAX_LAUNCHES = 1024


class Tracer:
    """Takes the launches and temporaries of the function that is being traced."""

    def __init__(self, plan: Plan, is_tunable: bool) -> None:
        self.plan = plan
        self._is_tunable = is_tunable

    def launcher(self, kernel: UserKernel, caller: KernelCaller, configuration: Any) -> Callable[..., None]:
        """What `kernel[configuration]` gives."""
        name = caller.name
        parts = configuration if type(configuration) is tuple else (configuration,)
        if not 1 <= len(parts) <= 4:
            raise ValueError(f"{name} is launched as {name}[grid, block, stream, shared_bytes]; got {configuration}.")
        given_grid, given_block, stream, given_bytes, *_ = *parts, None, None, None
        if stream is not None and stream != 0:
            raise ValueError(f"the launch of {name} names a stream, but all launches are on the call's. Leave it out.")
        grid = _traced_grid(given_grid, name)
        block = None if given_block is None else parse_block(_with_values(given_block), name)
        shared_bytes = 0 if given_bytes is None else parse_shared_bytes(_with_values(given_bytes), name)

        def launch(*args: Any, **kwargs: Any) -> None:
            if len(self.plan.launches) == MAX_LAUNCHES:
                raise ValueError(f"a call may make {MAX_LAUNCHES:,} launches, and {name} is one more. Split the call.")
            arguments = [_as_argument(each, name) for each in caller.in_order(args, kwargs)]
            if grid:
                kernel.add_launch(self.plan, grid, block, shared_bytes, arguments, is_tunable=self._is_tunable)

        return launch


_tracer = contextvars.ContextVar[Tracer | None]("tracer", default=None)
current_tracer = _tracer.get


def trace(plan: Plan, function: Callable[..., Any], arguments: Sequence[Argument], *, is_tunable: bool = False) -> None:
    """Add the function's launches and temporaries to the plan. `is_tunable` is as for a `UserKernel`."""
    token = _tracer.set(Tracer(plan, is_tunable))
    try:
        result = function(*map(_stand_in, arguments))
    finally:
        _tracer.reset(token)
    if result is not None:
        raise TypeError(f"{function.__name__} returned a value, which a call cannot give back. Pass outputs as arrays.")


def temporary(shape: Any, dtype: Any, *, zeros: bool = False) -> Any:
    """An array on the GPU that lasts for one call of an autotuned function of several launches.

    Args:
        shape: A length, or a tuple of them.
        dtype: Any that a kernel takes.
        zeros: Whether it starts as zeros, which takes one more launch. Otherwise it holds anything at first.
    """
    if (tracer := current_tracer()) is None:
        raise RuntimeError("cb.temporary is for the function of several launches that an autotuned function returns.")
    given = shape if isinstance(shape, tuple | list) else (shape,)
    lengths = tuple(each if isinstance(each, Symbol) else operator.index(each) for each in given)
    if any(length < 0 for length in lengths):
        raise ValueError(f"{shape} is not the shape of an array. Use lengths of 0 or more.")
    item = kernel_item(dtype)
    return TracedArray(zeroed_temporary(tracer.plan, item, lengths) if zeros else tracer.plan.temporary(item, lengths))


def _stand_in(argument: Argument) -> Any:
    if isinstance(argument, View):
        return TracedArray(argument)
    if isinstance(argument, Members):
        return make_tuple(argument.kind, map(_stand_in, argument.arguments))
    if isinstance(argument, Scalar):
        return TracedNumber(argument) if argument.kind.item else None
    return decode(*argument) if isinstance(argument, Constant) else argument


def _as_argument(value: Any, name: str) -> Argument:
    if isinstance(value, TracedArray):
        return value.view
    if isinstance(value, TracedNumber):
        return value.scalar
    if isinstance(value, Symbol):
        # A comparison's result must reach the kernel as a bool.
        return _as_argument(bool(value), name) if isinstance(value.value, bool) else value
    if isinstance(value, tuple):
        return Members(tuple_class(value), tuple(_as_argument(member, name) for member in value))
    if number := constant(value):
        return number
    raise TypeError(
        f"{name} was given a {type(value).__name__} that is not one of the call's arguments. "
        "Pass it to the autotuned function, or make it with cb.temporary."
    )


def _traced_grid(given: Any, name: str) -> Grid | None:
    """None if it has no blocks. Its counts stay open, so that one plan serves grids of any size."""
    counts = list(given) if isinstance(given, tuple | list) else [given]
    if len(counts) <= len(MAX_GRID) and all(isinstance(count, int | Symbol) for count in counts):
        is_valid: Size = bool(counts)
        for count, most in zip(counts, MAX_GRID, strict=False):
            is_valid &= (count > 0) & (count <= most)
        if is_valid:
            x, y, z, *_ = *counts, 1, 1
            return x, y, z
    grid = parse_grid(_with_values(given), name)
    return None if 0 in grid else grid


def _with_values(given: Any) -> Any:
    """With an int for each symbol, which ties the plan to those values."""
    if isinstance(given, tuple | list):
        return tuple(map(_with_values, given))
    return int(given) if isinstance(given, Symbol) else given
