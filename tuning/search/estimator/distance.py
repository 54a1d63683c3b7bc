"""Says how unlike two configurations are, in steps. A step is a doubling of a number, or another name for a choice."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.results.policy import Knobs
from coopbench.tuning.search.model import Values
from coopbench.tuning.space.configurations import Rows, Space

Steps = NDArray[np.float64]


def steps_between(values: Values, other: Any) -> Steps:
    """From each of a knob's values to another. `other` may be an array that broadcasts."""
    differs: Steps = (values != other).astype(float)
    if values.dtype.kind not in "iu":
        return differs
    has_sizes = (values > 0) & (other > 0)
    octaves = np.abs(np.log2(np.maximum(values, 1) / np.maximum(other, 1)))
    # A number that is near another can still be far slower, through bank conflicts or alignment.
    return np.where(has_sizes, np.maximum(octaves, differs / 2 + octaves / 2), differs)


def steps_from(knobs: Knobs, columns: Mapping[str, Values]) -> Steps:
    """For each configuration in `columns`. Only the knobs that both have count."""
    total = np.zeros(len(next(iter(columns.values()))))
    for name in sorted(knobs.keys() & columns.keys()):
        total += steps_between(columns[name], knobs[name])
    return total


def nearest_row(space: Space, rows: Rows, knobs: Knobs) -> int:
    """Each value's steps are worked out once, since a space may have millions of rows."""
    total = np.zeros(len(space), np.float32)
    for codes, (name, values) in zip(space.codes.T, space.parameters.items(), strict=True):
        if name in knobs:
            total += steps_between(np.array(values), knobs[name]).astype(np.float32)[codes]
    return int(rows[np.argmin(total[rows])])
