"""Rows to tune and benchmark on. They repeat, since a reference for all of them would take most of a study's time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from coopbench.ops.core.row_sizes import widened
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.tuning.workload.key_patterns import mix_in_patterns

Array = NDArray[Any]
DType = np.dtype[Any]

_DISTINCT_ITEMS = 3_000_017


def random_rows(
    rng: Generator, dtype: DType, width: int, items: int, *, has_exact_sums: bool = False, has_patterns: bool = False
) -> Array:
    """About `items` in all."""
    count = max(items // width, 1)
    width = min(width, items)
    shape = min(count, _period(width)), width
    distinct: Array
    if has_exact_sums:
        distinct = rng.integers(-3, 4, shape, np.int8).astype(dtype)
    elif dtype.kind in "iu":
        distinct = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        distinct = rng.standard_normal(shape, np.float32).astype(dtype, copy=False)
    if has_patterns:
        mix_in_patterns(distinct)
    return _repeated(distinct, count)


def for_each_row(x: Array, reference: Callable[[Array], Mapping[str, Array]]) -> dict[str, Array]:
    """The outputs for `random_rows`, from those of its distinct rows."""
    distinct = x[: _period(x.shape[1])]
    return {name: _repeated(output, len(x)) for name, output in reference(distinct).items()}


def widened_array(x: Array) -> Array:
    """NumPy is slow on half types, and the kernels compute in float32."""
    return x.astype(widened(parse_dtype(x.dtype)).numpy, copy=False)


def _period(width: int) -> int:
    """An odd count of rows, so that it does not line up with a block's."""
    return _DISTINCT_ITEMS // width | 1


def _repeated(array: Array, count: int) -> Array:
    return array if len(array) == count else np.resize(array, (count, *array.shape[1:]))
