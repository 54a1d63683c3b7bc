"""The workload that tunes the softmax, and its reference."""

from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.common.row_tuning import LANES, WholeCall, first_guess, fits, row_workload
from coopbench.ops.common.samples import Array, DType, for_each_row, random_rows, widened_array
from coopbench.primitives.dtypes import parse_dtype

from .kernels import long_part_size, softmax_rows, summary_type, widest_whole_row

# From this width on, so few blocks fit a multiprocessor that their loads leave gaps, which a prefetch can fill.
_LEAST_PREFETCHED = 8192


def reference(x: Array) -> dict[str, Array]:
    def normalised(rows: Array) -> dict[str, Array]:
        powers = np.exp(widened_array(rows))
        return {"out": (powers / powers.sum(axis=1, keepdims=True)).astype(rows.dtype)}

    return for_each_row(x, normalised)


def _inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    x = random_rows(rng, dtype, size, items, has_exact_sums=False)
    return {"x": x, "out": np.empty_like(x), "summaries": np.zeros(1, summary_type(parse_dtype(dtype)).numpy)}


def _has_whole_blocks(lanes: int, size: int, dtype: DType) -> bool:
    """The size whose policy long rows borrow needs a block for each part."""
    return not lanes or size < long_part_size(parse_dtype(dtype))


def _prefetch_can_gain(ahead_kib: int, size: int) -> bool:
    return not ahead_kib or size >= _LEAST_PREFETCHED


WORKLOAD = row_workload(
    "softmax",
    softmax_rows,
    guess=lambda dtype, size: first_guess(size, max(16, size // 1024)),
    sizes=(32, 128, 1024, 4096, 16384, 32768),
    inputs=_inputs,
    reference=reference,
    whole_call=WholeCall("softmax", lambda softmax, x, out: softmax(x, out=out), reference),
    takes=lambda dtype: dtype.kind == "f",
    widest=widest_whole_row,
    dtypes=["float16", "float32"],
    knobs={"lanes": LANES, "vectors": [False, True], "ahead_kib": (0, 2048, 4096, 8192)},
    constraints=[fits, _has_whole_blocks, _prefetch_can_gain],
    atol=1e-7,
)
