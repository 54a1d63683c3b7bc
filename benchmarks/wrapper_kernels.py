"""The work of tile_kernels.py over the wrappers, as a new user would write it. No shape or algorithm is named.

Each function takes a policy. `tunable` puts it under `cb.autotune`.
"""

import math

import numpy as np
from numba import cuda

import coopbench as cb

PARTICLE = np.dtype([("x", "f8"), ("y", "f8"), ("energy", "f4"), ("kind", "i4"), ("number", "i8")], align=True)
_BEST_TWO = np.dtype([("first", "f4"), ("second", "f4")])
_EXPERTS, _GROUPS, _KEPT_GROUPS, _CHOSEN = 256, 8, 4, 8
_MOST_WARPS = 32


def add_norm_quantise(policy):
    load = cb.block.load("float32", memory_dtype="bfloat16", policy=policy)
    store = cb.block.store("float32", memory_dtype="bfloat16", policy=policy)
    store_codes = cb.block.store("float32", memory_dtype="float8_e4m3fn", policy=policy)
    add = cb.block.sum("float32", policy=policy)
    largest = cb.block.reduce("float32", op="max", policy=policy)

    @cb.jit(fastmath=True)
    def kernel(x, residual, weight, summed, codes, scales):
        row = cuda.blockIdx.x
        items = cuda.local.array(load.items_per_thread, np.float32)
        others = cuda.local.array(load.items_per_thread, np.float32)
        width = load(x[row], items)
        load(residual[row], others)
        squares, magnitude = np.float32(0), np.float32(1e-10)
        for i in range(load.items_per_thread):
            items[i] += others[i]
            squares += items[i] * items[i]
        store(summed[row], items)
        norm = np.float32(1) / math.sqrt(add(squares) / np.float32(width) + np.float32(1e-6))
        load(weight, others)
        for i in range(load.items_per_thread):
            items[i] *= norm * others[i]
            magnitude = max(magnitude, abs(items[i]))
        scale = largest(magnitude) / np.float32(448)
        for i in range(load.items_per_thread):
            items[i] *= np.float32(1) / scale
        store_codes(codes[row], items)
        if cuda.threadIdx.x == 0:
            scales[row] = scale

    return kernel


def cross_entropy(policy):
    load = cb.block.load("float32", memory_dtype="bfloat16", policy=policy)
    add = cb.block.sum("float32", policy=policy)
    largest = cb.block.reduce("float32", op="max", policy=policy)

    @cb.jit(fastmath=True)
    def kernel(x, target, loss, log_total):
        row = cuda.blockIdx.x
        items = cuda.local.array(load.items_per_thread, np.float32)
        top, total = np.float32(-3e38), np.float32(0)
        for start in range(0, x.shape[1], load.tile_size):
            load(x[row, start:], items, -math.inf)
            higher = max(top, largest(items))
            for i in range(load.items_per_thread):
                items[i] = math.exp(items[i] - higher)
            top, total = higher, total * math.exp(top - higher) + add(items)
        if cuda.threadIdx.x == 0:
            log_total[row] = top + math.log(total)
            loss[row] = log_total[row] - np.float32(x[row, target[row]])

    return kernel


def cross_entropy_backward(policy):
    load = cb.block.load("float32", memory_dtype="bfloat16", policy=policy)
    store = cb.block.store("float32", memory_dtype="bfloat16", policy=policy)

    @cb.jit(fastmath=True)
    def kernel(x, target, log_total, upstream, gradient):
        row = cuda.blockIdx.x
        items = cuda.local.array(load.items_per_thread, np.float32)
        label, total, factor = target[row], log_total[row], upstream[row]
        for start in range(0, x.shape[1], load.tile_size):
            load(x[row, start:], items)
            slot_of_label = label - start - cuda.threadIdx.x * load.items_per_thread
            for i in range(load.items_per_thread):
                items[i] = factor * (math.exp(items[i] - total) - np.float32(i == slot_of_label))
            store(gradient[row, start:], items)

    return kernel


def row_statistics(policy):
    load = cb.block.load("float32", policy=policy)
    add = cb.block.sum("float32", policy=policy)
    largest = cb.block.reduce("float32", op="max", policy=policy)
    least = cb.block.reduce("int32", op="min", policy=policy)

    @cb.jit(fastmath=True)
    def kernel(x, mean, variance, place):
        row, width = cuda.blockIdx.x, x.shape[1]
        items = cuda.local.array(load.items_per_thread, np.float32)
        total, squares, top, column = np.float32(0), np.float32(0), np.float32(-math.inf), np.int32(width)
        for start in range(0, width, load.tile_size):
            valid = load(x[row, start:], items)
            first = cuda.threadIdx.x * load.items_per_thread
            for i in range(load.items_per_thread):
                if first + i < valid:
                    total += items[i]
                    squares += items[i] * items[i]
                    if items[i] > top:
                        top, column = items[i], np.int32(start + first + i)
        average, mean_square = add(total) / np.float32(width), add(squares) / np.float32(width)
        column = least(column if top == largest(top) else np.int32(width))
        if cuda.threadIdx.x == 0:
            mean[row], variance[row], place[row] = average, mean_square - average * average, column

    return kernel


def _best_two(a, b):
    return max(a.first, b.first), max(min(a.first, b.first), max(a.second, b.second))


@cuda.jit(device=True, fastmath=True)
def _sigmoid(logit):
    return np.float32(1) / (np.float32(1) + math.exp(-logit))


def route(policy):
    """A warp takes each token."""
    load = cb.warp.load("float32", tile_size=_EXPERTS, policy=policy)
    lanes_of_group = 32 // _GROUPS
    best_two = cb.warp.reduce(_BEST_TWO, op=_best_two, threads_per_warp=lanes_of_group, policy=load.policy)
    topk = cb.warp.topk("float32", policy=load.policy)
    add = cb.warp.sum("float32", policy=load.policy)

    @cb.jit(fastmath=True)
    def kernel(x, bias, weights, experts):
        token, warp, lane = cuda.grid(1) // 32, cuda.threadIdx.x // 32, cuda.threadIdx.x % 32
        group = lane // lanes_of_group
        scores = cuda.local.array(load.items_per_thread, np.float32)
        biases = cuda.local.array(load.items_per_thread, np.float32)
        of_groups = cuda.shared.array((_MOST_WARPS, _GROUPS), np.float32)
        load(x[min(token, len(x) - 1)], scores)
        load(bias, biases)
        first = second = np.float32(-math.inf)
        for i in range(load.items_per_thread):
            scores[i] = _sigmoid(scores[i]) + biases[i]
            first, second = max(first, scores[i]), max(second, min(first, scores[i]))
        best = best_two((first, second))
        if lane % lanes_of_group == 0:
            of_groups[warp, group] = best.first + best.second
        cuda.syncthreads()
        own, rank = of_groups[warp, group], 0
        for other in range(_GROUPS):
            if of_groups[warp, other] > own or (of_groups[warp, other] == own and other < group):
                rank += 1
        if rank >= _KEPT_GROUPS:
            for i in range(load.items_per_thread):
                scores[i] = -math.inf
        if token < len(x):
            topk(scores, weights[token], experts[token])
            affinity = _sigmoid(x[token, experts[token, lane]]) if lane < _CHOSEN else np.float32(0)
            total = add(affinity)
            if lane < _CHOSEN:
                weights[token, lane] = affinity / total

    return kernel


def compaction(policy):
    """Keeps the particles that have a positive energy."""
    load = cb.block.load(PARTICLE, policy=policy)
    # With all the knobs of its waits left free, the space would be too large.
    waits = {"delay": "fixed_delay", "delay_ns": 350, "l2_write_latency_ns": 450}
    count_before = cb.block.look_back_scan("int32", exclusive=True, policy=policy, **waits)

    @cb.jit
    def keep_hot(particles, kept, state):
        tile = cuda.blockIdx.x
        items = cuda.local.array(load.items_per_thread, PARTICLE)
        places = cuda.local.array(load.items_per_thread, np.int32)
        load(particles[tile * load.tile_size :], items)
        for i in range(load.items_per_thread):
            places[i] = items[i]["energy"] > 0
        count_before(places, places, state, tile)
        for i in range(load.items_per_thread):
            if items[i]["energy"] > 0:
                kept[places[i]] = items[i]

    def run(particles, kept):
        tiles = (particles.size + load.tile_size - 1) // load.tile_size
        keep_hot[tiles](particles, kept, cb.temporary(tiles, np.uint64, zeros=True))

    return run


def tunable(name, table=None):
    """The kernel of that name, with its winners in `table`."""
    grids = {"route": lambda x, threads_per_block: math.ceil(32 * len(x) / threads_per_block), "compaction": None}
    return cb.autotune(grid=grids.get(name, lambda x: len(x)), table=table)(globals()[name])
