"""Lists configurations into a `Space`, a whole product of choices at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.results.policy import Knobs

from .configurations import Space


class Factor(NamedTuple):
    """Some knobs, and the tuples of values that they may have together."""

    names: Sequence[str]
    options: Sequence[Sequence[Any]]


#: All the combinations of some independent factors.
Product = Sequence[Factor]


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


def number_combinations(space: Space, names: Iterable[str]) -> NDArray[np.int64]:
    """For each row a number, from 0 up, that is equal for the rows in which these knobs are."""
    wanted = set(names)
    numbers = np.zeros(len(space), np.int64)
    for codes, (name, values) in zip(space.codes.T, space.parameters.items(), strict=True):
        if name in wanted:
            numbers = np.unique(numbers * len(values) + codes, return_inverse=True)[1]
    return numbers


def keep_where(space: Space, names: Iterable[str], is_allowed: Callable[[Knobs], bool]) -> Space:
    """`is_allowed` depends on these knobs alone, so it is asked once for each combination of them."""
    numbers = number_combinations(space, names)
    examples = np.unique(numbers, return_index=True)[1]
    allowed = np.array([bool(is_allowed(space[row])) for row in examples], bool)
    return Space(space.parameters, space.codes[allowed[numbers]])


def _columns(factor: Factor) -> Iterable[tuple[str, tuple[Any, ...]]]:
    return zip(factor.names, zip(*factor.options, strict=True), strict=True)
