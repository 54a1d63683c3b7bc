"""Puts patterns among random keys, so that a sort or top-k which is wrong or slow on one loses when it is tuned."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Each pattern fills one row in this many.
_PATTERN_STEP = 16
_STRETCH = 8192


def mix_in_patterns(rows: NDArray[Any]) -> None:
    """Overwrite some of a matrix's rows."""
    rising, falling, equal, periodic, clustered, with_nans = (rows[first::_PATTERN_STEP] for first in range(1, 7))
    columns = np.arange(rows.shape[1])
    rising.sort()
    falling[:] = np.sort(falling)[:, ::-1]
    equal[:] = 1
    periodic[:] = columns % 100
    # All keys but a few differ only in their lowest bits.
    bits = clustered.view(f"u{rows.itemsize}")
    bits[:, columns % 500 != 0] &= 0x7F
    if rows.dtype.kind not in "iu":
        with_nans[:, columns % 10 != 0] = np.nan


def mix_in_patterns_by_stretch(keys: NDArray[Any]) -> None:
    """Overwrite some stretches of a 1-D array, each of which is as long as a large tile."""
    mix_in_patterns(keys[: keys.size - keys.size % _STRETCH].reshape(-1, _STRETCH))
