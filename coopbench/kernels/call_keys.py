"""The dtype and size that a call of an autotuned kernel looks up, unless the user's `key` gives them."""

import inspect
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from coopbench.primitives.machine.targets import lookup_target
from coopbench.primitives.runtime.arrays.library import item_of
from coopbench.primitives.wrappers.policies import ROOMIEST
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workload.workload import Workload


def usual_key(workload: Workload, dtype: Any, shape: Sequence[Any]) -> tuple[Any, int | None]:
    """The dtype and size of a call whose first array has this dtype and shape."""
    item = item_of(dtype)
    return item if item.cpp else item.numpy, int(shape[-1]) if workload.has_sizes else None


def no_array_error(workload: Workload, remedy: str = "a key=") -> TypeError:
    return TypeError(f"{workload.name} was given no array to take a dtype from. Give autotune {remedy}.")


def find_signature(workload: Workload, arrays: Iterable[tuple[Any, Sequence[Any]]]) -> inspect.Signature:
    """The parameters are known only once the user's function has made a kernel, for which it needs a dtype and size.

    Unless the workload lists those, each of a call's `arrays` is tried for them. Each is a dtype and a shape.
    """
    target = lookup_target()
    arch = target.arch if target else ROOMIEST
    if workload.dtypes and (workload.sizes[0] or not workload.has_sizes):
        return SpaceBuilder(workload, workload.dtypes[0], workload.sizes[0], arch).branches[0].signature
    errors = []
    # The constraints may be on another size than an array's width, if the user's `key` gives one.
    for array, variant in itertools.product(arrays, (workload, replace(workload, constraints=()))):
        try:
            dtype, size = workload.parse_problem(*usual_key(workload, *array))
            return SpaceBuilder(variant, dtype, size, arch).branches[0].signature
        except ValueError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise no_array_error(workload, "dtypes= and sizes=")
