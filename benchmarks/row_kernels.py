"""An RMS norm and a softmax as a user would write them for `tune_on`: a block for each row, which one tile holds."""

import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb

#: Neither kernel cares which thread has which item, so each takes the arrangement with the widest accesses.
ANY_ORDER = "vector_striped"

one_block_a_row = cb.autotune(
    grid=lambda x: len(x), constraints=lambda tile_size, size: size <= tile_size < size * 1.5 + 32
)


@one_block_a_row
def rms_norm(policy, dtype):
    load = cb.block.load("float32", memory_dtype=dtype, algorithm=ANY_ORDER, policy=policy)
    store = cb.block.store("float32", memory_dtype=dtype, algorithm=ANY_ORDER, policy=policy)
    # Every row reads the weights again, so they should stay in the cache whatever the rows do.
    load_weights = cb.block.load(
        "float32", memory_dtype=dtype, algorithm=ANY_ORDER, cache_modifier="default", policy=policy
    )
    add = cb.block.sum("float32", policy=policy)

    @cb.jit(fastmath=True)
    def kernel(x, weight, out):
        row = cuda.blockIdx.x
        items = cuda.local.array(load.items_per_thread, numba.float32)
        weights = cuda.local.array(load.items_per_thread, numba.float32)
        width = load(x[row], items)
        squares = np.float32(0)
        for i in range(load.items_per_thread):
            squares += items[i] * items[i]
        scale = np.float32(1) / math.sqrt(add(squares) / np.float32(width) + np.float32(1e-6))
        # Loaded only now, the weights take no registers while the row is on its way.
        load_weights(weight, weights)
        for i in range(load.items_per_thread):
            items[i] *= scale * weights[i]
        store(out[row], items)

    return kernel


@one_block_a_row
def softmax(policy, dtype):
    load = cb.block.load("float32", memory_dtype=dtype, algorithm=ANY_ORDER, policy=policy)
    store = cb.block.store("float32", memory_dtype=dtype, algorithm=ANY_ORDER, policy=policy)
    largest = cb.block.reduce("float32", op="max", policy=policy)
    add = cb.block.sum("float32", policy=policy)

    @cb.jit(fastmath=True)
    def kernel(x, out):
        row = cuda.blockIdx.x
        items = cuda.local.array(load.items_per_thread, numba.float32)
        load(x[row], items, -math.inf)
        top = largest(items)
        for i in range(load.items_per_thread):
            items[i] = math.exp(items[i] - top)
        scale = np.float32(1) / add(items)
        for i in range(load.items_per_thread):
            items[i] *= scale
        store(out[row], items)

    return kernel
