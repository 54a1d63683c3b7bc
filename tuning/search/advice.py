"""What the tuner knows about a study beforehand, put as a sampler can use it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.knobs import ITEMS, MAX_ITEMS, THREADS
from coopbench.tuning.policy_choice import from_wrappers_tables
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.configurations import Rows, Space

from .prior import Prior
from .samplers.base import Advice

# People often fix the shape, and these are the ones that they pick.
_COMMON_SHAPES = list(itertools.product((256, 128, 512, 64), (8, 4, 16, 32)))


def advise(space_builder: SpaceBuilder, space: Space, prior: Prior, more_tiles: Sequence[int], guesses: int) -> Advice:
    """`more_tiles` are to get winners of their own."""

    def tiles(rows: Rows | slice = slice(None)) -> NDArray[Any]:
        tile: NDArray[Any] = space.column(THREADS.name, rows) * space.column(ITEMS.name, rows)
        return tile

    every_tile = tiles()
    regions = [np.flatnonzero(every_tile == tile) for tile in more_tiles]
    least, most = np.log2(every_tile.min()), np.log2(every_tile.max())

    def suggest() -> list[int]:
        lists = [prior.suggest(rows, guesses) for rows in (np.arange(len(space)), *regions)]
        if not space_builder.workload.collective:
            lists.append(_from_tables(space_builder, space, guesses))
        return _in_turns(lists)[:guesses]

    def features(rows: Rows) -> list[NDArray[Any]]:
        # A tile that divides the size takes the fast path for full tiles. Such shapes are few and far apart.
        tile = tiles(rows)
        known = [(np.log2(tile) - least) / max(most - least, 1), ((space_builder.size or 0) % tile == 0) / 2]
        return known if prior.is_empty else [*known, prior.rank(rows)]

    shapes = [space.where({THREADS.name: t, ITEMS.name: n}) for t, n in _COMMON_SHAPES] if regions else []
    turns = [rows for shape in shapes for region in regions for rows in (region, shape) if rows.size]
    plain = {
        name: space_builder.defaults[name]
        for name in space_builder.minor
        if space_builder.defaults[name] in space.parameters[name]
    }
    return Advice(suggest, features, turns, core=space.where(plain))


def _from_tables(space_builder: SpaceBuilder, space: Space, count: int) -> list[int]:
    """What the wrappers' own tables say, at the shapes that are likeliest to suit the size."""
    packed = np.unique(space.column(THREADS.name) * (MAX_ITEMS + 1) + space.column(ITEMS.name))

    def unlikeliness(shape: tuple[int, int]) -> tuple[bool, int, float]:
        odd = sum(number.bit_count() > 1 for number in shape)
        return (
            (space_builder.size or 0) % (shape[0] * shape[1]) != 0,
            odd,
            float(np.abs(np.log2(shape) - (7, 3.5)).sum()),
        )

    shapes = sorted((divmod(int(both), MAX_ITEMS + 1) for both in packed), key=unlikeliness)
    found = (from_wrappers_tables(space_builder, {THREADS.name: t, ITEMS.name: n}) for t, n in shapes[: count // 2])
    return [int(row) for knobs in found if knobs for row in space.where(space_builder.nearest(knobs))]


def _in_turns(lists: Iterable[Sequence[int]]) -> list[int]:
    return list(dict.fromkeys(row for rows in itertools.zip_longest(*lists) for row in rows if row is not None))
