"""Works out a kernel's valid configurations from the wrappers that it builds."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.knobs import ITEMS, MIN_BLOCKS, SHAPE_KNOBS, THREADS, Knob, thread_count
from coopbench.primitives.policies import parse_tile
from coopbench.primitives.shapes import BlockShape
from coopbench.primitives.targets import Arch, register_cap
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.callbacks import Callback
from coopbench.tuning.workload import TILE, Workload, names_for

from .configurations import MAX_PARAMETERS, MAX_POINTS, Codes, Space
from .wrapper_groups import Use, groups, listener

# What a thread needs for addresses and counters, beside its items.
_SPARE_REGISTERS = 16
_PROBED_VALUES = 8
_PROBED_SHAPES = 8
_MAX_BRANCHES = 256
_SHAPE = (THREADS.name, ITEMS.name)


@dataclass(frozen=True)
class Branch:
    """The wrappers that the kernel builds, and its parameters, when some of its own knobs have these values."""

    own: Knobs
    uses: Sequence[Use]
    parameters: Sequence[str]


@dataclass(frozen=True)
class _Slab:
    """A product of independent choices. Each factor is some names, and the tuples of values that they may have."""

    factors: Sequence[tuple[Sequence[str], Sequence[Sequence[Any]]]]

    @property
    def size(self) -> int:
        return math.prod(len(options) for _, options in self.factors)


class SpaceBuilder:
    """The configurations of one workload for one dtype, size and architecture."""

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, arch: Arch) -> None:
        self.workload, self.dtype, self.size, self.arch = workload, dtype, size, arch
        self._pin = dict(workload.pin)
        for knob in SHAPE_KNOBS:
            self._parse_pin(knob)
        for tile in self._pin.get(TILE, ()):
            parse_tile(tile)
        self.branches = self._find_branches()
        free = {knob.name: knob for branch in self.branches for use in branch.uses for knob in use.free}
        self._check_names(free)
        for knob in free.values():
            self._parse_pin(knob)
        self._values = {name: self._pin.get(name, knob.searched) for name, knob in free.items()} | dict(workload.knobs)
        stock = {knob.name: knob.default for knob in (*SHAPE_KNOBS, *free.values())}
        #: CUB's defaults and the first of the kernel's own values, whether or not they are valid here.
        self.defaults = stock | {name: values[0] for name, values in workload.knobs.items()}
        self.minor = [knob.name for knob in (MIN_BLOCKS, *free.values()) if knob.minor]
        for constraint in workload.constraints:
            constraint.pick(self._names(self.defaults))

    def space(self) -> Space:
        slabs, count = [], 0
        for branch in self.branches:
            for slab in (slab for shape in self._shapes(branch) for slab in self._slabs(branch, shape)):
                slabs.append(slab)
                count = self._within_limit(count + slab.size)
        if not len(space := self._listed(slabs)):
            raise self._no_configuration()
        return space

    def nearest(self, wanted: Knobs) -> dict[str, Any]:
        """The valid configuration that is most like `wanted`. Only a shape or so is listed."""
        wanted = self.defaults | {name: value for name, value in wanted.items() if name in self.defaults}
        for branch in sorted(self.branches, key=lambda branch: len(branch.own.items() - wanted.items())):
            for shape in _nearest_first(self._shapes(branch), wanted):
                slabs = list(self._slabs(branch, shape))
                self._within_limit(sum(slab.size for slab in slabs))
                if len(space := self._listed(slabs)):
                    # A register cap that suited one shape may make another spill.
                    cap = {} if shape.items() <= wanted.items() else {MIN_BLOCKS.name: MIN_BLOCKS.default}
                    distances = space.distances(wanted | cap).astype(int) * 64 + space.distances(self.defaults)
                    return space[int(distances.argmin())]
        raise self._no_configuration()

    def _names(self, knobs: Knobs) -> dict[str, Any]:
        return names_for(self.dtype, self.size, knobs)

    def _parse_pin(self, knob: Knob) -> None:
        if knob.name in self._pin:
            self._pin[knob.name] = [knob.parse(value) for value in self._pin[knob.name]]

    def _check_names(self, free: Mapping[str, Knob]) -> None:
        known, name = [*(knob.name for knob in SHAPE_KNOBS), TILE, *free], self.workload.name
        if unknown := [pinned for pinned in self._pin if pinned not in known]:
            raise ValueError(f"pin= names {unknown[0]!r}, which {name} does not leave free. Use {', '.join(known)}.")
        if taken := [own for own in self.workload.knobs if own in (*known, "dtype", "size")]:
            raise ValueError(f"knobs= names {taken[0]!r}, which is not {name}'s own. Give its values in pin=.")
        if len(known) + len(self.workload.knobs) > MAX_PARAMETERS:
            raise ValueError(f"{name} has more than {MAX_PARAMETERS} knobs, which is the limit.")
        if len({tuple(branch.parameters) for branch in self.branches}) > 1:
            raise ValueError(f"{name}'s kernels differ in their parameters. Give them all the same ones.")
        if not any(branch.uses for branch in self.branches) and not self.workload.knobs:
            raise ValueError(f"{name} gives its policy to no wrapper, so there is nothing to tune. Pass policy=policy.")

    def _find_branches(self) -> list[Branch]:
        """Own knobs may choose among wrappers. Those that do are found by changing one at a time."""
        own = self.workload.knobs
        self._within_limit(math.prod(map(len, own.values())))
        first = self._probe({})
        choosing = {}
        for name, values in own.items():
            others = (self._probe({name: value}) for value in values[1 :: -(-len(values) // _PROBED_VALUES)])
            if any(other is None or first is None or other.uses != first.uses for other in others):
                choosing[name] = values
        if math.prod(map(len, choosing.values())) > _MAX_BRANCHES:
            raise ValueError(
                f"{', '.join(choosing)} change which wrappers {self.workload.name} builds, in more than "
                f"{_MAX_BRANCHES} ways. Give them fewer values."
            )
        choices = (dict(zip(choosing, values, strict=True)) for values in itertools.product(*choosing.values()))
        if not (branches := [branch for choice in choices if (branch := self._probe(choice) if choice else first)]):
            raise self._no_configuration()
        return branches

    def _probe(self, choice: Knobs) -> Branch | None:
        """Build the kernel's wrappers at a shape that they take. None if the constraints rule the choice out."""
        own = {name: values[0] for name, values in self.workload.knobs.items()} | dict(choice)
        shapes = _nearest_first(self._shapes(Branch(choice, (), ())), {k.name: k.default for k in SHAPE_KNOBS})
        errors: list[ValueError] = []
        for shape in (attempts := shapes[:: max(len(shapes) // _PROBED_SHAPES, 1)]):
            uses: list[Use] = []
            policy = Policy({**shape, MIN_BLOCKS.name: 0, **own}, arch=self.arch.name, _listener=listener(uses))
            try:
                kernel = self.workload.kernel(self.dtype, self.size, policy)
            except ValueError as error:
                if not errors:
                    # The wrappers that were built may have fixed a tile, and then only its own shapes count.
                    attempts += _splits([use.tile for use in uses if use.tile][:1])
                errors.append(error)
                continue
            code = getattr(kernel, "py_func", getattr(kernel, "fn", kernel)).__code__
            return Branch(choice, list(dict.fromkeys(uses)), code.co_varnames[: code.co_argcount])
        if errors:
            raise errors[0]
        return None

    def _shapes(self, branch: Branch) -> list[dict[str, int]]:
        fixed: dict[str, Sequence[Any]] = {name: self._pin[name] for name in _SHAPE if name in self._pin}
        for name in _SHAPE:
            if branch.uses and all(name in use.given for use in branch.uses):
                given = branch.uses[0].given
                fixed[name] = [thread_count(given) if name == THREADS.name else given[name]]
        if branch.parameters and not branch.uses and not {ITEMS.name, TILE} & {*self.workload.make.names}:
            fixed.setdefault(ITEMS.name, [1])
        tiles = [use.tile for use in branch.uses if use.tile][:1] or self._pin.get(TILE, ())
        pairs = itertools.product(*(fixed.get(knob.name, knob.searched) for knob in (THREADS, ITEMS)))
        shapes = _splits(tiles) if tiles else [dict(zip(_SHAPE, pair, strict=True)) for pair in pairs]
        shapes = [shape for shape in shapes if all(shape[name] in values for name, values in fixed.items())]
        early = [rule for rule in self.workload.constraints if self._is_early(rule, branch)]
        shapes = [shape for shape in shapes if all(rule(self._names({**shape, **branch.own})) for rule in early)]
        shapes = [shape for shape in shapes if all(_takes(use, shape) for use in branch.uses)]
        if tiles and not fixed:
            # Far more items than this take minutes to compile, and spill anyway.
            shapes = [shape for shape in shapes if shape[ITEMS.name] <= max(ITEMS.searched)] or shapes
            shapes = [shape for shape in shapes if shape[THREADS.name] % 32 == 0] or shapes
        return shapes

    @staticmethod
    def _is_early(rule: Callback, branch: Branch) -> bool:
        return {*rule.names} <= {*_SHAPE, TILE, "dtype", "size", *branch.own}

    def _slabs(self, branch: Branch, shape: Knobs) -> Iterator[_Slab]:
        """One shape's configurations: a slab for each launch bound, with the options whose scratch allows it."""
        found = [(group.names, group.options(shape, self._values, self.arch)) for group in groups(branch.uses)]
        own = [
            ([name], [[v] for v in values]) for name, values in self.workload.knobs.items() if name not in branch.own
        ]
        settled = {**shape, **branch.own}
        used = {name for names, _ in (*found, *own) for name in names}
        idle = {name: values[0] for name, values in self._values.items() if name not in used}
        idle |= {name: self.defaults[name] for name in idle if self.defaults[name] in self._values[name]}
        threads, sizes = shape[THREADS.name], {option[-1] for _, options in found for option in options}
        resident = {size: self.arch.resident_blocks(threads, 0, size) for size in sizes}
        for bound in self._bounds(branch, shape):
            head = {**idle, **settled, MIN_BLOCKS.name: bound}
            fitting = [(names, [o[:-1] for o in options if resident[o[-1]] >= bound]) for names, options in found]
            yield _Slab([(list(head), [list(head.values())]), *fitting, *own])

    def _bounds(self, branch: Branch, shape: Knobs) -> Sequence[int]:
        """The launch bounds that differ in effect, and that leave room for a thread's items."""
        threads = shape[THREADS.name]
        most = self.arch.resident_blocks(threads, 0, 0)
        if given := [use.given[MIN_BLOCKS.name] for use in branch.uses if MIN_BLOCKS.name in use.given]:
            return [max(given)] * (max(given) <= most)
        if MIN_BLOCKS.name in self._pin or not branch.uses:
            return [blocks for blocks in self._pin.get(MIN_BLOCKS.name, [0]) if blocks <= most]
        needed = shape[ITEMS.name] * max(max(use.primitive.dtype.size for use in branch.uses) // 4, 1)
        by_cap: dict[int, int] = {}
        for blocks in MIN_BLOCKS.searched:
            if 0 < blocks <= most and (cap := register_cap(threads, blocks)) >= needed + _SPARE_REGISTERS:
                by_cap.setdefault(cap, blocks)
        return [0, *by_cap.values()]

    def _listed(self, slabs: Sequence[_Slab]) -> Space:
        slabs = [slab for slab in slabs if slab.size]
        seen: dict[str, set[Any]] = {name: set() for name in self.defaults}
        for names, options in (factor for slab in slabs for factor in slab.factors):
            for name, values in zip(names, zip(*options, strict=True), strict=True):
                seen[name].update(values)
        parameters = {name: sorted(values) for name, values in seen.items()}
        code = {name: {value: index for index, value in enumerate(values)} for name, values in parameters.items()}
        place = {name: index for index, name in enumerate(parameters)}
        codes: Codes = np.empty((sum(slab.size for slab in slabs), len(parameters)), np.int16, order="F")
        start = 0
        for slab in slabs:
            # Each factor varies along an axis of its own.
            axes = [len(options) for _, options in slab.factors]
            for axis, (names, options) in enumerate(slab.factors):
                for name, values in zip(names, zip(*options, strict=True), strict=True):
                    column = codes[start : start + slab.size, place[name]].reshape(
                        math.prod(axes[:axis]), axes[axis], -1
                    )
                    column[:] = np.array([code[name][value] for value in values])[:, None]
            start += slab.size
        space = Space(parameters, codes)
        for rule in self.workload.constraints:
            if len(space) and not all(self._is_early(rule, branch) for branch in self.branches):
                space = self._constrained(space, rule)
        return space

    def _constrained(self, space: Space, rule: Callback) -> Space:
        """The rule is asked once for each distinct combination of the knobs that it takes."""
        combination = np.zeros(len(space), np.int64)
        for codes, (name, values) in zip(space.codes.T, space.parameters.items(), strict=True):
            if name in rule.names or (name in _SHAPE and TILE in rule.names):
                combination = np.unique(combination * len(values) + codes, return_inverse=True)[1]
        examples = np.unique(combination, return_index=True)[1]
        allowed = np.array([bool(rule(self._names(space[row]))) for row in examples])
        return Space(space.parameters, space.codes[allowed[combination]])

    def _within_limit(self, count: int) -> int:
        if count > MAX_POINTS:
            raise ValueError(
                f"{self.workload.name} has more than {MAX_POINTS:,} configurations, which is the limit. "
                "Narrow some knobs with pin=, or constrain the shape."
            )
        return count

    def _no_configuration(self) -> ValueError:
        size = f" and size {self.size}" if self.size else ""
        return ValueError(
            f"no configuration of {self.workload.name} for {self.dtype}{size} meets its pins and constraints "
            f"and suits its wrappers on {self.arch}. Loosen them, or name other shapes in pin=."
        )


def _splits(tiles: Sequence[int]) -> list[dict[str, int]]:
    pairs = (pair for tile in tiles for pair in BlockShape(tile=tile).completed().near(THREADS.default, ITEMS.default))
    return [dict(zip(_SHAPE, pair, strict=True)) for pair in pairs]


def _takes(use: Use, shape: Knobs) -> bool:
    """Whether the wrapper can have this shape, with its default knobs."""
    knobs = {**{knob.name: knob.default for knob in use.primitive.knobs}, **shape, **use.given}
    return not (thread_count(knobs) % (use.primitive.lanes or 1) or use.primitive.objection(knobs))


def _nearest_first(shapes: Sequence[dict[str, int]], wanted: Knobs) -> list[dict[str, int]]:
    def distance(shape: Knobs) -> tuple[float, float]:
        threads, items = (abs(math.log2(shape[name] / wanted[name])) for name in _SHAPE)
        # Powers of two mostly vectorize, and divide the sizes that people have.
        odd = sum(shape[name] != wanted[name] and shape[name].bit_count() > 1 for name in _SHAPE)
        return round(threads + items + odd, 6), threads

    return sorted(shapes, key=distance)
