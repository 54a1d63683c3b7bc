"""What the analysis knows of a value in a kernel, before the kernel has any arguments."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.structs import DType

#: The `shared_by` of a value that is the same in every thread of a block.
WHOLE_BLOCK = 1 << 20
BLOCK_INDICES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")

#: The functions that the analysis computes with. Each takes and gives integers or truth values.
ARITHMETIC = frozenset(
    {
        *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg),
        *(operator.lshift, operator.rshift, operator.and_, operator.or_, operator.not_),
        *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
        *(min, max),
    }
)
DIVISIONS = (operator.floordiv, operator.mod)

#: A statement's number in its function, after those of the calls of device functions that lead to it.
Path = tuple[int, ...]


class Op(Enum):
    """How a value is made. The comments list its `parts`."""

    CONSTANT = auto()  # A Python object
    ARGUMENT = auto()  # Its position
    CUDA = auto()  # A name in the `cuda` module, such as "local.array"
    APPLY = auto()  # A function, then its operands
    TUPLE = auto()  # Its members
    SLICE = auto()  # The start, the stop and the step
    INDEX = auto()  # An array or a tuple, and an index
    ATTRIBUTE = auto()  # A value and a name
    LENGTH = auto()  # An array, and an axis or None for all its items
    RANGE = auto()  # The start, the stop and the step
    LOOP = auto()  # A range. The value is the loop's variable.
    HAS_NEXT = auto()  # A loop
    LOCAL_ARRAY = auto()  # The path of its allocation, and its length
    SHARED_ARRAY = auto()  # Its length
    CARRIED = auto()  # The arrays that it may be. The value changes from one iteration of a loop to the next.
    UNKNOWN = auto()  # The arrays that it may be


class Source(Enum):
    """What a value may be computed from, beside the variables of `range` loops and the places of threads and blocks."""

    MEMORY = auto()
    #: A variable that is assigned in several places.
    VARIABLE = auto()
    CALL = auto()
    #: The count that a load gives. It comes with `CALL`.
    LOAD = auto()


FROM_VARIABLE = frozenset({Source.VARIABLE})


class Padding(NamedTuple):
    """What a tile holds past the end of the array that it came from.

    Attributes:
        loaded_into: The local arrays whose latest loads tell how many of its items are real. It is empty if the
            kernel has chosen what the other slots hold, as with `fill`.
        is_zero: Whether those slots still hold zeros.
        is_magnitude: Whether no real item is below zero.
        loader: Describes the load that gave the tile its arrangement.
    """

    loaded_into: frozenset[Path] = frozenset()
    is_zero: bool = False
    is_magnitude: bool = False
    loader: Traits | None = None


@dataclass(frozen=True)
class Slot:
    """Marks a value that is computed from the slot at `index` of some tiles."""

    padding: Padding
    index: "Value"


@dataclass(eq=False, slots=True)
class Value:
    """Two values are known to be equal only if they are one object.

    Attributes:
        shared_by: How many consecutive threads have the same value.
        sources: Each `Source`, loop and name such as "threadIdx.x" that it is computed from.
        struct: Set if it may be the struct that a wrapper's call gave. It is that wrapper, and the struct's dtype.
        choices: For a variable that branches give different values: each of those, with the guards that lead to it.
    """

    op: Op
    parts: tuple[Any, ...] = ()
    shared_by: int = WHOLE_BLOCK
    sources: frozenset[Any] = frozenset()
    slot: Slot | None = None
    struct: tuple[Any, DType] | None = None
    choices: tuple[tuple["Value", tuple["Guard", ...]], ...] = ()

    @property
    def constant(self) -> Any:
        """None unless it is a constant."""
        return self.parts[0] if self.op is Op.CONSTANT else None

    @property
    def is_none(self) -> bool:
        return self.op is Op.CONSTANT and self.parts[0] is None

    @property
    def is_local_array(self) -> bool:
        """Whether it is one, or a slice of one."""
        return self.op is Op.LOCAL_ARRAY or (self.root.op is Op.LOCAL_ARRAY and bool(slices_of(self)))

    @property
    def root(self) -> "Value":
        """The array that it is a part of."""
        return self.parts[0].root if self.op in (Op.INDEX, Op.ATTRIBUTE) else self


class Guard(NamedTuple):
    """A condition that must have some outcome for a statement to run."""

    condition: Value
    outcome: bool


def constant(value: Any) -> Value:
    return Value(Op.CONSTANT, (value,))


def derived(op: Op, *parts: Any, **more: Any) -> Value:
    """A value that varies as its parts do."""
    values = [part for part in parts if isinstance(part, Value)]
    return Value(op, parts, **{"shared_by": shared_by(values), "sources": sources_of(values), **more})


def shared_by(values: Iterable[Value]) -> int:
    return min((value.shared_by for value in values), default=WHOLE_BLOCK)


def sources_of(values: Iterable[Value]) -> frozenset[Any]:
    return frozenset().union(*(value.sources for value in values))


def index_parts(index: Value) -> tuple[Value, ...]:
    """An index's part for each axis."""
    return index.parts if index.op is Op.TUPLE else (index,)


def slices_of(array: Value) -> list[Value]:
    """The slices that cut this array out of its root."""
    if array.op is not Op.INDEX:
        return []
    whole, index = array.parts
    return [*slices_of(whole), *(part for part in index_parts(index) if part.op is Op.SLICE)]


def trip_count(loop: Value) -> int | None:
    """None unless the loop's range is constant."""
    start, stop, step = (part.constant for part in loop.parts[0].parts)
    return len(range(start, stop, step)) if step and {type(start), type(stop), type(step)} == {int} else None
