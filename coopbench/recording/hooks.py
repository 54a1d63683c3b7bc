"""Wraps the functions that a call goes through, and describes each new call for the file.

An operation or a kernel installs these when it is made, so a program that is not recorded pays nothing for them.
"""

import enum
import functools
import inspect
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.runtime.arrays.library import SHAPE, Layout, view_of
from coopbench.primitives.runtime.dispatch import Binding
from coopbench.primitives.runtime.kernel_calls import Opening
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.wrappers.operators import canonical_operator
from coopbench.results import calls

from .dtypes import describe_dtype
from .recorder import NewCall, recorder_for
from .user_code import refer_to

#: What `KernelCaller.call` takes.
Prepare = Callable[[Any, Sequence[Any], int | None, Sequence[Any]], tuple[Binding, Dim]]


class _Bound(NamedTuple):
    """What an operation's call was bound for, and to."""

    options: Hashable
    counts: tuple[int, ...]
    input_count: int
    overlaps: tuple[Overlap, ...] | None
    layouts: tuple[Any, ...]
    run: Hashable


class OperationHooks:
    """The public arguments are seen around the operation's method, and the arrays' layouts around its `_bind`.

    `input_roles` takes the public arguments, and names those that become the call's inputs. `implied_by` takes
    what the call was bound for, and gives the arguments that its arrays' library decided, such as a sum's dtype.
    """

    def __init__(
        self,
        path: Path,
        input_roles: Callable[[Mapping[str, Any]], Sequence[str]],
        implied_by: Callable[[Hashable, Sequence[int], int, Sequence[Any]], Mapping[str, Any]],
    ) -> None:
        self._recorder = recorder_for(path)
        self._input_roles = input_roles
        self._implied_by = implied_by
        self._thread = threading.local()

    def around_bind(self, bind: Callable[..., Any]) -> Callable[..., Any]:
        """A call whose `out` overlaps an input is bound twice, and the second time counts."""

        def noted_bind(options: Any, counts: Any, input_count: int, overlaps: Any, device: Any, *layouts: Any) -> Any:
            found = bind(options, counts, input_count, overlaps, device, *layouts)
            self._thread.bound = _Bound(options, counts, input_count, overlaps, layouts, found[0].run)
            return found

        return noted_bind

    def around_method(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def noted_method(*args: Any, **kwargs: Any) -> Any:
            results = method(*args, **kwargs)
            bound: _Bound = self._thread.bound

            def examine() -> NewCall:
                sizes = *bound.counts, *_lengths(bound.layouts)
                return NewCall(bound.run, sizes, lambda: self._describe(method, args, kwargs, bound))

            self._recorder.note(bound, examine)
            return results

        return noted_method

    def _describe(
        self, method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], bound: _Bound
    ) -> calls.OperationCall:
        signature = inspect.signature(method)
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        given.arguments.update(self._implied_by(bound.options, bound.counts, bound.input_count, bound.layouts))
        roles = self._input_roles(given.arguments)
        inputs = [_array(layout) if type(layout) is tuple else None for layout in bound.layouts[: bound.input_count]]
        options = {
            name: _option(name, value)
            for name, value in given.arguments.items()
            if name not in (*roles, "out", "stream")
        }
        return calls.OperationCall(
            method.__name__,
            inputs=dict(zip(roles, inputs, strict=True)),
            options={name: value for name, value in options.items() if value != signature.parameters[name].default},
            out=tuple(map(_array, bound.layouts[bound.input_count :])),
            overlaps=tuple(overlap.value for overlap in bound.overlaps or ()),
        )


def around_autotuned(path: Path, prepare: Prepare, kernel: Any, function: Any, parameters: Sequence[str]) -> Prepare:
    """`function` is the one that `kernel` was made from."""
    code = functools.cache(lambda: refer_to(kernel, function))
    return _around_prepare(path, prepare, parameters, lambda _, arguments: calls.AutotunedCall(code(), arguments))


def around_jit(path: Path, prepare: Prepare, kernel: Any, parameters: Sequence[str]) -> Prepare:
    code = functools.cache(lambda: refer_to(kernel))

    def describe(config: tuple[Dim, Dim | None, int], arguments: dict[str, calls.Argument]) -> calls.Call:
        _, block, shared_bytes = config
        return calls.JitCall(code(), arguments, block, shared_bytes)

    return _around_prepare(path, prepare, parameters, describe)


def _around_prepare(
    path: Path,
    prepare: Prepare,
    parameters: Sequence[str],
    describe: Callable[[Any, dict[str, calls.Argument]], calls.Call],
) -> Prepare:
    recorder = recorder_for(path)

    def noted_prepare(
        config: Any, values: Sequence[Any], device: int | None, layouts: Sequence[Any]
    ) -> tuple[Binding, Dim]:
        binding, grid = prepare(config, values, device, layouts)
        # An integer may be a count of items. Calls that differ only in floats, such as a learning rate, are the same.
        integers = [int(value) for value in values if isinstance(value, int | np.integer)]

        def describe_call() -> calls.Call:
            remaining = iter(layouts)
            arguments = [_argument(value, remaining) for value in values]
            return describe(config, dict(zip(parameters, arguments, strict=True)))

        key = binding.run, *layouts, *integers
        recorder.note(key, lambda: NewCall(binding.run, (*integers, *_lengths(layouts)), describe_call))
        return binding, grid

    return noted_prepare


def _lengths(layouts: Sequence[Any]) -> list[int]:
    return [int(length) for layout in layouts if type(layout) is tuple for length in layout[SHAPE]]


def _array(layout: Layout) -> calls.Array:
    view = view_of(layout)
    shape = tuple(map(int, view.shape))
    strides = tuple(map(int, view.strides))
    return calls.Array(describe_dtype(view.item.numpy), shape, strides, int(view.misalignment), not view.is_writable)


def _option(name: str, value: Any) -> Any:
    """Of a call that the operation has accepted, so each value is of a kind that it takes."""
    if value is None:
        return None
    if name == "dtype":
        return describe_dtype(parse_dtype(value).numpy)
    if name == "op":
        operator = canonical_operator(value)
        return operator if isinstance(operator, str) else refer_to(operator)
    if isinstance(value, tuple | list):
        return tuple(map(int, value))
    return bool(value) if isinstance(value, bool | np.bool) else int(value)


def _argument(value: Any, layouts: Iterator[Any]) -> calls.Argument:
    """A kernel's argument. It takes its own layouts from those of the call."""
    layout = next(layouts)
    if type(layout) is tuple:
        return _array(layout)
    if type(layout) is not Opening:
        return None if value is None else _number(value, layout.kind.item.numpy)
    if layout.kind is np.void:
        return calls.Number(_array(next(layouts)).dtype)
    members = tuple(_argument(member, layouts) for member in value)
    return calls.Members(members, None if layout.kind is tuple else refer_to(layout.kind))


def _number(value: Any, dtype: np.dtype[Any]) -> calls.Number:
    if isinstance(value, enum.Enum):
        return calls.Number(dtype.name, value.value, refer_to(type(value)))
    plain = np.asarray(value, dtype).astype(np.int64 if dtype.kind in "mM" else dtype).item()
    is_in_json = not isinstance(plain, complex) and math.isfinite(plain)
    return calls.Number(describe_dtype(dtype), plain if is_in_json else str(plain))
