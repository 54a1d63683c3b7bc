"""Search spaces with every valid point listed up front."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.policies import all_knobs
from coopbench.primitives.primitive import Primitive
from coopbench.primitives.shapes import Shape
from coopbench.primitives.targets import STATIC_SHARED_BYTES, Arch, register_cap
from coopbench.results.policy import Knobs

Rows = NDArray[np.intp]

# What a thread needs for addresses and counters, beside its items.
_SPARE_REGISTERS = 16


class Space:
    """Configurations as rows of `codes`, each code an index into one parameter's values."""

    def __init__(self, parameters: Mapping[str, Sequence[Any]], codes: NDArray[np.int16]) -> None:
        self.parameters = {name: tuple(values) for name, values in parameters.items()}
        self.codes = np.asfortranarray(codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> dict[str, Any]:
        pairs = zip(self.parameters.items(), self.codes[row], strict=True)
        return {name: values[code] for (name, values), code in pairs}

    def column(self, name: str, rows: Rows | slice = slice(None)) -> NDArray[Any]:
        return np.array(self.parameters[name])[self.codes[rows, list(self.parameters).index(name)]]

    def where(self, knobs: Knobs) -> Rows:
        """The rows that have all these values."""
        matches = np.ones(len(self), bool)
        for codes, (name, values) in zip(self.codes.T, self.parameters.items(), strict=True):
            if name in knobs:
                matches &= codes == (values.index(knobs[name]) if knobs[name] in values else -1)
        return np.flatnonzero(matches)

    def distances(self, row: int) -> NDArray[np.int8]:
        """In how many parameters each row differs from this one."""
        total = np.zeros(len(self), np.int8)
        for codes in self.codes.T:
            total += codes != codes[row]
        return total


def space_for(primitive: Primitive, tile: int | None, arch: Arch, include: Iterable[Knobs] = ()) -> Space:
    """Every distinct, valid configuration of the primitive's workload, and those in `include`.

    Scratch stays within the static limit, so that a winner builds for any GPU.
    """
    include = list(include)
    members = primitive.pipeline()
    shapes = _shapes(primitive, tile)
    values = {knob.name: {*knob.searched} for knob in all_knobs(primitive)}
    values[THREADS.name], values[ITEMS.name] = map(set, zip(*shapes, strict=True))
    parameters = {name: sorted(known | {knobs[name] for knobs in include}) for name, known in values.items()}
    code = {name: {value: index for index, value in enumerate(known)} for name, known in parameters.items()}

    blocks = []
    for threads, items in shapes:
        shape = {THREADS.name: threads, ITEMS.name: items}
        options = [_options(member, shape) for member in members]
        if not all(options):
            continue
        # Each member's options are independent given the shape, so their product is taken in NumPy.
        picks = np.indices([len(choices) for choices in options]).reshape(len(options), -1)
        chosen = [
            np.array([[*(code[name][value] for name, value in knobs.items()), scratch] for knobs, scratch in choices])[
                pick
            ]
            for choices, pick in zip(options, picks, strict=True)
        ]
        scratch = np.max([part[:, -1] for part in chosen], axis=0)
        own = np.hstack([part[:, :-1] for part in chosen]).astype(np.int16)
        for bound in _bounds(threads, items * max(primitive.dtype.size // 4, 1), arch):
            fitting = [size for size in np.unique(scratch) if arch.resident_blocks(threads, 0, size) >= bound]
            rows = own[scratch <= max(fitting, default=-1)]
            head = [code[THREADS.name][threads], code[ITEMS.name][items], code[MIN_BLOCKS.name][bound]]
            blocks.append(np.hstack([np.tile(np.array(head, np.int16), (len(rows), 1)), rows]))

    space = Space(parameters, np.vstack([np.empty((0, len(parameters)), np.int16), *blocks]))
    missing = {tuple(code[name][knobs[name]] for name in code) for knobs in include if not space.where(knobs).size}
    return Space(parameters, np.vstack([space.codes, *(np.array(row, np.int16) for row in sorted(missing))]))


def _shapes(primitive: Primitive, tile: int | None) -> list[tuple[int, int]]:
    if tile is None:
        return list(itertools.product(THREADS.searched, ITEMS.searched))
    splits = list(Shape(tile=tile).completed().near(THREADS.default, ITEMS.default))
    splits = [(t, n) for t, n in splits if _options(primitive, {THREADS.name: t, ITEMS.name: n})] or splits
    # Far more items than this take minutes to compile, and spill anyway.
    sensible = [split for split in splits if split[1] <= max(ITEMS.searched)] or splits
    return [split for split in sensible if split[0] % 32 == 0] or sensible


def _options(member: Primitive, shape: Knobs) -> list[tuple[dict[str, Any], int]]:
    """A primitive's distinct, valid knobs at one shape, each with its scratch."""
    found = []
    for values in itertools.product(*(knob.searched for knob in member.knobs)):
        own = {knob.name: value for knob, value in zip(member.knobs, values, strict=True)}
        knobs = {**shape, **own}
        if member.objection(knobs) or member.is_duplicate(knobs):
            continue
        if (scratch := member.scratch_bytes(knobs)) <= STATIC_SHARED_BYTES:
            found.append((own, scratch))
    return found


def _bounds(threads: int, item_registers: int, arch: Arch) -> list[int]:
    """The launch bounds that differ in effect, and that leave room for a thread's items."""

    by_cap: dict[int, int] = {}
    for blocks in MIN_BLOCKS.searched:
        cap = register_cap(threads, blocks)
        if 0 < blocks <= arch.resident_blocks(threads, 0, 0) and cap >= item_registers + _SPARE_REGISTERS:
            by_cap.setdefault(cap, blocks)
    return [0, *by_cap.values()]
