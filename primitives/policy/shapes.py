"""Turns a partly given block shape into whole ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from coopbench.results.policy import Knobs

from .knobs import ITEMS, MAX_ITEMS, MAX_THREADS, MIN_BLOCKS, THREADS, thread_count

DEFAULT_TILE = 2048


@dataclass(frozen=True)
class BlockShape:
    """Threads, items and tile, each None where it is free. Any two fix the third."""

    threads: int | None = None
    items: int | None = None
    tile: int | None = None

    @property
    def knobs(self) -> dict[str, int]:
        """The threads and items, where they are not free."""
        return {knob.name: count for knob, count in ((THREADS, self.threads), (ITEMS, self.items)) if count}

    def completed(self) -> "BlockShape":
        threads, items, tile = self.threads, self.items, self.tile
        if tile is None:
            return BlockShape(threads, items, threads and items and threads * items)
        options = _splits(tile)
        matching = [(t, n) for t, n in options if threads in (None, t) and items in (None, n)]
        if not matching:
            given = " and ".join(f"{n} {what}" for n, what in ((threads, "threads"), (items, "items each")) if n)
            limits = f"at most {MAX_THREADS} threads of at most {MAX_ITEMS} items each"
            if not options:
                raise ValueError(f"tile_size={tile} cannot be split into {limits}. Use a tile such as 2048.")
            t, n = min(options, key=lambda split: _awkwardness(split[0], threads or THREADS.default))
            raise ValueError(f"tile_size={tile} cannot be split into {given}. Use {t} threads and {n} items.")
        return BlockShape(*matching[0], tile) if threads or items else self

    def with_default_tile(self) -> "BlockShape":
        """Fix a free tile at the default, or as near to it as the given threads or items allow."""
        if self.tile:
            return self
        if self.threads:
            return BlockShape(self.threads, min(round(DEFAULT_TILE / self.threads), MAX_ITEMS)).completed()
        if self.items:
            return BlockShape(
                min(2 ** round(math.log2(DEFAULT_TILE / self.items)), MAX_THREADS), self.items
            ).completed()
        return BlockShape(tile=DEFAULT_TILE)

    def near(self, threads: int, items: int) -> Iterator[tuple[int, int]]:
        """The whole shapes that agree with this one, nearest to the given one first."""
        if self.tile and not self.threads:
            yield from sorted(_splits(self.tile), key=lambda split: _awkwardness(split[0], threads))
        else:
            yield self.threads or threads, self.items or items


def moved_to_shape(knobs: Knobs, threads: int, items: int) -> dict[str, Any]:
    """The same knobs at another shape. A block of several dimensions stays, if it has that many threads."""
    moved = dict(knobs)
    if threads != thread_count(knobs):
        moved[THREADS.name] = threads
    if (threads, items) != (thread_count(knobs), knobs[ITEMS.name]):
        moved[ITEMS.name] = items
        # A register cap that suited one shape may make another spill.
        moved[MIN_BLOCKS.name] = MIN_BLOCKS.default
    return moved


def _splits(tile: int) -> list[tuple[int, int]]:
    return [(t, tile // t) for t in range(1, MAX_THREADS + 1) if tile % t == 0 and tile // t <= MAX_ITEMS]


def _awkwardness(threads: int, wanted: int) -> tuple[float, int]:
    """Distance from the wanted count, with a partly filled warp as bad as a factor of four."""
    return abs(math.log2(threads / wanted)) + 2 * (threads != wanted and threads % 32 != 0), threads
