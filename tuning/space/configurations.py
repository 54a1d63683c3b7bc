"""A search space with every valid point listed up front."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.results.policy import Knobs

Rows = NDArray[np.intp]
Codes = NDArray[np.int16]

MAX_POINTS = 10_000_000
MAX_VALUES = 1024
MAX_PARAMETERS = 40


class Space:
    """Configurations as rows of `codes`, each code an index into one parameter's values."""

    def __init__(self, parameters: Mapping[str, Sequence[Any]], codes: Codes) -> None:
        self.parameters = {name: tuple(values) for name, values in parameters.items()}
        self.codes = np.asfortranarray(codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> dict[str, Any]:
        pairs = zip(self.parameters.items(), self.codes[row], strict=True)
        return {name: values[code] for (name, values), code in pairs}

    def column(self, name: str, rows: Rows | slice = slice(None)) -> NDArray[Any]:
        return np.array(self.parameters[name])[self.codes[rows, list(self.parameters).index(name)]]

    def columns(self, rows: Rows) -> dict[str, NDArray[Any]]:
        return {name: self.column(name, rows) for name in self.parameters}

    def distances(self, knobs: Knobs) -> NDArray[np.int8]:
        """From how many of these values each row differs."""
        total = np.zeros(len(self), np.int8)
        for codes, (name, values) in zip(self.codes.T, self.parameters.items(), strict=True):
            if name in knobs:
                total += codes != (values.index(knobs[name]) if knobs[name] in values else -1)
        return total

    def where(self, knobs: Knobs) -> Rows:
        """The rows that have all these values."""
        return np.flatnonzero(self.distances(knobs) == 0)

    def including(self, points: Iterable[Knobs]) -> "Space":
        """This space, with those of the points that it lacks."""
        missing = dict.fromkeys(tuple(p[name] for name in self.parameters) for p in points if not self.where(p).size)
        if not missing:
            return self
        columns = zip(self.parameters.items(), zip(*missing, strict=True), strict=True)
        parameters = {name: list(dict.fromkeys((*old, *new))) for (name, old), new in columns}
        rows = [[known.index(v) for known, v in zip(parameters.values(), point, strict=True)] for point in missing]
        return Space(parameters, np.vstack([self.codes, np.array(rows, np.int16)]))
