"""Turns what is known before a study starts into `Advice` for its sampler."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.policy.knobs import ITEMS, MAX_ITEMS, THREADS
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.configurations import Rows, Space
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.space.untuned import from_wrappers_tables

from .estimator.ranking import Estimator
from .prior import Prior
from .samplers.base import Advice

# The threads per block and items per thread that people most often pin, so that the tables should cover them.
_COMMON_SHAPES = list(itertools.product((256, 128, 512, 64), (8, 4, 16, 32)))
# The base-2 logarithms of a block shape that is often good: 128 threads with about 11 items each.
_TYPICAL_LOG2_SHAPE = 7, 3.5
# A tile kernel's search starts with this many shapes, unless they are over half of its trials.
_TILE_SHAPES = 22


def advise(
    space_builder: SpaceBuilder, space: Space, prior: Prior | Estimator, extra_tiles: Sequence[int], guess_count: int
) -> Advice:
    """Advice with up to `guess_count` guesses. `extra_tiles` are tile sizes that will get winners of their own."""
    all_tiles = _tile_sizes(space, slice(None))
    rows_of_extra_tiles = [np.flatnonzero(all_tiles == tile) for tile in extra_tiles]
    min_log_tile = np.log2(all_tiles.min())
    log_tile_range = max(np.log2(all_tiles.max()) - min_log_tile, 1)

    def guesses() -> list[int]:
        sources = [prior.suggest(rows, guess_count) for rows in (np.arange(len(space)), *rows_of_extra_tiles)]
        # In a measured study, a kernel's guesses also come from the tables of its wrappers.
        if isinstance(prior, Prior) and not space_builder.workload.collective:
            sources.append(_guesses_from_tables(space_builder, space, guess_count // 2))
        return _interleave(sources)[:guess_count]

    def features(rows: Rows) -> list[NDArray[np.float64]]:
        tiles = _tile_sizes(space, rows)
        scaled_log_tile = (np.log2(tiles) - min_log_tile) / log_tile_range
        # A tile that divides the size takes the fast path for full tiles. No single knob shows which tiles do.
        divides_size = np.where((space_builder.size or 0) % tiles == 0, 0.5, 0.0)
        if prior.is_empty:
            return [scaled_log_tile, divides_size]
        return [scaled_log_tile, divides_size, prior.predict_rows(rows)]

    # The extra tiles get every other turn, and the common shapes take the turns between.
    regions = []
    for (threads, items), tile_rows in itertools.product(_COMMON_SHAPES, rows_of_extra_tiles):
        shape_rows = space.where({THREADS.name: threads, ITEMS.name: items})
        regions += [rows for rows in (tile_rows, shape_rows) if rows.size]

    defaults = space_builder.defaults
    minor_defaults = {name: defaults[name] for name in space_builder.minor if defaults[name] in space.parameters[name]}
    return Advice(guesses, features, regions, core=space.where(minor_defaults))


def advise_on_tiles(tile_space: TileSpace, space: Space, max_trials: int) -> Advice:
    """No table or earlier study has a say, since a tile kernel's best knobs depend on its own steps and width."""

    def guesses() -> Iterable[int]:
        for knobs in tile_space.first_guesses(min(_TILE_SHAPES, max_trials // 2 + 1)):
            yield from space.where(knobs).tolist()

    return Advice(guesses, refined=tile_space.refined)


def _tile_sizes(space: Space, rows: Rows | slice) -> NDArray[np.int64]:
    tiles: NDArray[np.int64] = space.column(THREADS.name, rows) * space.column(ITEMS.name, rows)
    return tiles


def _guesses_from_tables(space_builder: SpaceBuilder, space: Space, shape_count: int) -> list[int]:
    """The rows that the tables of the kernel's wrappers suggest, at the block shapes likeliest to suit the size."""

    def likeliest_first(shape: tuple[int, int]) -> tuple[bool, int, float]:
        threads, items = shape
        leaves_partial_tile = (space_builder.size or 0) % (threads * items) != 0
        non_powers_of_two = [number for number in shape if number.bit_count() > 1]
        distance_from_typical = float(np.abs(np.log2(shape) - _TYPICAL_LOG2_SHAPE).sum())
        return leaves_partial_tile, len(non_powers_of_two), distance_from_typical

    # Each shape is packed into one integer, since NumPy finds distinct integers far faster than distinct pairs.
    radix = MAX_ITEMS + 1
    packed_shapes = np.unique(space.column(THREADS.name) * radix + space.column(ITEMS.name))
    shapes = sorted((divmod(int(packed), radix) for packed in packed_shapes), key=likeliest_first)
    rows: list[int] = []
    for threads, items in shapes[:shape_count]:
        if knobs := from_wrappers_tables(space_builder, {THREADS.name: threads, ITEMS.name: items}):
            rows += space.where(space_builder.nearest(knobs)).tolist()
    return rows


def _interleave(sources: Iterable[Sequence[int]]) -> list[int]:
    """The first row of each source, then the second of each, and so on, without repeats."""
    rows = itertools.chain.from_iterable(itertools.zip_longest(*sources))
    return list(dict.fromkeys(row for row in rows if row is not None))
