"""The values and statements of a graph.

A node with a `length` is a tile, and any other value is a scalar, which all the threads of a program have alike.
A pure node can be computed wherever its inputs are known. A statement happens at its place in a block.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import View

BOOL, INT32, INT64, UINT64 = map(np.dtype, ("bool", "int32", "int64", "uint64"))
FLOAT32, FLOAT64 = map(np.dtype, ("float32", "float64"))
#: Gives the number of the next node. A node's inputs have lower numbers than it has.
next_number = itertools.count().__next__


class Place(NamedTuple):
    """A line of the user's source."""

    file: str
    line: int
    function: str
    text: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}, in {self.function}\n    {self.text}'


@dataclass(eq=False, repr=False, kw_only=True)
class Node:
    dtype: DType = BOOL
    length: "Node | None" = None
    number: int = field(default_factory=lambda: next_number())

    @functools.cached_property
    def inputs(self) -> tuple["Node", ...]:
        """The nodes in its fields and in their tuples. Those in a list, such as a loop's body, are not inputs."""
        return tuple(_nodes_in(getattr(self, each.name) for each in fields(self)))


def _nodes_in(values: Iterable[Any]) -> Iterator[Node]:
    for value in values:
        if isinstance(value, Node):
            yield value
        elif isinstance(value, tuple):
            yield from _nodes_in(value)


def sources(*nodes: Node, through: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """These nodes and all that they are computed from, in order. The walk passes only `through` some nodes."""
    found = set(nodes)
    waiting = list(nodes)
    while waiting:
        if through(node := waiting.pop()):
            waiting += set(node.inputs) - found
            found.update(node.inputs)
    return sorted(found, key=lambda node: node.number)


@dataclass(eq=False, repr=False)
class Constant(Node):
    value: Any


@dataclass(eq=False, repr=False)
class Given(Node):
    """A scalar that the lowered kernel has as `text`, such as an argument. The plan knows an integer's `size`."""

    text: str
    size: Size | None = None


@dataclass(eq=False, repr=False)
class ProgramId(Node):
    axis: int
    count: Node


@dataclass(eq=False, repr=False)
class ChunkLength(Node):
    """The length of the slices of `tile.chunks`, which follows from the knobs."""


@dataclass(eq=False, repr=False)
class Position(Node):
    """The tile 0, 1, 2, ..."""


@dataclass(eq=False, repr=False)
class Apply(Node):
    """A function on each item: a ufunc's name, one of `formulas.OWN`, or "call" for the `ItemFunction` in `detail`."""

    function: str
    operands: tuple[Node, ...]
    detail: Any = None


@dataclass(eq=False, repr=False)
class Variable(Node):
    """A value that depends on a branch or a loop. `assigned` has all its values, once it `is_complete`."""

    name: str
    assigned: list[Node] = field(default_factory=list)
    is_complete: bool = False


@dataclass(eq=False, repr=False)
class LoopIndex(Node):
    """`runs_to_end` is false if the loop may be left early."""

    name: str
    start: Node
    stop: Node
    step: Node
    runs_to_end: bool = True


@dataclass(eq=False, repr=False)
class Memory:
    """An argument, which has a `view`, or a buffer of `length` items that each program has to itself.

    Attributes:
        argument: The number of the call's array that it is, or that it is a field of.
    """

    name: str
    dtype: DType
    view: View | None = None
    argument: int = -1
    length: Node | None = None


class Line(NamedTuple):
    """A 1-D part of some memory. `picks` has an index for each axis, and None for the axis that it runs along."""

    memory: Memory
    picks: tuple[Node | None, ...]
    start: Node
    step: Node
    length: Node


@dataclass(eq=False, repr=False)
class ItemFunction:
    """A user's function of scalars, which is applied to each item, or is the operator of a fold."""

    parameters: list[Node]
    body: list["Statement"]
    result: Node

    @property
    def may_fail(self) -> bool:
        """Whether it could hang or fail a check on what lies in a tile's spare slots."""
        return any(isinstance(each, Loop | Check) for each in all_statements(self.body))


#: The operator of a fold: a name such as "+", an `ItemFunction`, or anything else that the wrappers take.
Operator = Any


@dataclass(eq=False, repr=False, kw_only=True)
class Statement(Node):
    place: Place | None = None


@dataclass(eq=False, repr=False)
class Assign(Statement):
    variable: Variable
    value: Node


@dataclass(eq=False, repr=False)
class Load(Statement):
    line: Line


@dataclass(eq=False, repr=False)
class Prefetch(Statement):
    line: Line


@dataclass(eq=False, repr=False)
class Gather(Statement):
    """The item at `index`, or with an `op`, the fold of `count` items from there on."""

    line: Line
    index: Node
    op: str | None = None
    count: int = 1


@dataclass(eq=False, repr=False)
class Store(Statement):
    line: Line
    value: Node


@dataclass(eq=False, repr=False)
class Scatter(Statement):
    """`mode` says what becomes of equal indices: there are none that matter, the last one wins, or all are added."""

    line: Line
    index: Node
    value: Node
    mode: Literal["any", "last", "add"] = "any"
    mask: Node | None = None


@dataclass(eq=False, repr=False)
class Reduce(Statement):
    value: Node
    op: Operator


@dataclass(eq=False, repr=False)
class ReduceRows(Statement):
    """Writes the fold of each `width` consecutive items to `line`."""

    line: Line
    value: Node
    op: str
    width: int


@dataclass(eq=False, repr=False)
class Scan(Statement):
    value: Node
    op: Operator
    is_exclusive: bool = False
    initial: Node | None = None


@dataclass(eq=False, repr=False)
class Sort(Statement):
    """Its own value is the sorted keys."""

    keys: Node
    values: Node | None
    is_descending: bool


@dataclass(eq=False, repr=False)
class SortedValues(Statement):
    sort: Sort


@dataclass(eq=False, repr=False)
class TopK(Statement):
    """Writes the `count` best items, which fill `keys`. `source` is where the tile can still be read, if anywhere."""

    value: Node
    source: Line | None
    count: Node
    keys: Line
    indices: Line
    is_largest: bool


@dataclass(eq=False, repr=False)
class PerThread(Statement):
    """`make(policy, dtype, **options)` gives a device function. It takes tiles, scalars, whole arrays and None."""

    make: Callable[..., Any]
    arguments: tuple[Node | Memory | None, ...]
    options: dict[str, Any]


@dataclass(eq=False, repr=False)
class Atomic(Statement):
    """A function of `cuda.atomic`, which one thread calls for its program."""

    function: str
    line: Line
    index: Node
    operands: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class Check(Statement):
    condition: Node
    message: str


@dataclass(eq=False, repr=False)
class Print(Statement):
    parts: tuple[Node | str, ...]


@dataclass(eq=False, repr=False)
class If(Statement):
    condition: Node
    body: list[Statement]
    orelse: list[Statement]


@dataclass(eq=False, repr=False)
class Loop(Statement):
    """With no `index`, it goes on until a `Jump` leaves it."""

    index: LoopIndex | None
    body: list[Statement]


@dataclass(eq=False, repr=False)
class Jump(Statement):
    keyword: Literal["break", "continue", "return"]


def blocks_of(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, If):
        return [statement.body, statement.orelse]
    return [statement.body] if isinstance(statement, Loop) else []


def all_statements(block: Iterable[Statement]) -> Iterator[Statement]:
    """In the order of the source, each before those within it."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from all_statements(inner)


def lines_read(node: Node) -> list[Line]:
    if isinstance(node, TopK):
        return [node.source] if node.source else []
    return [node.line] if isinstance(node, Load | Gather) else []


def lines_written(node: Node) -> list[Line]:
    if isinstance(node, TopK):
        return [node.keys, node.indices]
    return [node.line] if isinstance(node, Store | Scatter | ReduceRows | Atomic) else []


def memories_written(node: Node) -> list[Memory]:
    """A user's device function may write any array that it is given."""
    if isinstance(node, PerThread):
        return [each for each in node.arguments if isinstance(each, Memory)]
    return [line.memory for line in lines_written(node)]
