"""What an expression of a kernel stands for while the kernel is read. A constant stands for itself."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph.nodes import Memory, Node


@dataclass(eq=False)
class Scalar:
    """`is_python` marks a Python number, which takes the type of NumPy's numbers beside it."""

    node: Node
    is_python: bool = False

    @property
    def dtype(self) -> DType:
        return self.node.dtype


@dataclass(eq=False)
class Tile:
    """A tile of two axes holds its rows one after another.

    Attributes:
        memories: Stands for the arrays that NumPy would have it share memory with.
        array: The array that NumPy would have it be a view of, in another shape. Its node is a load of that.
    """

    node: Node
    shape: tuple[Node, ...]
    memories: frozenset[object] = field(default_factory=lambda: frozenset([object()]))
    array: "Array | None" = None

    @classmethod
    def of(cls, node: Node) -> "Tile":
        assert node.length
        return cls(node, (node.length,))

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def length(self) -> Node:
        assert self.node.length
        return self.node.length


class Span(NamedTuple):
    """The indices that a slice takes of an axis."""

    start: Node
    step: Node
    length: Node


@dataclass(eq=False)
class Array:
    """A part of an argument.

    Attributes:
        axes: For each axis of the argument, one index or a span of them.
        order: The argument's axes that have a span, in the order that this array has them.
    """

    memory: Memory
    axes: tuple[Node | Span, ...]
    order: tuple[int, ...]

    @property
    def dtype(self) -> DType:
        return self.memory.dtype

    @property
    def spans(self) -> list[Span]:
        return [span for axis in self.order if isinstance(span := self.axes[axis], Span)]

    @property
    def shape(self) -> tuple[Node, ...]:
        return tuple(span.length for span in self.spans)


@dataclass(eq=False)
class Steps:
    """A `range`, or the slices of `tile.chunks` that start at its values. Those have a length that is `covered`."""

    start: Node
    stop: Node
    step: Node
    covered: Node | None = None


class Reader:
    """Reads the calls of one function. `read` takes the builder, the `first` arguments, and then those of the call."""

    def __init__(self, read: Callable[..., Any], *first: Any) -> None:
        self.read = read
        self.first = first


@dataclass(eq=False)
class Method:
    """A function that only a kernel has, such as the `sum` of one tile."""

    name: str
    reader: Reader


class Listed(tuple[Any, ...]):
    """A list. It cannot be changed, and so differs from a tuple only as an index."""


@dataclass(eq=False)
class Unusable:
    """A variable that it is an error to read."""

    reason: str


class UnsupportedError(TypeError):
    """The kernel is valid NumPy, but not part of the tile language."""


NUMBERS = bool, int, float, complex, np.generic


def is_constant(value: Any) -> bool:
    if isinstance(value, slice):
        return is_constant((value.start, value.stop, value.step))
    if isinstance(value, tuple | list):
        return all(map(is_constant, value))
    return not isinstance(value, Scalar | Tile | Array | Steps)


def is_python(value: Any) -> bool:
    """Whether it is a Python number."""
    return value.is_python if isinstance(value, Scalar) else type(value) in (bool, int, float, complex)


def dtype_of(value: Any) -> DType:
    """A Python number counts as its widest type."""
    if isinstance(value, Scalar | Tile | Array | np.generic):
        return value.dtype
    if isinstance(value, NUMBERS):
        return np.dtype(next(kind for kind in (bool, int, float, complex) if isinstance(value, kind)))
    if isinstance(value, np.ndarray):
        raise UnsupportedError("a kernel cannot read a global array. Pass it as an argument.")
    hint = " Make a tile of it with np.array." if isinstance(value, tuple | list) else ""
    raise TypeError(f"a number or a tile is needed here; got {describe(value)}.{hint}")


def shape_of(value: Any) -> tuple[Node, ...]:
    return value.shape if isinstance(value, Tile | Array) else ()


def shaped(node: Node, shape: tuple[Node, ...]) -> Scalar | Tile:
    return Tile(node, shape) if shape else Scalar(node)


def is_mask(value: Any) -> bool:
    return isinstance(value, Tile) and value.dtype.kind == "b"


def sample_of(value: Any) -> Any:
    """A value of the same type, from which NumPy works out the type of a result."""
    if isinstance(value, NUMBERS):
        return value
    sample = np.ones((), dtype_of(value))
    return sample.item() if is_python(value) else sample[()]


def describe(value: Any) -> str:
    if isinstance(value, Scalar):
        return f"a Python {type(sample_of(value)).__name__}" if value.is_python else f"a scalar of {value.dtype}"
    if isinstance(value, Tile | Array):
        return f"a {len(value.shape)}-D {'tile' if isinstance(value, Tile) else 'array'} of {value.dtype}"
    if isinstance(value, Steps):
        return "tile.chunks" if value.covered else "a range"
    if isinstance(value, Method) or inspect.isroutine(value):
        name = value.name if isinstance(value, Method) else value.__name__
        return f"the function {name}, which is not called. Write {name}()"
    if is_constant(value):
        return repr(value)
    return "a list" if isinstance(value, Listed) else f"a {type(value).__name__}"
