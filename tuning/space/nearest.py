"""Finds the first of some ranked configurations that a kernel's constraints allow at a size, in microseconds."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.tile_need import NO_NEED, TileNeed
from coopbench.results.policy import Knobs
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import names_for


class SizeCheck:
    """Some knobs' values, and the constraints on them with every argument laid out but the size."""

    def __init__(self, rows: Sequence[Knobs], dtype: ItemType, constraints: Sequence[Callback]) -> None:
        self.rows = rows
        offers = [names_for(dtype, None, row) for row in rows]
        #: For each constraint, its function and a column for each argument. The size's column is None.
        self._calls: list[tuple[Callable[..., Any], list[list[Any] | None]]] = []
        for constraint in constraints if rows else ():
            names = list(constraint.pick(offers[0]))
            columns = [None if name == "size" else [offer[name] for offer in offers] for name in names]
            self._calls.append((constraint.by_position(names), columns))

    def allowed(self, size: int | None) -> Iterator[int]:
        """The indices of the rows that meet the constraints. Python's own loops would take three times as long."""
        indices: Iterator[int] = iter(range(len(self.rows)))
        for number, (function, columns) in enumerate(self._calls):
            if number == 0 and columns:
                arguments = [itertools.repeat(size) if column is None else column for column in columns]
                indices = itertools.compress(indices, map(function, *arguments))
            else:
                # A later constraint is asked only about what the earlier ones allow.
                indices = filter(functools.partial(_ask, function, columns, size), indices)
        return indices


def _ask(function: Callable[..., Any], columns: list[list[Any] | None], size: int | None, index: int) -> Any:
    return function(*[size if column is None else column[index] for column in columns])


class Candidates:
    """One branch's shapes, the most wanted first. `configurations` lists those of the shape with some index."""

    def __init__(self, shapes: SizeCheck, configurations: Callable[[int], SizeCheck]) -> None:
        self._shapes = shapes
        self._configurations = functools.cache(configurations)

    def first_allowed(self, size: int | None, need: TileNeed) -> Knobs | None:
        """Of those that come nearest to meeting the need."""
        shapes: Iterable[int] = self._shapes.allowed(size)
        if need != NO_NEED:
            shapes = sorted(shapes, key=lambda index: need.misfit(self._shapes.rows[index]))
        for shape in shapes:
            configurations = self._configurations(shape)
            for index in configurations.allowed(size):
                return configurations.rows[index]
        return None
