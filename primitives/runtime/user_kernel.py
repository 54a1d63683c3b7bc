"""Plans the one launch of a user's kernel, and builds the kernel for each set of argument types."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from coopbench.primitives import frontends
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.needs import Block, Dim, agreed_block
from coopbench.primitives.build.signatures import ArgumentType, ArrayType, ScalarType, Signature, TupleType
from coopbench.primitives.frontends.analysis import analyse
from coopbench.primitives.frontends.protocol import Declaration
from coopbench.primitives.machine.targets import Arch, Target

from .arguments import argument_slots, as_argument
from .calls import Call
from .launch_checks import known_launch, with_clean_states
from .plan import Argument, Constant, Launch, Members, Plan, Scalar, Word, parameters_of, signature_of, views_in
from .scalars import INTEGER_TYPES, converted, decode, words_of
from .symbols import Size, Symbol
from .views import View

# A value converts to the kinds of dtype from its own on.
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


class CheckedNumbers(NamedTuple):
    """What a plan may read of a call beside its layouts: the integers in these slots, and perhaps the grid."""

    slots: tuple[int, ...]
    has_grid: bool

    def of(self, values: Sequence[Any], grid: Dim) -> tuple[int, ...]:
        """A check takes no notice of a value that is no integer."""
        numbers: tuple[int, ...] = ()
        for slot in self.slots:
            value = values[slot]
            numbers += (value if isinstance(value, INTEGER_TYPES) else 0,)
        return numbers + grid if self.has_grid else numbers


def declaration_of(function: Callable[..., Any], signatures: Any = None, /, **options: Any) -> Declaration:
    """Of a plain function, or of a kernel that `cb.jit` or `cuda.jit` has made."""
    return getattr(function, "_declaration", None) or frontends.of(function).declare(function, signatures, options)


class UserKernel:
    """`default_block` is for a kernel that calls no wrapper, and whose launch names no block."""

    def __init__(self, declaration: Declaration, name: str, default_block: Dim | None = None) -> None:
        self._kernel, self._signatures = declaration
        self._name = name
        self._default_block = default_block
        self._parameters = self._kernel.py_func.__code__.co_varnames
        front_end = frontends.of(self._kernel)
        self._build = functools.cache(functools.partial(front_end.build, self._kernel))
        self._analyse = functools.cache(functools.partial(analyse, self._kernel.py_func, front_end.ir_package))
        #: Takes `is_tunable`, and gives the checked numbers of a call that has no tuple among its arguments.
        self.checked_arguments = functools.cache(self._find_checked_arguments)

    def checked_numbers(self, layouts: Sequence[Any], is_tunable: bool) -> CheckedNumbers:
        checked = self.checked_arguments(is_tunable)
        if not checked.slots:
            return checked
        starts = argument_slots(layouts)
        return checked._replace(slots=tuple(starts[position] for position in checked.slots))

    def _plan(self, call: Call, target: Target | None) -> Plan:
        plan = Plan(target, call.word_count)
        self.add_launch(plan, call)
        return plan

    def add_launch(self, plan: Plan, call: Call, launched_threads: int | None = None) -> None:
        """A kernel for elastic blocks may be given fewer `launched_threads` than the call's block has."""
        given = {name: as_argument(value) for name, value in call.arguments.items()}
        signature = self._choose_signature(signature_of(list(given.values()), tells_fortran=True))
        arguments = tuple(
            self._passed(plan, name, given[name], kind) for name, kind in zip(given, signature, strict=True)
        )
        analysis = self._analyse(needs_wrappers=not call.is_tunable)
        own_block = agreed_block([each.wrapper._block() for each in analysis.findings.calls])
        if own_block and call.block:
            own_block.check_launch(call.block, self._name)
        block = own_block.dim if own_block else call.block or self._default_block
        if block:
            plan.shortfalls += analysis.check(known_launch(given, call.grid, block), is_tunable=call.is_tunable)
        arguments = with_clean_states(plan, analysis.look_back_states, arguments)
        # Only the build finds every wrapper, so it has the last word on the block. Zeros mean none is known yet.
        kernel = _TypedKernel(self, signature, call.block, own_block, launched_threads)
        plan.launches.append(Launch(kernel, call.grid, block or (0, 0, 0), arguments, call.shared_bytes))

    def _find_checked_arguments(self, is_tunable: bool) -> CheckedNumbers:
        read = self._analyse(needs_wrappers=not is_tunable).numbers_checked(is_tunable=is_tunable)
        return CheckedNumbers(tuple(sorted(each for each in read if isinstance(each, int))), "grid" in read)

    def _built_launch(self, launch: Launch, plan: Plan, typed: "_TypedKernel") -> Launch:
        """The launch with its kernel built. The arrays that it writes are added to `plan.written`."""
        if plan.target is None:
            of_wrappers = typed.own_block or agreed_block([each._block() for each in identify(self._kernel).wrappers])
            return launch._replace(kernel=self._kernel, block=typed.named_block or self._block_for(of_wrappers))
        kernel = self._build(typed.signature, plan.target.arch)
        block = typed.named_block or self._block_for(kernel.block)
        if kernel.block:
            kernel.block.check_launch(block, self._name)
        shared_bytes = self._checked_shared_bytes(kernel, launch.shared_bytes, plan.target.arch)
        plan.written = sorted({*plan.written, *self._written_slots(kernel, launch.arguments)})
        if typed.launched_threads:
            block = typed.launched_threads, 1, 1
        return launch._replace(kernel=kernel, block=block, shared_bytes=shared_bytes)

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


class _TypedKernel(NamedTuple):
    """A launch's kernel until it is built. `own_block` is that of the wrappers that the analysis has found."""

    kernel: UserKernel
    signature: Signature
    named_block: Dim | None
    own_block: Block | None
    launched_threads: int | None

    def build_launch(self, launch: Launch, plan: Plan) -> Launch:
        return self.kernel._built_launch(launch, plan, self)


def written_views(kernel: BuiltKernel, arguments: Sequence[Argument]) -> Iterator[tuple[int, View]]:
    """Each array that a launch writes, with the position of the argument that it is or is in."""
    numbers = itertools.count()
    for position, argument in enumerate(arguments):
        view_of_slot = {view.slot: view for view in views_in([argument])}
        for parameter in parameters_of(kernel, [argument]):
            is_written = next(numbers) in kernel.cubin.written_parameters
            if is_written and isinstance(parameter, Word) and parameter.slot in view_of_slot:
                yield position, view_of_slot[parameter.slot]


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
