"""Lists the valid values of a kernel's wrappers, and puts whole products of such choices into a `Space`."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives.machine.targets import STATIC_SHARED_BYTES, Arch
from coopbench.primitives.wrappers.probe import WrapperUse
from coopbench.results.policy import Knobs

from .configurations import Space


class Factor(NamedTuple):
    """Some knobs, and the tuples of values that they may have together."""

    names: Sequence[str]
    options: Sequence[Sequence[Any]]


#: All the combinations of some independent factors.
Product = Sequence[Factor]


class Option(NamedTuple):
    """A value for each of a group's knobs, and the scratch that its wrappers then need."""

    values: tuple[Any, ...]
    scratch_bytes: int


class WrapperGroup(NamedTuple):
    """Wrappers that share knobs. Given the shape, one group's valid values do not depend on another's."""

    names: tuple[str, ...]
    uses: tuple[WrapperUse, ...]

    def options(self, shape: Knobs, values: Mapping[str, Sequence[Any]], arch: Arch) -> list[Option]:
        """The valid options at one shape, but for those that CUB builds as it does another."""
        valid = []
        distinct = []
        for choice in itertools.product(*(values[name] for name in self.names)):
            chosen = {**shape, **dict(zip(self.names, choice, strict=True))}
            wrappers = [(use.primitive, {**chosen, **use.given}) for use in self.uses]
            if any(primitive.objection(knobs) for primitive, knobs in wrappers):
                continue
            if not arch.has_clusters and any(primitive.blocks_per_cluster(knobs) > 1 for primitive, knobs in wrappers):
                continue
            scratch_bytes = max(primitive.block_scratch_bytes(knobs) for primitive, knobs in wrappers)
            if scratch_bytes <= arch.shared_bytes_per_block:
                valid.append(Option(choice, scratch_bytes))
                if not all(primitive.is_duplicate(knobs) for primitive, knobs in wrappers):
                    distinct.append(valid[-1])
        options = distinct or valid
        # Scratch within the static limit lets a winner build for any GPU.
        return [option for option in options if option.scratch_bytes <= STATIC_SHARED_BYTES] or options


def group_wrappers(uses: Sequence[WrapperUse]) -> list[WrapperGroup]:
    groups: list[WrapperGroup] = []
    for use in uses:
        own_names = [knob.name for knob in use.free]
        joined = [group for group in groups if not set(group.names).isdisjoint(own_names)]
        names = [*(name for group in joined for name in group.names), *own_names]
        members = (*(member for group in joined for member in group.uses), use)
        groups = [group for group in groups if group not in joined]
        groups.append(WrapperGroup(tuple(dict.fromkeys(names)), members))
    return groups


def size_of(product: Product) -> int:
    return math.prod(len(factor.options) for factor in product)


def list_products(products: Iterable[Product], names: Iterable[str]) -> Space:
    """Each product must have a value for each of the knobs in `names`."""
    products = [product for product in products if size_of(product)]
    seen: dict[str, set[Any]] = {name: set() for name in names}
    for factor in (factor for product in products for factor in product):
        for name, values in _columns(factor):
            seen[name].update(values)
    parameters = {name: sorted(values) for name, values in seen.items()}
    code_of = {name: {value: code for code, value in enumerate(values)} for name, values in parameters.items()}
    column_of = {name: index for index, name in enumerate(parameters)}

    codes = np.empty((sum(map(size_of, products)), len(parameters)), np.int16, order="F")
    start = 0
    for product in products:
        rows = codes[start : start + size_of(product)]
        # Each factor varies along an axis of its own.
        lengths = [len(factor.options) for factor in product]
        for axis, factor in enumerate(product):
            for name, values in _columns(factor):
                column = rows[:, column_of[name]].reshape(math.prod(lengths[:axis]), lengths[axis], -1)
                column[:] = np.array([code_of[name][value] for value in values])[:, None]
        start += len(rows)
    return Space(parameters, codes)


def _columns(factor: Factor) -> Iterable[tuple[str, tuple[Any, ...]]]:
    return zip(factor.names, zip(*factor.options, strict=True), strict=True)
