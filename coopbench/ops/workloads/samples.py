"""Rows to tune and benchmark on. They repeat, since a reference for all of them would take most of a study's time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from coopbench.ops.core.row_sizes import widened
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.tuning.workload.key_patterns import mix_in_patterns
from coopbench.tuning.workload.workload import CHECKED_ITEMS

Array = NDArray[Any]
DType = np.dtype[Any]

#: The workloads for small arrays are tuned on this many items.
FEW_ITEMS = 1 << 17
_DISTINCT_ITEMS = 3_000_017


@dataclass(frozen=True)
class RowTask:
    """An operation's call on the rows of a matrix. The tuner's and the benchmark's data follow from it.

    Attributes:
        work: What the peers know it as.
        in_numpy: Takes some rows and the options, and gives the results by name.
        options: Gives the operation's other arguments, from a study's size. A benchmark has no size.
        has_exact_sums: Whether the items are small whole numbers, which sum alike in any order.
        has_patterns: Whether some of a study's rows have patterns of keys.
    """

    work: str
    in_numpy: Callable[..., Mapping[str, Array]]
    options: Callable[[Any], Mapping[str, Any]] = lambda size: {}
    has_exact_sums: bool = False
    has_patterns: bool = False

    def inputs(self, rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
        """For rows of the study's size."""
        x = random_rows(rng, dtype, size, items, has_exact_sums=self.has_exact_sums, has_patterns=self.has_patterns)
        return self.with_outputs(x, size)

    def with_outputs(self, x: Array, size: int) -> dict[str, Any]:
        of_no_rows = self.in_numpy(x[:0], **self.options(size))
        outputs = {name: np.empty((len(x), *each.shape[1:]), each.dtype) for name, each in of_no_rows.items()}
        return {"x": x, **outputs}

    def reference(self, x: Array, size: int | None = None) -> dict[str, Array]:
        """The results for `random_rows`, from those of its distinct rows."""
        results = self.in_numpy(x[: _period(x.shape[1])], **self.options(size))
        return {name: _repeated(result, len(x)) for name, result in results.items()}

    def on_rows(self, rows: Array) -> Mapping[str, Array]:
        """For a task whose options do not depend on the size."""
        return self.in_numpy(rows, **self.options(None))

    def run(self, function: Callable[..., Any], x: Any, out: list[Any]) -> Any:
        """Call the operation's function for a benchmark."""
        return function(x, **self.options(None), out=out)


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


def on_few_items(inputs: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """The inputs of a workload for small arrays, whose time is that of one block and not of the whole GPU."""
    return lambda rng, dtype, size, items: inputs(rng, dtype, size, min(items, FEW_ITEMS))


def has_patterns_in_few_rows(items: int) -> bool:
    """Whether rows that all run at once get patterns of keys. They do for the check, and not for the timing.

    Such a call takes as long as its slowest row, so the worst pattern alone would choose the winner.
    """
    return items <= CHECKED_ITEMS


def widened_array(x: Array) -> Array:
    """NumPy is slow on half types, and the kernels compute in float32."""
    return x.astype(widened(parse_dtype(x.dtype)).numpy, copy=False)


def _period(width: int) -> int:
    """An odd count of rows, so that it does not line up with a block's."""
    return _DISTINCT_ITEMS // width | 1


def _repeated(array: Array, count: int) -> Array:
    return array if len(array) == count else np.resize(array, (count, *array.shape[1:]))
