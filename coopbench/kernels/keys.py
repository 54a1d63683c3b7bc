"""What a call of an autotuned kernel looks up: a dtype, a size, and the size of the whole call."""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import lookup_target
from coopbench.primitives.runtime.arrays.library import is_array, view_of
from coopbench.primitives.runtime.borrowing import Borrowing
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.policies import ROOMIEST
from coopbench.results.entries import CallSize
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workload.call_arguments import describe_arguments
from coopbench.tuning.workload.workload import Workload


def first_array(arguments: Iterable[Any]) -> View | None:
    """The first argument that is the view of an array with an axis or more."""
    for argument in arguments:
        if type(argument) is View and argument.shape:
            return argument
    return None


def dtype_and_size(workload: Workload, key: Any, first: View | None) -> tuple[ItemType, int | None]:
    """`key` is what the user's function of that name gave, if there is one. By default both are the first array's."""
    if key is not None:
        return workload.parse_problem(*key)
    if first is None:
        raise _no_array_error(workload, "a key=")
    size = int(first.shape[-1]) if workload.has_sizes else None
    return workload.parse_problem(first.item if first.item.cpp else first.item.numpy, size)


def call_size(first: View | None, arguments: Sequence[Any] | None) -> CallSize | None:
    """Describing the `arguments` takes microseconds, so they may be None if no winner depends on them."""
    if first is None:
        return None
    return CallSize.of(first.shape, describe_arguments(arguments) if arguments else None)


def find_signature(runtime: Runtime, workload: Workload, example: Iterable[Any]) -> inspect.Signature:
    """The parameters are known only once the user's function has made a kernel, for which it needs a dtype and size.

    Unless the workload lists those, each array in `example` is tried for them. It has a call's arguments in any order.
    """
    target = lookup_target()
    arch = target.arch if target else ROOMIEST
    if workload.dtypes and (workload.sizes[0] or not workload.has_sizes):
        return SpaceBuilder(workload, workload.dtypes[0], workload.sizes[0], arch).branches[0].signature
    arrays = [view for view in _views(runtime, example) if view.shape]
    errors = []
    # The constraints may be on another size than an array's width, if the user's `key` gives one.
    for array, tried in itertools.product(arrays, (workload, replace(workload, constraints=()))):
        try:
            return SpaceBuilder(tried, *dtype_and_size(workload, None, array), arch).branches[0].signature
        except ValueError as error:
            errors.append(error)
    raise errors[0] if errors else _no_array_error(workload, "dtypes= and sizes=")


def _views(runtime: Runtime, arguments: Iterable[Any]) -> Iterator[View]:
    """Those of the arguments that are arrays. One that no kernel could take is passed over."""
    for argument in arguments:
        if isinstance(argument, View):
            yield argument
            continue
        try:
            loan = runtime.arguments.lend(argument)
        except (TypeError, ValueError):
            continue
        if loan.layout is None:
            # An array that comes through DLPack tells its layout only when it is exported.
            with Borrowing(runtime, [loan], None):
                pass
        if is_array(loan.layout):
            yield view_of(loan.layout)


def _no_array_error(workload: Workload, remedy: str) -> TypeError:
    return TypeError(f"{workload.name} was given no array to take a dtype from. Give autotune {remedy}.")
