"""Finds out which wrappers a kernel's function builds, and which block shapes those can have."""

import inspect
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, SHAPE_KNOBS, SHAPE_NAMES, THREADS, thread_count
from coopbench.primitives.policy.shapes import BlockShape
from coopbench.primitives.wrappers.policies import ROOMIEST
from coopbench.primitives.wrappers.probe import ProbePolicy, WrapperUse
from coopbench.results.policy import Knobs
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import TILE, Workload, names_for

_PROBED_VALUES = 8
_PROBED_SHAPES = 8
_MAX_BRANCHES = 256

Shape = dict[str, int]


@dataclass(frozen=True)
class Branch:
    """The wrappers that the kernel builds, and its signature, when some of its own knobs have these values."""

    own: Knobs
    uses: Sequence[WrapperUse]
    signature: inspect.Signature = field(default_factory=inspect.Signature)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.signature.parameters)

    def is_settled_by_shape(self, constraint: Callback) -> bool:
        """Whether the constraint can be asked of a whole shape, before its configurations are listed."""
        return {*constraint.names} <= {*SHAPE_NAMES, TILE, "dtype", "size", *self.own}

    def can_have(self, shape: Knobs) -> bool:
        """Whether each wrapper works at this shape, with its default knobs."""
        for use in self.uses:
            primitive = use.primitive
            knobs = {**{knob.name: knob.default for knob in primitive.knobs}, **shape, **use.given}
            if thread_count(knobs) % (primitive.lanes or 1) or primitive.objection(knobs):
                return False
        return True


@dataclass(frozen=True)
class BranchFinder:
    """For one workload, dtype, size and architecture. `pins` are the workload's, with the shape's values checked."""

    workload: Workload
    dtype: ItemType
    size: int | None
    arch: Arch
    pins: Mapping[str, Sequence[Any]]

    def branches(self) -> list[Branch]:
        """Own knobs may choose among wrappers. Those that do are found by changing one at a time."""
        first = self._probe({})
        choosing = {}
        for name, values in self.workload.knobs.items():
            step = math.ceil(len(values) / _PROBED_VALUES)
            others = (self._probe({name: value}) for value in values[1::step])
            if any(other is None or first is None or other.uses != first.uses for other in others):
                choosing[name] = values
        if math.prod(map(len, choosing.values())) > _MAX_BRANCHES:
            raise ValueError(
                f"{', '.join(choosing)} change which wrappers {self.workload.name} builds, in more than "
                f"{_MAX_BRANCHES} ways. Give them fewer values."
            )
        choices = (dict(zip(choosing, values, strict=True)) for values in itertools.product(*choosing.values()))
        return [branch for choice in choices if (branch := self._probe(choice) if choice else first)]

    def shapes(self, branch: Branch) -> list[Shape]:
        """The shapes to search: those that the pins, the wrappers and the constraints allow."""
        constraints = [each for each in self.workload.constraints if branch.is_settled_by_shape(each)]
        shapes = [
            shape
            for shape in self.pinned_shapes(branch)
            if all(each(names_for(self.dtype, self.size, {**shape, **branch.own})) for each in constraints)
            and branch.can_have(shape)
        ]
        least = min((self.drawbacks(branch, shape) for shape in shapes), default=None)
        return [shape for shape in shapes if self.drawbacks(branch, shape) == least]

    def pinned_shapes(self, branch: Branch) -> list[Shape]:
        """The shapes that the pins and the factories' own arguments leave."""
        fixed = self._fixed_values(branch)
        if tiles := self._tiles(branch):
            shapes = _splits(tiles)
        else:
            pairs = itertools.product(*(fixed.get(knob.name, knob.searched) for knob in (THREADS, ITEMS)))
            shapes = [dict(zip(SHAPE_NAMES, pair, strict=True)) for pair in pairs]
        return [shape for shape in shapes if all(shape[name] in values for name, values in fixed.items())]

    def drawbacks(self, branch: Branch, shape: Knobs) -> tuple[bool, bool]:
        """Why a fixed tile should be split like this only if there is no other way, the graver reason first."""
        if not self._tiles(branch) or self._fixed_values(branch):
            return False, False
        # So many items take minutes to compile, and spill anyway.
        has_too_many_items = shape[ITEMS.name] > ITEMS.searched[-1]
        has_partial_warp = shape[THREADS.name] % 32 != 0
        return has_too_many_items, has_partial_warp

    def _tiles(self, branch: Branch) -> Sequence[int]:
        return [use.tile for use in branch.uses if use.tile][:1] or self.pins.get(TILE, ())

    def _fixed_values(self, branch: Branch) -> dict[str, Sequence[Any]]:
        fixed = {name: self.pins[name] for name in SHAPE_NAMES if name in self.pins}
        for name in SHAPE_NAMES:
            if branch.uses and all(name in use.given for use in branch.uses):
                given = branch.uses[0].given
                fixed[name] = [thread_count(given) if name == THREADS.name else given[name]]
        if branch.parameters and not branch.uses and not {ITEMS.name, TILE} & {*self.workload.make.names}:
            fixed.setdefault(ITEMS.name, [1])
        return fixed

    def _probe(self, choice: Knobs) -> Branch | None:
        """Build the kernel's wrappers at a shape that they take. None if the constraints rule the choice out."""
        try:
            return self._probe_for(choice, self.arch)
        except ValueError:
            if not self.workload.knobs or self.arch == ROOMIEST:
                raise
        # A choice that only a larger GPU has room for is no mistake. It becomes a branch with no configurations.
        return self._probe_for(choice, ROOMIEST)

    def _probe_for(self, choice: Knobs, arch: Arch) -> Branch | None:
        own = {name: values[0] for name, values in self.workload.knobs.items()} | dict(choice)
        default_shape = {knob.name: knob.default for knob in SHAPE_KNOBS}
        shapes = sorted(self.shapes(Branch(choice, ())), key=lambda shape: shape_distance(shape, default_shape))
        attempts = shapes[:: max(len(shapes) // _PROBED_SHAPES, 1)]
        errors: list[ValueError] = []
        for shape in attempts:
            policy = ProbePolicy({**shape, MIN_BLOCKS.name: 0, **own}, arch=arch.name)
            try:
                kernel = self.workload.kernel(self.dtype, self.size, policy)
            except ValueError as error:
                if not errors:
                    # The wrappers that were built may have fixed a tile, and then only its own shapes count.
                    attempts += _splits([use.tile for use in policy.uses if use.tile][:1])
                errors.append(error)
                continue
            uses = list(dict.fromkeys(policy.uses))
            if kernel is None:
                return Branch(choice, uses)
            return Branch(choice, uses, inspect.signature(getattr(kernel, "py_func", kernel), follow_wrapped=False))
        if errors:
            raise errors[0]
        return None


def shape_distance(shape: Knobs, wanted: Knobs) -> tuple[float, float]:
    """How unlike two shapes are, and for a tie, how unlike their threads are."""
    threads, items = (abs(math.log2(shape[name] / wanted[name])) for name in SHAPE_NAMES)
    # Powers of two mostly vectorize, and divide the sizes that people have.
    odd = sum(shape[name] != wanted[name] and shape[name].bit_count() > 1 for name in SHAPE_NAMES)
    return round(threads + items + odd, 6), threads


def _splits(tiles: Sequence[int]) -> list[Shape]:
    pairs = (pair for tile in tiles for pair in BlockShape(tile=tile).completed().near(THREADS.default, ITEMS.default))
    return [dict(zip(SHAPE_NAMES, pair, strict=True)) for pair in pairs]
