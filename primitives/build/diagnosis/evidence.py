"""What the findings are made from, and what one is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from coopbench.primitives.items.dtypes import ItemType


@dataclass(frozen=True)
class Finding:
    """Something in a kernel's code that is likely to make it slow.

    Attributes:
        kind: ``"float64"``, ``"narrow_access"``, ``"spills"``, ``"local_array"`` or ``"occupancy"``.
        problem: What the code shows.
        remedy: What to change.
    """

    kind: Literal["float64", "narrow_access", "spills", "local_array", "occupancy"]
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"


class ArrayArgument(NamedTuple):
    """`is_left_to_collective` is set if a wrapper such as a top-k moves its items, so the kernel cannot say how."""

    name: str
    item: ItemType
    is_left_to_collective: bool = False


class Evidence(NamedTuple):
    """What a cubin does not tell of its kernel. Getting it takes a second lowering and link, so no build does that.

    Attributes:
        ptx: After link-time optimisation.
        is_optimised: Whether the wrappers are inlined and the code is optimised, which debug=True prevents.
        is_built_in: Whether it is the kernel of one of coopbench's own workloads or operations.
        arrays: The array arguments, by the numbers of the entry point's parameters that have their addresses.
        unit_strides: The numbers of the parameters that are 1 in every launch, since an array is contiguous.
        tile_items: The types of the local arrays that it gives to wrappers.
        float64_variables: The kernel's own variables and arguments that the compiler has typed as float64.
        needs_blocked_tile: Whether some collective needs each thread to hold consecutive items.
        register_limit: The option that caps its registers below what its block would allow, if one does.
    """

    ptx: str
    is_optimised: bool
    is_built_in: bool
    arrays: Mapping[int, ArrayArgument]
    unit_strides: tuple[int, ...]
    tile_items: tuple[ItemType, ...]
    float64_variables: tuple[str, ...]
    needs_blocked_tile: bool
    register_limit: str | None
