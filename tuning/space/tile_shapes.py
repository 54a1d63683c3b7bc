"""The sensible ways to share a tile kernel's programs among threads, and the order in which to try them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives.machine.targets import Arch, register_cap, round_up
from coopbench.primitives.policy.knobs import MIN_BLOCKS
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.tile.knobs import CLUSTER, ITEMS, LANES, PROGRAM_THREADS, SHAPE_KNOBS, THREADS, VECTOR
from coopbench.primitives.tile.lowering.layouts import MOST_SLOTS
from coopbench.primitives.tile.policies import objection
from coopbench.primitives.tile.survey import LONGEST_HELD, Survey
from coopbench.results.policy import Knobs

SHAPE_NAMES = tuple(knob.name for knob in SHAPE_KNOBS)

_BLOCKS_OF_WARPS = 32, 64, 128, 256, 512
_BLOCKS_OF_COLUMNS = 64, 128, 256, 512, 1024
_ITEMS_OF_PASSES = 4, 8, 16, 32
# A team whose size is no power of two is worth trying only if a tile fills this share of its slots.
_TIGHT_FILL = 0.9
# A block of a cluster must have this many items to be worth the cluster's barriers.
_LEAST_ITEMS_OF_BLOCK = 1024
# With this many threads in all, a large GPU is busy. Passes are not tried with under a sixteenth of them.
_BUSY_THREADS = 1 << 17
_MOST_PASSES_OF_LANES = 4
#: What a thread needs for addresses and counters, beside its items.
SPARE_REGISTERS = 16


class TeamShape(NamedTuple):
    """The values of a tile kernel's `SHAPE_KNOBS`, in their order."""

    threads: int
    block_threads: int
    blocks: int
    items: int
    vector: int

    @classmethod
    def of(cls, knobs: Knobs) -> "TeamShape":
        return cls(*(knobs[name] for name in SHAPE_NAMES))

    @property
    def knobs(self) -> dict[str, int]:
        return dict(zip(SHAPE_NAMES, self, strict=True))

    @property
    def team(self) -> int:
        return self.threads * self.blocks

    @property
    def capacity(self) -> int:
        return self.team * round_up(self.items, self.vector)


def sensible_shapes(
    survey: Survey, pins: Mapping[str, Sequence[Any]], untuned: TeamShape, arch: Arch
) -> list[TeamShape]:
    """The likeliest first. Each pinned value is among them, even if it makes no sense here."""
    valid = [
        shape
        for shape in dict.fromkeys(_all_shapes(survey, pins, untuned))
        if not objection(survey, {**shape.knobs, MIN_BLOCKS.name: 0}, arch)
    ]
    valid.sort(key=lambda shape: _doubt(survey, shape, untuned))
    shapes = [untuned, *(shape for shape in valid if _is_sensible(survey, shape))]
    for index, name in enumerate(SHAPE_NAMES):
        for value in pins.get(name, ()):
            if all(shape[index] != value for shape in shapes):
                shapes += [shape for shape in valid if shape[index] == value]
    return list(dict.fromkeys(shapes))


def _all_shapes(survey: Survey, pins: Mapping[str, Sequence[Any]], untuned: TeamShape) -> Iterator[TeamShape]:
    usual = survey.usual_vector
    likely = {untuned.vector, survey.vector_items, survey.skewed_vector, usual, max(usual // 2, 1)}
    vectors = pins.get(VECTOR.name) or sorted(likely)
    team_sizes = pins.get(PROGRAM_THREADS.name) or {*PROGRAM_THREADS.searched, *pins.get(THREADS.name, ())}
    for threads, blocks, vector in itertools.product(team_sizes, pins.get(CLUSTER.name, CLUSTER.searched), vectors):
        shares_block = survey.may_share_block(threads) and blocks == 1
        blocks_of_several = _BLOCKS_OF_COLUMNS if survey.takes_columns else _BLOCKS_OF_WARPS
        for block_threads in pins.get(THREADS.name) or (blocks_of_several if shares_block else [threads]):
            if block_threads == threads or (shares_block and block_threads % threads == 0):
                tight = round_up(math.ceil(survey.size / (threads * blocks)), vector)
                fewer = [items for items in _ITEMS_OF_PASSES if vector <= items < tight]
                for items in pins.get(ITEMS.name) or [*fewer, *[tight] * (tight <= MOST_SLOTS)]:
                    yield TeamShape(threads, block_threads, blocks, items, vector)


def _is_sensible(survey: Survey, shape: TeamShape) -> bool:
    size, is_round = survey.size, shape.threads.bit_count() == 1
    if shape.block_threads < WARP or registers_for(survey, shape) > register_cap(shape.block_threads, 1):
        return False
    if shape.blocks > 1:
        is_needed = survey.programs * shape.threads < 2 * _BUSY_THREADS or (survey.is_best_held and size > 8192)
        if not (is_needed and is_round and shape.threads >= 128 and size >= shape.blocks * _LEAST_ITEMS_OF_BLOCK):
            return False
    if shape.capacity >= size:
        fill = size / shape.capacity
        return shape.team == 1 or (fill > 1 / 2 if is_round else fill >= _TIGHT_FILL)
    if survey.held >= size or not is_round:
        return False
    has_too_few_lanes = shape.threads < WARP and (shape.threads < 4 or size > _MOST_PASSES_OF_LANES * shape.capacity)
    if has_too_few_lanes and not survey.takes_columns:
        return False
    return shape.team >= min(size // shape.items, _BUSY_THREADS // survey.programs, 1024) // 16


def registers_for(survey: Survey, shape: TeamShape) -> int:
    """The fewest with which a thread can hold its items of one tile."""
    return shape.items * max(survey.item_bytes, 2) // 4 + SPARE_REGISTERS


def _doubt(survey: Survey, shape: TeamShape, untuned: TeamShape) -> float:
    """How unlikely it is to be the best, in about the octaves by which its items differ from the untuned ones."""
    doubt = abs(math.log2(shape.items / untuned.items)) / 2 + 0.6 * (shape.vector != untuned.vector)
    if survey.takes_columns:
        doubt += abs(math.log2(shape.block_threads / shape.threads * untuned.threads / untuned.block_threads)) / 2
    elif shape.threads in LANES:
        doubt += abs(math.log2(shape.block_threads / (untuned.block_threads if untuned.threads in LANES else 128))) / 2
    if shape.capacity < survey.size:
        # Passes read such a tile twice, which one that a block can hold has no need of.
        doubt += (1 if survey.size > LONGEST_HELD else 1.5) if survey.is_best_held else 0.2
        doubt += math.log2(survey.size / shape.capacity) / 8
    else:
        doubt += 2 * (1 - survey.size / shape.capacity) + 0.3 * (shape.threads.bit_count() > 1)
    # Too few threads leave the GPU idle, and a cluster that is not needed for more of them only waits at barriers.
    idle_octaves = math.log2(min(_BUSY_THREADS / survey.programs, untuned.team) / shape.team)
    return doubt + max(idle_octaves, 0) / 2 + 0.6 * (shape.blocks > 1 and untuned.blocks == 1)


def spread_out(survey: Survey, shapes: Sequence[TeamShape], count: int) -> list[TeamShape]:
    """Some likely shapes that are unlike each other, and unlike the first, which is the untuned one."""
    places = np.log2([(each.team, each.items, each.blocks, each.block_threads, each.vector) for each in shapes])
    places *= 1, 1 / 2, 1 / 2, 1 / 4, 1 / 2
    doubts = np.array([_doubt(survey, each, shapes[0]) for each in shapes])
    picked, distances = [0], np.full(len(shapes), 1.5)
    while len(picked) < min(count, len(shapes)):
        distances = np.minimum(distances, np.abs(places - places[picked[-1]]).sum(axis=1))
        scores = doubts - distances
        scores[picked] = np.inf
        picked.append(int(np.argmin(scores)))
    return [shapes[index] for index in picked]
