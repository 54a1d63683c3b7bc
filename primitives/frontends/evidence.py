"""Gathers, from a kernel that has been lowered again, what its findings are made from."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from coopbench.primitives.build.diagnosis.evidence import ArrayArgument, Evidence
from coopbench.primitives.build.kernels import ArrayField
from coopbench.primitives.build.linking import KernelLink
from coopbench.primitives.machine.targets import Arch

from .analysis import Analysis
from .analysis.values import Op
from .numba_types import NumbaTypes


class LoweredKernel(NamedTuple):
    """A kernel that is not linked yet.

    Attributes:
        fields: The keywords of `link.built` that only its compiler knows.
        variable_types: The compiler's type for each variable of the kernel's own function.
        takes_words: Whether None has one parameter and a complex number two, and not none and one.
    """

    link: KernelLink
    has_callbacks: bool
    fields: dict[str, Any]
    variable_types: Mapping[str, Any]
    takes_words: bool = True


class _Parameter(NamedTuple):
    """One of the entry point's. `array` is set if it is the address of one."""

    array: ArrayArgument | None = None
    is_unit_stride: bool = False


def gather_evidence(
    lowered: LoweredKernel,
    function: Any,
    argument_types: Sequence[Any],
    types: NumbaTypes,
    analysis: Analysis,
    arch: Arch,
) -> Evidence:
    """A generated function sets `has_settled_accesses` if the user has no say in how it reads and writes its arrays."""
    link = lowered.link
    collectives = [call for call in analysis.findings.calls if call.traits.role not in ("load", "store")]
    given = (pair for call in collectives if call.traits.role == "other" for pair in call.arguments.items())
    # A count such as `x.shape[1]` has the array as its root too.
    roots = (value.root for name, value in given if name not in ("valid", "k"))
    left_to_collectives = {root.parts[0] for root in roots if root.op is Op.ARGUMENT}
    module = function.__module__ or ""
    are_all_settled = getattr(function, "has_settled_accesses", False)
    parameters = []
    for position, (name, kind) in enumerate(zip(inspect.signature(function).parameters, argument_types, strict=False)):
        for array, is_unit_stride in _parameters(name, kind, types, lowered):
            marked = array and array._replace(is_left_to_collective=are_all_settled or position in left_to_collectives)
            parameters.append(_Parameter(marked, is_unit_stride))
    # The compiler calls the later values of `total` by names such as `total.1`.
    float64s = {name.partition(".")[0] for name, kind in lowered.variable_types.items() if str(kind) == "float64"}
    code = function.__code__
    return Evidence(
        ptx=link.ptx(arch),
        is_optimised=link.is_optimised,
        is_built_in=module.startswith(("coopbench.ops.", "coopbench.workloads.")),
        arrays={number: each.array for number, each in enumerate(parameters) if each.array},
        unit_strides=tuple(number for number, each in enumerate(parameters) if each.is_unit_stride),
        tile_items=link.tile_items,
        float64_variables=tuple(name for name in (*code.co_varnames, *code.co_cellvars) if name in float64s),
        needs_blocked_tile=any(
            not call.traits.ignores_order and call.arguments.keys() & {"items", "keys"} for call in collectives
        ),
        register_limit=link.register_limit,
    )


def _parameters(name: str, kind: Any, types: NumbaTypes, lowered: LoweredKernel) -> Iterator[_Parameter]:
    """Those that an argument of this type is passed in."""
    argument = types.describe(kind)
    if argument.ndim is not None:
        axes = range(argument.ndim)
        # Where strides count items, the code multiplies even by that of a contiguous axis.
        counts_items = "stride_units" in lowered.fields and argument.dtype and argument.dtype.is_real
        dense_axis = {"C": argument.ndim - 1, "F": 0}.get(kind.layout) if counts_items else None
        by_field = {
            ArrayField.ADDRESS: [_Parameter(ArrayArgument(name, argument.dtype) if argument.dtype else None)],
            ArrayField.SHAPE: [_Parameter() for _ in axes],
            ArrayField.STRIDES: [_Parameter(is_unit_stride=axis == dense_axis) for axis in axes],
        }
        for field in lowered.fields["array_fields"]:
            yield from by_field.get(field, [_Parameter()])
    elif argument.members is not None:
        for number, member in enumerate(kind):
            yield from _parameters(f"{name}[{number}]", member, types, lowered)
    elif argument.description == "none":
        yield from [_Parameter()] if lowered.takes_words else []
    elif argument.dtype and argument.dtype.kind == "c" and lowered.takes_words:
        yield from (_Parameter(), _Parameter())
    else:
        yield _Parameter()
