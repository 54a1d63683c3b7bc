"""Makes the nodes of one graph, and adds its statements to the block that is being read."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.runtime.plan import Argument
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.tile.graph import formulas, nodes
from coopbench.primitives.tile.graph.nodes import BOOL, INT64, Line, Memory, Node, Statement
from coopbench.primitives.tile.graph.program import Overlaps, may_overlap
from coopbench.primitives.tile.graph.ranges import Ranges
from coopbench.primitives.tile.names import Names

from .violations import find_violation

AnyStatement = TypeVar("AnyStatement", bound=Statement)
_GIVE_BOOLS = (*formulas.COMPARISONS, "isnan")
# The right operand that leaves an integer as it is.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "floor_divide": 1}


@dataclass
class Scope:
    """A block, with what holds at its end so far.

    Attributes:
        first_number: The nodes with lower numbers were made before it.
        conditions: What must be true for a program to get here. None stands for something that cannot be told.
        known: The results of its statements that may be used again.
    """

    first_number: int
    is_loop: bool
    conditions: list[Node | None]
    block: list[Statement] = field(default_factory=list)
    known: dict[Hashable, Any] = field(default_factory=dict)


class Builder:
    """Equal pure nodes are one object.

    Attributes:
        place: The user's line that is being read.
        has_one_chunk: Whether `tile.chunks` gives its whole range at once.
        checks_only_asserts: Whether the caller vouches for all the kernel's indices and lengths.
    """

    #: Reads a call of any function, from a list of its arguments and a dict of its keywords. The reader sets it.
    call: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]

    def __init__(self, place: nodes.Place, grid: tuple[Size, Size, Size], overlaps: Overlaps) -> None:
        self.place = place
        self.overlaps = overlaps
        self.names = Names()
        self.arguments: dict[str, Argument] = {}
        self.ranges = Ranges()
        self.chunk = nodes.ChunkLength(dtype=INT64)
        self.has_one_chunk = False
        self.checks_only_asserts = False
        self.is_in_item_function = False
        self._pure: dict[Hashable, Any] = {}
        self.counts = [nodes.Given(f"programs_{axis}", count, dtype=INT64) for axis, count in enumerate(grid)]
        self.program_ids = [nodes.ProgramId(axis, count, dtype=INT64) for axis, count in enumerate(self.counts)]
        self.axes_read: set[int] = set()
        self.scopes = [Scope(0, False, [])]

    def once(self, key: Hashable, made: Any) -> Any:
        """The first value that was made for this key."""
        return self._pure.setdefault(key, made)

    def constant(self, value: Any, dtype: DType = INT64) -> Node:
        with np.errstate(all="ignore"):
            item = np.array(value, dtype)
        constant: Node = self.once((item.tobytes(), dtype), nodes.Constant(item[()], dtype=dtype))
        return constant

    def position(self, length: Node) -> Node:
        position: Node = self.once(length, nodes.Position(dtype=INT64, length=length))
        return position

    def apply(
        self,
        function: str,
        *given: Node | int,
        dtype: DType | None = None,
        detail: Any = None,
        length: Node | None = None,
    ) -> Node:
        """An `int` takes the type of the last node. So does the result, unless it is a bool or `dtype` is given."""
        own = next(each.dtype for each in reversed(given) if isinstance(each, Node))
        operands = tuple(each if isinstance(each, Node) else self.constant(each, own) for each in given)
        dtype = dtype or (BOOL if function in _GIVE_BOOLS else own)
        lengths = [each.length for each in operands if each.length]
        # Of several lengths that are checked to be equal, the plan knows the most of one that it has exactly.
        length = length or min(lengths, key=lambda each: self.ranges.exact(each) is None, default=None)
        node = nodes.Apply(function, operands, detail, dtype=dtype, length=length)
        constants = [each.value for each in operands if isinstance(each, nodes.Constant)]
        if len(constants) == len(operands) and length is None and function != "call":
            return self.constant(formulas.in_numpy(node, constants), dtype)
        if own == INT64 and function in _NEUTRAL and (other := self._beside_neutral(function, *operands)):
            return other
        found: Node = self.once((function, operands, dtype, detail, length), node)
        return found

    def _beside_neutral(self, function: str, first: Node, second: Node) -> Node | None:
        neutral = self.constant(_NEUTRAL[function])
        if second is neutral:
            return first
        return second if first is neutral and function in ("add", "multiply") else None

    def is_between(self, node: Node, low: Node | int, high: Node | int, *, includes_high: bool = True) -> Node:
        is_below = self.apply("less_equal" if includes_high else "less", node, high)
        return self.apply("logical_and", self.apply("greater_equal", node, low), is_below)

    def size_of(self, shape: Sequence[Node]) -> Node:
        size = self.constant(1)
        for length in shape:
            size = self.apply("multiply", size, length)
        return size

    def cast(self, node: Node, dtype: DType) -> Node:
        if node.dtype == dtype:
            return node
        if node.dtype.names or dtype.names:
            raise TypeError(f"{node.dtype} does not convert to {dtype}.")
        return self.apply("cast", node, dtype=dtype)

    def filled(self, node: Node, length: Node) -> Node:
        """A tile that has the scalar in each place. A tile stays as it is."""
        return node if node.length else self.apply("identity", node, length=length)

    def least(self, first: Node, second: Node | int) -> Node:
        """`minimum` for index arithmetic, which leaves out a bound that the arguments show to be idle."""
        second = self.constant(second) if isinstance(second, int) else second
        if first is second or self.ranges.is_sure(self.apply("less_equal", first, second)):
            return first
        is_second = self.ranges.is_sure(self.apply("less_equal", second, first))
        return second if is_second else self.apply("minimum", first, second)

    def most(self, first: Node, second: int) -> Node:
        if self.ranges.is_sure(self.apply("greater_equal", first, second)):
            return first
        return self.apply("maximum", first, second)

    def add(self, statement: AnyStatement, scope: Scope | None = None) -> AnyStatement:
        statement.place = self.place
        (scope or self.scopes[-1]).block.append(statement)
        for memory in nodes.memories_written(statement):
            self._forget_lines_in(memory)
        return statement

    def _forget_lines_in(self, written: Memory) -> None:
        for scope in self.scopes:
            for key, known in list(scope.known.items()):
                if isinstance(known, Line) and may_overlap(known.memory, written, self.overlaps):
                    del scope.known[key]

    def remember(self, key: Hashable, result: Any) -> None:
        self.scopes[-1].known[key] = result

    def recall(self, key: Hashable) -> Any:
        """None if no statement that is sure to have run has that result."""
        is_in_loop = False
        for scope in reversed(self.scopes):
            found = scope.known.get(key)
            # The rest of a loop's body is not read yet, and may write to an argument.
            if found is not None and not (is_in_loop and isinstance(found, Line) and found.memory.view):
                return found
            is_in_loop |= scope.is_loop
        return None

    @contextlib.contextmanager
    def within(self, scope: Scope) -> Iterator[Scope]:
        self.scopes.append(scope)
        try:
            yield scope
        finally:
            self.scopes.pop()

    def branch(self, condition: Node | None) -> contextlib.AbstractContextManager[Scope]:
        return self.within(Scope(nodes.next_number(), False, [condition]))

    def new_buffer(self, name: str, dtype: DType, length: Node) -> Line:
        """Memory that each program has to itself."""
        memory = Memory(self.names.new(name), dtype, length=length)
        return Line(memory, (None,), self.constant(0), self.constant(1), length)

    def require(self, condition: Node, error: type[Exception], message: str, **shown: Node) -> None:
        """Refuse the call if its arguments show that the condition fails. If they cannot tell, the kernel checks it."""
        if self.checks_only_asserts and error is not AssertionError:
            return
        path = [each for scope in self.scopes for each in scope.conditions]
        if self.ranges.is_sure(condition) or condition in path or self.recall(("holds", condition)):
            return
        if found := find_violation(condition, path, self.chunk):
            values = {name: found.exact(node) for name, node in shown.items()}
            facts = [f"the {name.replace('_', ' ')} is {value}" for name, value in values.items() if value is not None]
            raise error(_with_facts(message, facts))
        file, line, function, _ = self.place
        self.add(nodes.Check(condition, f"{function} ({Path(file).name}, line {line}): {message}"))
        self.remember(("holds", condition), True)

    def require_equal_lengths(self, first: Node, second: Node, message: str) -> None:
        if not self.ranges.are_equal(first, second):
            equal = self.apply("equal", first, second)
            self.require(equal, ValueError, message, first_length=first, second_length=second)


def _with_facts(message: str, facts: Sequence[str]) -> str:
    """They end its first sentence, which gives the cause."""
    cause, _, remedy = f"{message} ".partition(". ")
    return f"{cause}: {', and '.join(facts)}. {remedy}".rstrip() if facts else message
