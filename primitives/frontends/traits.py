"""What the analysis of a kernel needs to know of a wrapper, and the changes that it may ask of one."""

from dataclasses import dataclass
from typing import Literal

from coopbench.primitives.items.structs import DType

Arrangement = Literal["blocked", "striped", "vector_striped"]

#: The knobs, which no table has, through which a primitive learns those fields of its call's `Repair`.
RUN, CHECKS_DATA = "run", "checks_data"


@dataclass(frozen=True)
class Traits:
    """A wrapper, with its knobs.

    Attributes:
        threads: How many threads make a call together.
        takes: The arrangement of the tile that it is given.
        gives: The arrangement of the tile that it writes.
        run: How many consecutive items a thread holds of a `vector_striped` tile.
        is_tile_given: Whether the kernel's author chose the tile's size, so that no table can change it.
        follows_striped_load: Whether it was built from the policy of a striped load.
        ignores_order: Whether its result is the same for any arrangement of its tile.
        ignores_zeros: Whether its result is the same with more zeros in its tile.
        takes_largest: Whether its operator is `max`.
        shares_result: Whether the threads all get the same result, in a call on a tile.
        struct_result: The dtype of its result, if that is a struct.
        takes_look_back_state: Whether its `state` must be zeros when the kernel starts.
    """

    threads: int
    is_warp: bool
    tile_size: int
    role: Literal["load", "store", "reduce", "scan", "sort", "scatter", "other"] = "other"
    takes: Arrangement = "blocked"
    gives: Arrangement = "blocked"
    run: int = 1
    is_tile_given: bool = False
    follows_striped_load: bool = False
    ignores_order: bool = False
    ignores_zeros: bool = False
    takes_largest: bool = False
    shares_result: bool = True
    struct_result: DType | None = None
    takes_look_back_state: bool = False


@dataclass(frozen=True)
class Repair:
    """How one call of a wrapper differs from what the kernel's source says.

    Attributes:
        run: The run of a striped tile, for a load or store that must agree with others, or for a reduction that must
            find the tile's padding.
        is_blocked: Whether a `vector_striped` load or store takes the blocked arrangement instead.
        adds_valid: Whether the call is given the count of a load as `valid`.
        checks_arrival: Whether it first checks that all the threads of its group have come.
        checks_data: Whether a load checks that its tile holds all of its array, and a scatter that its ranks fit.
    """

    run: int | None = None
    is_blocked: bool = False
    adds_valid: bool = False
    checks_arrival: bool = False
    checks_data: bool = False


NO_REPAIR = Repair()
