"""A call's launches and temporaries. Whatever changes from call to call is left open."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from coopbench.primitives.build.kernels import ArrayField, BuiltKernel
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.build.signatures import ArgumentType, ScalarType, Signature, TupleType
from coopbench.primitives.frontends.analysis import Shortfall
from coopbench.primitives.items.dtypes import INT64, UINT64, ItemType
from coopbench.primitives.machine.targets import Target

from .symbols import Size, Symbol, ceil_div
from .views import Shape, View

#: The slots of the words that the runtime supplies. A call's own words count from 0.
STREAM, STAMP, STATE, WORKSPACE = range(-4, 0)
_TEMPORARY_ALIGNMENT = 256


class Word(NamedTuple):
    """One of the 64-bit words that each call supplies, plus an offset. It has a `value` if the plan may read that."""

    slot: int
    offset: Size = 0
    value: Size | None = None


class Scalar(NamedTuple):
    """An argument that is passed as it is, in the words from `slot` on. It has a `value` if the plan may read that."""

    kind: ScalarType
    slot: int
    value: Size | None = None


class Constant(NamedTuple):
    """A number that is the same in every call, as its words."""

    kind: ScalarType
    words: tuple[int, ...]


class Members(NamedTuple):
    """A tuple of arguments. `kind` is `tuple`, or a named tuple's class."""

    kind: type
    arguments: tuple["Argument", ...]


#: A `Size` or a `Word` is passed as an int64.
Argument = View | Scalar | Constant | Members | Size | Word
Grid = tuple[Size | Word, Size | Word, Size | Word]
#: A number that no word of the plan's state holds yet.
NEW_STAMP = Scalar(ScalarType(INT64), STAMP)


class Launch(NamedTuple):
    """Until the plan is built, `kernel` is whatever can build it, with a method `build_launch(launch, plan)`.

    After that it is a `BuiltKernel`, or on the simulator, the front end's own kernel.
    """

    kernel: Any
    grid: Grid
    block: Dim
    arguments: tuple[Argument, ...]
    shared_bytes: Size = 0


class Conversion(NamedTuple):
    """`encode` turns one of a call's values into further words, once the plan has said what type they must have."""

    position: int
    encode: Callable[[Any], Sequence[int]]


class Plan:
    """What a call launches on a target. The target is None on the simulator.

    A call's words are, in order: one for each of its values, the addresses of the results that are allocated for
    it, and those of its `conversions`.

    Attributes:
        results: The arrays to allocate for each call.
        written: The positions of the call's arrays that the launches write.
        shortfalls: What the kernels would leave out of the arrays. A plan that has any is not to be run.
    """

    def __init__(self, target: Target | None, word_count: int) -> None:
        self.target = target
        self.word_count = word_count
        self.launches: list[Launch] = []
        self.results: list[View] = []
        self.conversions: list[Conversion] = []
        self.written: list[int] = []
        self.shortfalls: list[Shortfall] = []
        self.workspace_bytes: Size = 0
        self.state_bytes: Size = 0

    @property
    def has_state(self) -> bool:
        return isinstance(self.state_bytes, Symbol) or self.state_bytes > 0

    def build(self) -> Self:
        """Compile the kernels. A plan that is only looked at can do without that."""
        if self.shortfalls:
            self.launches.clear()
        for number, launch in enumerate(self.launches):
            if not isinstance(launch.kernel, BuiltKernel):
                self.launches[number] = launch.kernel.build_launch(launch, self)
        return self

    def new_result(self, item: ItemType, shape: Shape) -> View:
        assert not self.conversions, "the results' words come before those of the conversions"
        self.results.append(View.dense(item, shape, self.new_slots(1)))
        return self.results[-1]

    def new_slots(self, count: int) -> int:
        """The first of that many further words."""
        self.word_count += count
        return self.word_count - count

    def temporary(self, item: ItemType, shape: Shape) -> View:
        """An array that lasts for one call."""
        view = View.dense(item, shape, WORKSPACE, self.workspace_bytes)
        self.workspace_bytes += _padded_bytes(view)
        return view

    def state(self, shape: Shape) -> View:
        """Words for one launch, which is given `NEW_STAMP` too. They start as zeros, or with other stamps."""
        view = View.dense(UINT64, shape, STATE, self.state_bytes)
        self.state_bytes += _padded_bytes(view)
        return view


def _padded_bytes(view: View) -> Size:
    return ceil_div(view.size * view.item.size, _TEMPORARY_ALIGNMENT) * _TEMPORARY_ALIGNMENT


def signature_of(arguments: Sequence[Argument], *, tells_fortran: bool = False) -> Signature:
    def type_of(argument: Argument) -> ArgumentType:
        if isinstance(argument, View):
            return argument.argument_type(tells_fortran=tells_fortran)
        if isinstance(argument, Members):
            return TupleType(argument.kind, tuple(map(type_of, argument.arguments)))
        return argument.kind if isinstance(argument, Scalar | Constant) else ScalarType(INT64)

    return tuple(map(type_of, arguments))


def parameters_of(kernel: BuiltKernel, arguments: Sequence[Argument]) -> Iterator[Size | Word]:
    """What each of the kernel's parameters is given, in the way of its front end."""
    return _parameters(kernel, arguments, iter(kernel.stride_units))


def _parameters(kernel: BuiltKernel, arguments: Sequence[Argument], units: Iterator[int]) -> Iterator[Size | Word]:
    for argument in arguments:
        if isinstance(argument, View):
            if (unit := next(units, 1)) > 1:
                argument = argument._replace(strides=tuple(stride // unit for stride in argument.strides))
            for field in kernel.array_fields:
                yield from _array_field(argument, field)
        elif isinstance(argument, Members):
            yield from _parameters(kernel, argument.arguments, units)
        elif isinstance(argument, Scalar):
            yield from (Word(argument.slot + part) for part in range(argument.kind.parameter_count))
        elif isinstance(argument, Constant):
            yield from argument.words
        else:
            yield argument


def views_in(arguments: Sequence[Argument]) -> Iterator[View]:
    """The arrays among the arguments and in their tuples."""
    for argument in arguments:
        if isinstance(argument, View):
            yield argument
        elif isinstance(argument, Members):
            yield from views_in(argument.arguments)


def _array_field(view: View, field: ArrayField) -> Sequence[Size | Word]:
    match field:
        case ArrayField.ZERO:
            return [0]
        case ArrayField.SIZE:
            return [view.size]
        case ArrayField.ITEM_BYTES:
            return [view.item.size]
        case ArrayField.ADDRESS:
            return [Word(view.slot, view.offset)]
        case ArrayField.SHAPE:
            return view.shape
        case ArrayField.STRIDES:
            return view.strides
