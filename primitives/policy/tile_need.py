"""What a call asks of a kernel's block shape, for the kernel to cover the call's arrays."""

import math
from dataclasses import dataclass

from coopbench.results.policy import Knobs

from .knobs import ITEMS, thread_count, tile_size


@dataclass(frozen=True)
class TileNeed:
    """The least tile, threads and items per thread, and a length that the tile must divide. Any tile divides 0."""

    tile: int = 1
    threads: int = 1
    items: int = 1
    length: int = 0

    def __or__(self, other: "TileNeed") -> "TileNeed":
        least = map(max, (self.tile, self.threads, self.items), (other.tile, other.threads, other.items))
        return TileNeed(*least, length=math.gcd(self.length, other.length))  # type: ignore[misc]

    def misfit(self, shape: Knobs) -> tuple[float, bool]:
        """Orders shapes by how nearly they meet the need. All those that meet it tie."""
        threads, items = thread_count(shape), shape[ITEMS.name]
        too_small = max(self.tile / (threads * items), self.threads / threads, self.items / items, 1)
        return too_small, self.length % (threads * items) != 0

    def is_met_by(self, shape: Knobs) -> bool:
        return self.misfit(shape) == (1, False)

    def as_far_as(self, knobs: Knobs) -> "TileNeed":
        """The part of it that these knobs meet."""
        least = {unit: min(getattr(self, unit), size) for unit, size in shape_sizes(knobs).items()}
        return TileNeed(**least, length=0 if self.length % tile_size(knobs) else self.length)


NO_NEED = TileNeed()


def shape_sizes(knobs: Knobs) -> dict[str, int]:
    """By the names of the fields of `TileNeed`."""
    return {"tile": tile_size(knobs), "threads": thread_count(knobs), "items": knobs[ITEMS.name]}
