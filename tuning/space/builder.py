"""Works out a kernel's valid configurations from the wrappers that it builds."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch, register_cap
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, SHAPE_KNOBS, SHAPE_NAMES, THREADS, Knob
from coopbench.primitives.policy.shapes import moved_to_shape
from coopbench.primitives.policy.tile_need import NO_NEED, TileNeed
from coopbench.primitives.wrappers.policies import parse_tile
from coopbench.results.policy import Knobs
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import TILE, Workload, names_for

from .branches import Branch, BranchFinder, shape_distance
from .configurations import MAX_PARAMETERS, MAX_POINTS, Space
from .listing import Factor, Product, group_wrappers, list_products, size_of
from .nearest import Candidates, SizeCheck

# What a thread needs for addresses and counters, beside its items.
_SPARE_REGISTERS = 16
_KEPT_RANKINGS = 256


class SpaceBuilder:
    """The configurations of one workload for one dtype, size and architecture.

    Attributes:
        defaults: CUB's defaults and the first of the kernel's own values, whether or not they are valid here.
        parameters: The names of the kernel's parameters.
        minor: The knobs whose defaults are seldom far from the best.
    """

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, arch: Arch) -> None:
        self.workload = workload
        self.dtype = dtype
        self.size = size
        self.arch = arch
        self._pins = dict(workload.pin)
        for knob in SHAPE_KNOBS:
            self._parse_pin(knob)
        for tile in self._pins.get(TILE, ()):
            parse_tile(tile)
        self._check_count(math.prod(map(len, workload.knobs.values())))
        self._finder = BranchFinder(workload, dtype, size, arch, self._pins)
        self.branches = self._finder.branches()
        if not self.branches:
            raise self._no_configuration()
        self.parameters = self.branches[0].parameters

        free = {knob.name: knob for branch in self.branches for use in branch.uses for knob in use.free}
        self._check_names(free)
        for knob in free.values():
            self._parse_pin(knob)
        self._values = {name: self._pins.get(name, knob.searched) for name, knob in free.items()} | dict(workload.knobs)
        cubs_defaults = {knob.name: knob.default for knob in (*SHAPE_KNOBS, *free.values())}
        self.defaults = cubs_defaults | {name: values[0] for name, values in workload.knobs.items()}
        self.minor = [knob.name for knob in (MIN_BLOCKS, *free.values()) if knob.minor]
        for constraint in workload.constraints:
            constraint.pick(names_for(dtype, size, self.defaults))
        self._ranking = functools.lru_cache(_KEPT_RANKINGS)(self._rank_branches)

    def space(self) -> Space:
        products = []
        count = 0
        for branch in self.branches:
            for shape in filter(self.workload.need.is_met_by, self._finder.shapes(branch)):
                for product in self._products(branch, shape):
                    products.append(product)
                    count += size_of(product)
                    self._check_count(count)
        unsettled = [
            constraint
            for constraint in self.workload.constraints
            if not all(branch.is_settled_by_shape(constraint) for branch in self.branches)
        ]
        space = self._constrained(list_products(products, self.defaults), unsettled)
        if not len(space):
            raise self._no_configuration()
        return space

    def nearest(self, wanted: Knobs, need: TileNeed = NO_NEED) -> dict[str, Any]:
        """The valid configuration that is most like `wanted`, and meets the need if any does. Few are listed."""
        knobs = self.nearest_at(wanted, self.size, need)
        if knobs is None:
            raise self._no_configuration()
        return dict(knobs)

    def nearest_at(self, wanted: Knobs, size: int | None, need: TileNeed = NO_NEED) -> Knobs | None:
        """`nearest` for another size, as if that changed only the constraints. None if they then allow nothing.

        The order of the candidates is kept, so for a further size this takes microseconds.
        """
        if self.workload.need is not NO_NEED:
            need |= self.workload.need
        for candidates in self._ranking(tuple(wanted.items())):
            if knobs := candidates().first_allowed(size, need):
                return knobs
        return None

    def _rank_branches(self, items: tuple[tuple[str, Any], ...]) -> list[Callable[[], Candidates]]:
        """For each branch, the likeliest first, a function that gives its `Candidates`."""
        wanted = self.defaults | {name: value for name, value in items if name in self.defaults}
        branches = sorted(self.branches, key=lambda branch: len(branch.own.items() - wanted.items()))
        return [functools.cache(functools.partial(self._candidates, branch, wanted)) for branch in branches]

    def _candidates(self, branch: Branch, wanted: Knobs) -> Candidates:
        settled = [each for each in self.workload.constraints if branch.is_settled_by_shape(each)]
        others = [each for each in self.workload.constraints if each not in settled]
        shapes = self._finder.pinned_shapes(branch)
        shapes.sort(key=lambda shape: (self._finder.drawbacks(branch, shape), shape_distance(shape, wanted)))

        def configurations(index: int) -> SizeCheck:
            rows = self._ranked_configurations(branch, shapes[index], wanted, others)
            return SizeCheck(rows, self.dtype, [each for each in others if "size" in each.names])

        return Candidates(SizeCheck([{**shape, **branch.own} for shape in shapes], self.dtype, settled), configurations)

    def _ranked_configurations(
        self, branch: Branch, shape: Knobs, wanted: Knobs, constraints: Sequence[Callback]
    ) -> list[Knobs]:
        """One shape's, the most like `wanted` first. Of those that no constraint tells apart, only one is kept."""
        if not branch.can_have(shape):
            return []
        products = list(self._products(branch, shape))
        self._check_count(sum(map(size_of, products)))
        of_size = [each for each in constraints if "size" in each.names]
        space = list_products(products, self.defaults)
        space = self._constrained(space, [each for each in constraints if each not in of_size])
        wanted = moved_to_shape(wanted, shape[THREADS.name], shape[ITEMS.name])
        order = np.lexsort((space.distances(self.defaults), space.distances(wanted)))
        numbers = space.number_combinations(itertools.chain(*(each.names for each in of_size)))
        firsts = np.unique(numbers[order], return_index=True)[1]
        return [space[row] for row in order[np.sort(firsts)]]

    def _parse_pin(self, knob: Knob) -> None:
        if knob.name in self._pins:
            self._pins[knob.name] = [knob.parse(value) for value in self._pins[knob.name]]

    def _check_names(self, free: Mapping[str, Knob]) -> None:
        name = self.workload.name
        known = [*(knob.name for knob in SHAPE_KNOBS), TILE, *free]
        if unknown := [pinned for pinned in self._pins if pinned not in known]:
            raise ValueError(f"pin= names {unknown[0]!r}, which {name} does not leave free. Use {', '.join(known)}.")
        if taken := [own for own in self.workload.knobs if own in (*known, "dtype", "size")]:
            raise ValueError(f"knobs= names {taken[0]!r}, which is not {name}'s own. Give its values in pin=.")
        if len(known) + len(self.workload.knobs) > MAX_PARAMETERS:
            raise ValueError(f"{name} has more than {MAX_PARAMETERS} knobs, which is the limit.")
        if any(branch.parameters != self.parameters for branch in self.branches):
            raise ValueError(f"{name}'s kernels differ in their parameters. Give them all the same ones.")
        takes_shape = {*SHAPE_NAMES, TILE} & {*self._pins, *self.workload.make.names}
        if not (any(branch.uses for branch in self.branches) or self.workload.knobs or takes_shape):
            raise ValueError(
                f"{name} gives its policy to no wrapper, so there is nothing to tune. Pass policy=policy, or list "
                'some blocks to try, as in pin={"threads_per_block": [64, 256]}.'
            )

    def _products(self, branch: Branch, shape: Knobs) -> Iterator[Product]:
        """One shape's configurations: a product for each launch bound, with the options whose scratch allows it."""
        groups = [(group.names, group.options(shape, self._values, self.arch)) for group in group_wrappers(branch.uses)]
        own = [
            Factor([name], [[value] for value in values])
            for name, values in self.workload.knobs.items()
            if name not in branch.own
        ]
        varied = {name for names, _ in (*groups, *own) for name in names}
        # The knobs of other branches' wrappers do nothing here, so they keep one value.
        idle = {
            name: self.defaults[name] if self.defaults[name] in values else values[0]
            for name, values in self._values.items()
            if name not in varied
        }
        scratch_sizes = {option.scratch_bytes for _, options in groups for option in options}
        resident_blocks = {size: self.arch.resident_blocks(shape[THREADS.name], 0, size) for size in scratch_sizes}
        for bound in self._bounds(branch, shape):
            constants = {**idle, **shape, **branch.own, MIN_BLOCKS.name: bound}
            fitting = [
                Factor(names, [each.values for each in options if resident_blocks[each.scratch_bytes] >= bound])
                for names, options in groups
            ]
            yield [Factor(list(constants), [list(constants.values())]), *fitting, *own]

    def _bounds(self, branch: Branch, shape: Knobs) -> Sequence[int]:
        """The launch bounds that differ in effect, and that leave room for a thread's items."""
        threads = shape[THREADS.name]
        most = self.arch.resident_blocks(threads, 0, 0)
        if given := [use.given[MIN_BLOCKS.name] for use in branch.uses if MIN_BLOCKS.name in use.given]:
            return [max(given)] if max(given) <= most else []
        if MIN_BLOCKS.name in self._pins or not branch.uses:
            return [blocks for blocks in self._pins.get(MIN_BLOCKS.name, [0]) if blocks <= most]
        item_bytes = max(use.primitive.dtype_in_registers.size for use in branch.uses)
        registers_per_item = max(item_bytes // 4, 1)
        needed = shape[ITEMS.name] * registers_per_item + _SPARE_REGISTERS
        by_cap: dict[int, int] = {}
        for blocks in MIN_BLOCKS.searched:
            if 0 < blocks <= most and (cap := register_cap(threads, blocks)) >= needed:
                by_cap.setdefault(cap, blocks)
        return [0, *by_cap.values()]

    def _constrained(self, space: Space, constraints: Sequence[Callback]) -> Space:
        for constraint in constraints:
            names = [*constraint.names, *SHAPE_NAMES] if TILE in constraint.names else constraint.names
            space = space.keep_where(names, functools.partial(self._meets, constraint))
        return space

    def _meets(self, constraint: Callback, knobs: Knobs) -> bool:
        return bool(constraint(names_for(self.dtype, self.size, knobs)))

    def _check_count(self, count: int) -> None:
        if count > MAX_POINTS:
            raise ValueError(
                f"{self.workload.name} has more than {MAX_POINTS:,} configurations, which is the limit. "
                "Narrow some knobs with pin=, or constrain the shape."
            )

    def _no_configuration(self) -> ValueError:
        size = f" and size {self.size}" if self.size else ""
        return ValueError(
            f"no configuration of {self.workload.name} for {self.dtype}{size} meets its pins and constraints "
            f"and suits its wrappers on {self.arch}. Loosen them, or name other shapes in pin=."
        )
