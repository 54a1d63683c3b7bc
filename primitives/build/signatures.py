"""The types of a kernel's arguments, in terms that do not depend on a front end."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from coopbench.primitives.items.dtypes import ItemType

Order = Literal["C", "F", "A"]


@dataclass(frozen=True)
class ArrayType:
    """`order` is C or F for a contiguous array, as in NumPy, and A for any strides."""

    item: ItemType
    ndim: int
    order: Order

    def __str__(self) -> str:
        layout = {"C": "contiguous", "F": "Fortran-ordered", "A": "strided"}[self.order]
        return f"a {layout} {self.ndim}-D array of {self.item}"


@dataclass(frozen=True)
class ScalarType:
    """A number, passed by value, or a struct, passed by its address. With no item, it is None."""

    item: ItemType | None
    #: The enumeration that the number is a member of, if any.
    enum: type[Enum] | None = None

    def __str__(self) -> str:
        return self.enum.__name__ if self.enum else str(self.item)

    @property
    def parameter_count(self) -> int:
        """A complex number is passed as its two parts."""
        return 2 if self.item and self.item.kind == "c" else 1


@dataclass(frozen=True)
class TupleType:
    """`kind` is `tuple`, or a named tuple's class."""

    kind: type
    members: tuple["ArgumentType", ...]

    def __str__(self) -> str:
        return f"a tuple ({', '.join(map(str, self.members))})"


ArgumentType = ArrayType | ScalarType | TupleType
Signature = tuple[ArgumentType, ...]
