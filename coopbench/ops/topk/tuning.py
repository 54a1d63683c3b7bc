"""The workload that tunes the selection, and its reference."""

import functools
import math
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.common.row_tuning import WholeCall, fits, row_workload
from coopbench.ops.common.samples import Array, DType, for_each_row, widened_array
from coopbench.ops.sort.tuning import indexed_inputs, taken_in_order
from coopbench.primitives.dtypes import ItemType, parse_dtype

from .kernels import TUNED_K, can_select, select_tiles


def reference(x: Array) -> dict[str, Array]:
    def best(rows: Array) -> dict[str, Array]:
        wide = widened_array(rows)
        reversed_keys = -wide if wide.dtype.kind == "f" else ~wide
        return taken_in_order(rows, np.argsort(reversed_keys, kind="stable")[:, :TUNED_K])

    return for_each_row(x, best)


def _inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    """The kernel takes its keys as bits."""
    inputs = indexed_inputs(rng, dtype, size, items, TUNED_K)
    bits = parse_dtype(dtype).unsigned.numpy
    return inputs | {name: inputs[name].view(bits) for name in ("x", "keys")}


def _reference_of_bits(x: Array, dtype: DType) -> dict[str, Array]:
    outputs = reference(x.view(dtype))
    return outputs | {"keys": outputs["keys"].view(x.dtype)}


def _guess(dtype: ItemType, size: int) -> dict[str, int]:
    threads = max(size // 32, 64)
    return {"threads_per_block": threads, "items_per_thread": math.ceil(size / threads)}


WORKLOAD = row_workload(
    "topk",
    select_tiles,
    guess=_guess,
    sizes=(512, 2048, 8192),
    inputs=_inputs,
    reference=_reference_of_bits,
    whole_call=WholeCall("topk", lambda topk, x, out: topk(x, out[0].shape[1], out=out), reference),
    is_used=can_select,
    dtypes=["float16", "float32", "int32"],
    knobs={},
    pin={"threads_per_block": (64, 96, 128, 192, 256, 512)},
    constraints=functools.partial(fits, lanes=0),
)
