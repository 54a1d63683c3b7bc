"""Plans the one launch of a user's kernel, and builds the kernel for each set of argument types."""

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from coopbench.primitives import frontends
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.needs import Block, Dim, agreed_block
from coopbench.primitives.build.signatures import ArgumentType, ArrayType, ScalarType, Signature, TupleType
from coopbench.primitives.frontends.analysis import analyse
from coopbench.primitives.frontends.protocol import Declaration
from coopbench.primitives.machine.targets import Arch

from .dispatch import Binding, Dispatcher, Request
from .kernel_calls import Opening, argument_positions
from .launch_checks import CheckedNumbers, known_launch, with_clean_states
from .plan import Argument, Constant, Grid, Launch, Members, Plan, Scalar, Word, parameters_of, signature_of, views_in
from .runtime import Runtime
from .scalars import converted, decode, words_of
from .symbols import Size, Symbol
from .views import View

# A value converts to the kinds of dtype from its own on.
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


#: A launch's block if it names one, and whether it is tunable.
_Options = tuple[Dim | None, bool]


class UserKernel:
    """`default_block` is for a kernel that calls no wrapper, and whose launch names no block.

    A launch `is_tunable` if other knobs can be had for it. It then gets shortfalls where it would leave items out.
    """

    def __init__(self, runtime: Runtime, declaration: Declaration, name: str, default_block: Dim | None = None) -> None:
        self._kernel, self._signatures = declaration
        self._name = name
        self._default_block = default_block
        code = self._kernel.py_func.__code__
        self._parameters = code.co_varnames
        self._dispatcher = Dispatcher[_Options](runtime, self._plan)
        front_end = frontends.of(self._kernel)
        self._build = functools.cache(functools.partial(front_end.build, self._kernel))
        self._analyse = functools.cache(functools.partial(analyse, self._kernel.py_func, front_end.ir_package))
        #: Takes `is_tunable`, and gives what the checks of a launch read beside its layouts.
        self.checked_numbers = functools.cache(self._find_checked_numbers)

    def bind(
        self,
        block: Dim | None,
        shared_bytes: int,
        numbers: Sequence[int],
        device: int | None,
        layouts: Sequence[Any],
        *,
        is_tunable: bool = False,
    ) -> Binding:
        """`numbers` are those that its `checked_numbers` read. Its launches take the grid after the values' words."""
        return self._dispatcher.bind((block, is_tunable), (shared_bytes, *numbers), device, layouts)

    def add_launch(
        self,
        plan: Plan,
        grid: Grid,
        block: Dim | None,
        shared_bytes: Size,
        given: Sequence[Argument],
        *,
        is_tunable: bool,
        known_words: Mapping[int, Size] = {},
    ) -> None:
        """Add a launch of this kernel to a plan, and the arrays that it writes to the plan's own."""
        signature = self._choose_signature(signature_of(given, tells_fortran=True))
        arguments = tuple(
            self._passed(plan, name, argument, kind)
            for name, argument, kind in zip(self._parameters, given, signature, strict=False)
        )
        analysis = self._analyse(needs_wrappers=not is_tunable)
        own_block = agreed_block([call.wrapper._block() for call in analysis.findings.calls])
        if own_block and block:
            own_block.check_launch(block, self._name)
        if checked_block := own_block.dim if own_block else block or self._default_block:
            launch = known_launch(self._parameters, given, grid, checked_block, known_words)
            plan.shortfalls += analysis.check(launch, is_tunable=is_tunable)
        if plan.shortfalls:
            return
        arguments = with_clean_states(plan, analysis.look_back_states, arguments)
        if plan.target is None:
            wrappers = identify(self._kernel).wrappers
            block = block or self._block_for(own_block or agreed_block([each._block() for each in wrappers]))
            plan.launches.append(Launch(self._kernel, grid, block, arguments, shared_bytes))
            return
        kernel = self._build(signature, plan.target.arch)
        block = block or self._block_for(kernel.block)
        if kernel.block:
            kernel.block.check_launch(block, self._name)
        shared_bytes = self._checked_shared_bytes(kernel, shared_bytes, plan.target.arch)
        plan.written = sorted({*plan.written, *self._written_slots(kernel, arguments)})
        plan.launches.append(Launch(kernel, grid, block, arguments, shared_bytes))

    def _find_checked_numbers(self, is_tunable: bool) -> CheckedNumbers:
        read = self._analyse(needs_wrappers=not is_tunable).numbers_checked(is_tunable=is_tunable)
        return CheckedNumbers(tuple(sorted(each for each in read if isinstance(each, int))), "grid" in read)

    def _plan(self, plan: Plan, request: Request, options: _Options) -> None:
        block, is_tunable = options
        first = plan.new_slots(3)
        grid = Word(first), Word(first + 1), Word(first + 2)
        shared_bytes, *numbers = request.counts
        positions = argument_positions(request.values)
        slots = [positions[each] for each in self.checked_numbers(is_tunable).positions]
        known_words = dict(zip([*slots, first, first + 1, first + 2], numbers, strict=False))
        arguments = arguments_of(request.values)
        self.add_launch(plan, grid, block, shared_bytes, arguments, is_tunable=is_tunable, known_words=known_words)

    def _block_for(self, of_wrappers: Block | None) -> Dim:
        if block := of_wrappers.dim if of_wrappers else self._default_block:
            return block
        raise ValueError(f"{self._name} calls no wrapper to take a block from. Launch it as {self._name}[grid, block].")

    def _choose_signature(self, given: Signature) -> Signature:
        """The call's own types, or else the declared signature that they convert to, and best an equal one."""
        if not self._signatures:
            return given
        call = TupleType(tuple, given)
        fitting = [declared for declared in self._signatures if _converts(call, TupleType(tuple, declared))]
        if not fitting:
            choices = " or ".join(f"({', '.join(map(str, declared))})" for declared in self._signatures)
            raise TypeError(f"{self._name} was given ({', '.join(map(str, given))}), but was declared for {choices}.")
        return max(fitting, key=lambda declared: sum(a == b for a, b in zip(given, declared, strict=True)))

    def _passed(self, plan: Plan, name: str, argument: Argument, kind: ArgumentType) -> Argument:
        """The argument as the kernel takes it, whose type for it is `kind`."""
        if isinstance(argument, Members) and isinstance(kind, TupleType):
            pairs = zip(argument.arguments, kind.members, strict=True)
            return Members(argument.kind, tuple(self._passed(plan, name, *pair) for pair in pairs))
        if isinstance(argument, View) and not argument.is_aligned:
            raise ValueError(
                f"argument {name!r} of {self._name} is not aligned to its {argument.item} items, so the GPU cannot "
                "read it. Pass a copy."
            )
        if isinstance(argument, Scalar) and isinstance(kind, ScalarType) and kind.item:
            is_as_read = kind == argument.kind and kind.parameter_count == 1
            return argument if is_as_read else converted(plan, argument.slot, kind.item, name)
        is_known = isinstance(argument, Constant | int | Symbol)
        if is_known and isinstance(kind, ScalarType) and kind.item and signature_of([argument]) != (kind,):
            value = decode(*argument) if isinstance(argument, Constant) else operator.index(cast(Size, argument))
            number = np.frombuffer(kind.item.encode(name, value), kind.item.numpy)[0]
            return Constant(kind, tuple(words_of(number)))
        return argument

    def _checked_shared_bytes(self, kernel: BuiltKernel, asked: Size, arch: Arch) -> Size:
        if kernel.scratch_bytes or asked == 0:
            # A kernel whose wrappers take the dynamic shared memory has no use of its own for any.
            return kernel.scratch_bytes
        room = arch.shared_bytes_per_block - kernel.shared_bytes
        if asked > room:
            raise ValueError(
                f"{self._name} was launched with {asked:,} bytes of dynamic shared memory, and {arch.name} has room "
                f"for {room:,} beside the kernel's static {kernel.shared_bytes:,}. Use fewer."
            )
        return asked

    def _written_slots(self, kernel: BuiltKernel, arguments: Sequence[Argument]) -> Iterator[int]:
        """Those of the call's own arrays that the kernel writes, which leaves out temporaries."""
        for position, view in written_views(kernel, arguments):
            if not view.is_writable:
                name = self._parameters[position]
                raise ValueError(
                    f"argument {name!r} is read-only, and {self._name} writes to it. Pass a writable array. JAX's "
                    "never are: write to one from CuPy or PyTorch, and give that to jax.dlpack.from_dlpack."
                )
            if view.slot >= 0:
                yield view.slot


def written_views(kernel: BuiltKernel, arguments: Sequence[Argument]) -> Iterator[tuple[int, View]]:
    """Each array that a launch writes, with the position of the argument that it is or is in."""
    numbers = itertools.count()
    for position, argument in enumerate(arguments):
        view_of_slot = {view.slot: view for view in views_in([argument])}
        for parameter in parameters_of(kernel, [argument]):
            is_written = next(numbers) in kernel.cubin.written_parameters
            if is_written and isinstance(parameter, Word) and parameter.slot in view_of_slot:
                yield position, view_of_slot[parameter.slot]


def arguments_of(values: Sequence[Any]) -> list[Argument]:
    """A call's arguments, from the flattened values of its `Request`."""
    numbered = iter(enumerate(values))
    return [_next_argument(numbered) for _ in argument_positions(values)]


def _next_argument(values: Iterator[tuple[int, Any]]) -> Argument:
    position, value = next(values)
    if isinstance(value, View):
        return value
    if not isinstance(value, Opening):
        return Scalar(value.kind, position)
    members = tuple(_next_argument(values) for _ in range(value.member_count))
    if value.kind is np.void and isinstance(record := members[0], View):
        return Scalar(ScalarType(record.item), record.slot)
    return Members(value.kind, members)


def _converts(given: ArgumentType, declared: ArgumentType) -> bool:
    if isinstance(given, ArrayType) and isinstance(declared, ArrayType):
        orders = (given.order, "A", "F") if given.ndim == 1 and given.order == "C" else (given.order, "A")
        return (given.item, given.ndim) == (declared.item, declared.ndim) and declared.order in orders
    if isinstance(given, TupleType) and isinstance(declared, TupleType):
        is_as_long = len(given.members) == len(declared.members)
        return is_as_long and all(map(_converts, given.members, declared.members))
    if isinstance(given, ScalarType) and isinstance(declared, ScalarType) and given.item and declared.item:
        ranks = [_KIND_RANKS.get(kind.item.kind, -1) for kind in (given, declared) if kind.item and not kind.enum]
        return given == declared or (len(ranks) == 2 and 0 <= ranks[0] <= ranks[1])
    return given == declared
