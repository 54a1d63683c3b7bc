"""A set of knob values, and where it came from."""

from dataclasses import dataclass, field

from .entries import Entry, Knobs, Source, key_of

__all__ = ["Knobs", "Policy", "Source"]


@dataclass(frozen=True)
class Policy:
    """The knobs of a load, a collective and a store that belong together.

    Attributes:
        knobs: Values by name, such as ``items_per_thread`` or ``load_algorithm``.
        source: Where the knobs that you did not give are from: ``"measured"``, ``"estimated"`` or ``"default"``.
        match: How the table entry differs from what was asked. Empty if it does not.
        arch: The architecture that the lookup was for, if there was one.
        table: The file that the entry came from, if any.
    """

    knobs: Knobs
    source: Source = "default"
    match: str = ""
    arch: str | None = None
    table: str | None = None
    _entry: Entry | None = field(default=None, repr=False, compare=False)
    # Whether a kernel's author chose the tile's size, and no table did.
    _is_tile_given: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "knobs", dict(self.knobs))

    def __hash__(self) -> int:
        return hash((key_of(self.knobs), self.source))
