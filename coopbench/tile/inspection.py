"""What can be done with a call of a tile kernel beside launching it: interpreting, describing and compiling it."""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np

from coopbench.kernels.caller import KernelCaller
from coopbench.primitives import frontends
from coopbench.primitives.build.compiled import CompiledKernel
from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.build.signatures import ArgumentType, ArrayType, TupleType
from coopbench.primitives.machine.targets import Arch, lookup_target, parse_arch
from coopbench.primitives.runtime.arguments import leaves, make_tuple
from coopbench.primitives.runtime.borrowing import Borrowing
from coopbench.primitives.runtime.calls import Callee
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.interpreter import interpret
from coopbench.results.policy import Policy

from .calls import TileCall, array_views, call_of_layouts, call_on_host, integer_slots, meetings_finder
from .planner import Planner

# What a signature's types stand for.
_EXAMPLE_LENGTH, _EXAMPLE_INTEGER = 1024, 8


class CompiledTileKernel(CompiledKernel):
    """What `cb.compile` gives for a tile kernel.

    Attributes:
        source: The Numba kernel that the tile kernel is lowered to.
        policy: Its knobs.
    """

    def __init__(self, built: BuiltKernel, arch: Arch, threads: int, source: str, policy: Policy) -> None:
        super().__init__(built, arch, threads)
        self.source = source
        self.policy = policy


def _is_on_host(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic | View):
        return True
    return not any(hasattr(value, name) for name in ("shape", "__cuda_array_interface__", "__dlpack__"))


def interpret_call(
    function: FunctionType, caller: KernelCaller, grid: Dim, programs: Iterable[Dim], args: Any, kwargs: dict[str, Any]
) -> None:
    arguments = caller.in_order(args, kwargs)
    for name, argument in zip(caller.parameters, arguments, strict=True):
        if foreign := [each for each in leaves([argument]) if not _is_on_host(each)]:
            kind = type(foreign[0]).__name__
            raise TypeError(f"interpret runs on NumPy arrays, and {name!r} is a {kind}. Copy it to the host.")
    interpret(function, grid, programs, arguments)


def describe_call(
    caller: KernelCaller, kernel: Callee, grid: Dim, args: Any, kwargs: dict[str, Any]
) -> tuple[TileCall, int | None]:
    """The call without its data, and the GPU of its arrays unless they are all on the host."""
    arguments = caller.in_order(args, kwargs)
    if all(map(_is_on_host, leaves(arguments))):
        return call_on_host(kernel, dict(zip(caller.parameters, arguments, strict=True)), grid), None
    with Borrowing(caller.runtime, caller.lend(arguments), None) as borrowing:
        layouts, values = borrowing.layouts, borrowing.values
        meetings = meetings_finder(array_views(layouts))(borrowing.words)
    counts = *grid, *(int(values[slot]) for slot in integer_slots(layouts))
    return call_of_layouts(kernel, caller.parameters, meetings, counts, layouts), borrowing.device


def compile_example(
    planner: Planner, caller: KernelCaller, grid: Dim | None, example: Any, arch: str
) -> CompiledTileKernel:
    """With no `grid`, there is a program for each row of the first array."""
    front_end = frontends.of(planner.definition.function)
    if front_end.is_simulator:
        front_end.compile(None, None, parse_arch(arch))
    if not isinstance(example, tuple | list) or any(map(_is_compilers_type, example)):
        given = tuple(example) if isinstance(example, list) else example
        (signature,) = front_end.declare(lambda: None, given, {}).signatures
        example = list(map(_example_of, signature))
    lengths = (each.shape[0] for each in leaves(example) if getattr(each, "shape", ()))
    call, _ = describe_call(caller, planner, grid or (next(lengths, 1), 1, 1), tuple(example), {})
    target = lookup_target(arch)
    assert target
    policy, lowered, kernel = planner.full_policy(call, target)
    plan = Plan(target, call.word_count)
    lowered.add_launch(plan, kernel)
    (launch,) = plan.build().launches
    return CompiledTileKernel(launch.kernel, target.arch, lowered.team.block_threads, lowered.source, policy)


def _is_compilers_type(value: Any) -> bool:
    return type(value).__module__.startswith("numba") and not hasattr(value, "shape")


def _example_of(kind: ArgumentType) -> Any:
    if isinstance(kind, TupleType):
        return make_tuple(kind.kind, map(_example_of, kind.members))
    if isinstance(kind, ArrayType):
        view = View.dense(kind.item, (_EXAMPLE_LENGTH,) * kind.ndim)
        return view.permuted(range(kind.ndim)[::-1]) if kind.order == "F" else view
    if kind.item is None:
        return None
    return _EXAMPLE_INTEGER if kind.item.name == "int64" else np.full((), _EXAMPLE_INTEGER, kind.item.numpy)[()]
