"""A search space in which every valid configuration is listed up front."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.results.policy import Knobs

#: The row numbers of some configurations of a space.
Rows = NDArray[np.intp]
#: A row for each configuration and a column for each parameter. A code is an index into its parameter's values.
Codes = NDArray[np.int16]

MAX_POINTS = 10_000_000
MAX_PARAMETERS = 40

_NO_SUCH_CODE = -1


class Space:
    """A table of configurations. They are stored as codes, so that millions of them stay small and quick to scan.

    Example:
        >>> space = Space({"threads": [64, 128], "mode": ["a", "b"]}, np.array([[0, 0], [1, 0], [1, 1]], np.int16))
        >>> space[2]
        {'threads': 128, 'mode': 'b'}
        >>> space.where({"threads": 128}).tolist()
        [1, 2]
    """

    def __init__(self, parameters: Mapping[str, Sequence[Any]], codes: Codes) -> None:
        self.parameters = {name: tuple(values) for name, values in parameters.items()}
        # Each column is contiguous, since scans go a parameter at a time.
        self.codes = np.asfortranarray(codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> dict[str, Any]:
        """The knobs of one configuration."""
        pairs = zip(self.parameters.items(), self.codes[row], strict=True)
        return {name: values[code] for (name, values), code in pairs}

    def column(self, name: str, rows: Rows | slice = slice(None)) -> NDArray[Any]:
        """The values that one parameter has in these rows."""
        codes = self.codes[rows, list(self.parameters).index(name)]
        return np.array(self.parameters[name])[codes]

    def columns(self, rows: Rows) -> dict[str, NDArray[Any]]:
        return {name: self.column(name, rows) for name in self.parameters}

    def distances(self, knobs: Knobs) -> NDArray[np.int8]:
        """Each row's Hamming distance from `knobs`. Only parameters that both have are compared."""
        distances = np.zeros(len(self), np.int8)
        for codes, (name, values) in zip(self.codes.T, self.parameters.items(), strict=True):
            if name in knobs:
                wanted_code = values.index(knobs[name]) if knobs[name] in values else _NO_SUCH_CODE
                distances += codes != wanted_code
        return distances

    def where(self, knobs: Knobs) -> Rows:
        """The rows that have all these values."""
        return np.flatnonzero(self.distances(knobs) == 0)

    def number_combinations(self, names: Iterable[str]) -> NDArray[np.int64]:
        """For each row a number, from 0 up, that is equal for the rows in which these knobs are."""
        wanted = set(names)
        numbers = np.zeros(len(self), np.int64)
        for codes, (name, values) in zip(self.codes.T, self.parameters.items(), strict=True):
            if name in wanted:
                numbers = np.unique(numbers * len(values) + codes, return_inverse=True)[1]
        return numbers

    def keep_where(self, names: Iterable[str], is_allowed: Callable[[Knobs], bool]) -> "Space":
        """`is_allowed` depends on these knobs alone, so it is asked once for each combination of them."""
        numbers = self.number_combinations(names)
        examples = np.unique(numbers, return_index=True)[1]
        allowed = np.array([is_allowed(self[row]) for row in examples], bool)
        return Space(self.parameters, self.codes[allowed[numbers]])

    def including(self, configurations: Iterable[Knobs]) -> "Space":
        """This space, with a row appended for each of the configurations that it lacks."""
        missing = [knobs for knobs in configurations if not self.where(knobs).size]
        if not missing:
            return self
        parameters = {
            name: list(dict.fromkeys([*values, *(knobs[name] for knobs in missing)]))
            for name, values in self.parameters.items()
        }
        new_rows = [tuple(values.index(knobs[name]) for name, values in parameters.items()) for knobs in missing]
        distinct_rows = list(dict.fromkeys(new_rows))
        return Space(parameters, np.vstack([self.codes, np.array(distinct_rows, np.int16)]))
