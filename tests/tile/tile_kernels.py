"""Tile kernels that between them use all of the language, each with its grid and arguments."""

import math

import ml_dtypes
import numpy as np
from support import cuda
from tile_support import integers, normal

from coopbench import tile

BFLOAT16, FP8 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)
PARTICLE = np.dtype([("position", "f8"), ("speed", "f8"), ("energy", "f4"), ("kind", "i4"), ("name", "i8")])
ROWS = 3
#: By its name, each kernel with a function from a width to the arguments of `ROWS` programs.
CASES = {}


def case(make_arguments):
    def register(function):
        kernel = tile.jit(function)
        CASES[function.__name__] = kernel, make_arguments
        return kernel

    return register


def rows(width, dtype="float32", seed=0):
    return normal((ROWS, width), dtype, seed)


def blank(*shape, dtype="float32"):
    return np.full((ROWS, *shape), 7, dtype)


def particles(width):
    made = np.zeros((ROWS, width), PARTICLE)
    for seed, name in enumerate(PARTICLE.names):
        made[name] = 5 * rows(width, seed=seed)
    return made


@case(lambda n: (rows(n, BFLOAT16), normal(n, BFLOAT16), blank(n, dtype=BFLOAT16)))
def rms_norm(x, weight, out, eps=1e-6):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(out[row], t / np.sqrt((t * t).mean() + eps) * tile.load(weight))


@case(lambda n: (rows(n, BFLOAT16), rows(n, BFLOAT16, 1), blank(n, dtype=FP8), blank()))
def add_and_quantise(x, residual, codes, scales):
    row = tile.program_id()
    t = tile.load(x[row]) + tile.load(residual[row])
    tile.store(residual[row], t)
    scales[row] = scale = max(abs(t).max(), 1e-10) / 448
    tile.store(codes[row], t / scale)


@case(lambda n: (rows(n),))
def softmax_in_place(x):
    row = x[tile.program_id()]
    t = tile.load(row)
    t = np.exp(t - t.max())
    tile.store(row, t / t.sum())


@case(lambda n: (rows(n), blank()))
def sum_after_overwriting(x, sums):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(x[row], t * 2)
    sums[row] = (t * tile.load(x[row])).sum()


@case(lambda n: (rows(n),))
def shift_in_place(x):
    row = tile.program_id()
    tile.store(x[row, 1:], tile.load(x[row, :-1]))


@case(lambda n: (rows(n), blank(), blank(), blank(dtype="i8"), blank(dtype="i4")))
def statistics(x, mean, variance, largest, least):
    row = tile.program_id()
    t = tile.load(x[row])
    mean[row], variance[row], largest[row], least[row] = t.mean(), t.var(), t.argmax(), np.argmin(np.rint(t))


@case(lambda n: (rows(n, "float16"), integers(-n, n, ROWS), blank()))
def cross_entropy_in_chunks(logits, target, loss):
    row = tile.program_id()
    top, total = -3e38, 0.0
    for part in tile.chunks(logits.shape[1]):
        t = tile.load(logits[row, part])
        higher = max(top, t.max())
        top, total = higher, total * np.exp(top - higher) + np.exp(t - higher).sum()
    loss[row] = top + np.log(total) - logits[row, target[row]]


@case(lambda n: (rows(n), integers(0, n, ROWS), blank(n)))
def one_hot_in_chunks(x, target, out):
    row = tile.program_id()
    for part in tile.chunks(x.shape[1]):
        t = tile.load(x[row, part])
        tile.store(out[row, part], t - (part.start + tile.arange(len(t)) == target[row]))


@case(lambda n: (integers(-100, 100, (ROWS, n), "int8"), blank(n, dtype="i8"), blank(n, dtype="i1"), blank(dtype="i8")))
def narrow_integers(x, sums, wrapped, total):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(sums[row], t.cumsum() - tile.scan(t, "max", exclusive=True, reverse=True))
    tile.store(wrapped[row], t * 3 + t // 7 - t % 5)
    total[row] = t.sum() + (t > 300).any() + (t != 0).all() + np.count_nonzero(t)


@case(lambda n: (1 - abs(rows(n)) / 10, rows(n, seed=1), blank(n), blank()))
def linear_recurrence(a, b, h, last):
    row = tile.program_id()
    steps = tile.load(a[row]), tile.load(b[row])

    def then(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    tile.store(h[row], tile.scan(steps, then)[1])
    last[row] = tile.reduce(steps, then)[1]


@cuda.jit(device=True)
def greatest_divisor(a, b):
    while b:
        a, b = b, a % b
    return a


@case(lambda n: (6 * integers(1, 50, (ROWS, n)), blank(n, dtype="i4"), blank(dtype="i4")))
def operator_with_loop(x, out, total):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(out[row], tile.scan(t, greatest_divisor, exclusive=True, initial=0))
    total[row] = tile.reduce(t, lambda a, b: b if b > 100 else a)


@case(lambda n: (np.rint(3 * rows(n)), rows(n, seed=1), blank(n), blank(n), blank(n, dtype="i8")))
def sorts(keys, values, ordered, carried, order):
    row = tile.program_id()
    t, u = tile.load(keys[row]), tile.load(values[row])
    _, moved, doubled = tile.sort(t, u, 2 * u, descending=True)
    tile.store(ordered[row], np.sort(t))
    tile.store(carried[row], moved + doubled)
    tile.store(order[row], np.argsort(t))


@case(lambda n: (rows(n, BFLOAT16), blank(5), blank(5, dtype="i8"), blank(3, dtype="i4"), 5))
def best_items(x, values, indices, least, k):
    row = tile.program_id()
    t = tile.load(x[row])
    values[row], indices[row] = tile.topk(t, k)
    tile.store(least[row], tile.topk(abs(t), 3, largest=False)[1])


@case(lambda n: (particles(n), np.zeros((ROWS, n), PARTICLE), blank(dtype="i4"), np.zeros(1, "i8")))
def compact_structs(x, out, counts, total):
    row = tile.program_id()
    t = tile.load(x[row])
    kept = t[t["energy"] > 0]
    tile.store(out[row, : len(kept)], kept)
    out["kind"][row, -1] = x[row, 0]["kind"]
    counts[row] = len(kept)
    cuda.atomic.add(total, 0, len(kept))


@case(lambda n: (rows(n), integers(-n, n, (ROWS, n)), blank(n), blank(n), blank(n)))
def gather_and_scatter(x, indices, gathered, taken, scattered):
    row = tile.program_id()
    t, at = tile.load(x[row]), tile.load(indices[row])
    tile.store(gathered[row], x[row][at])
    tile.store(taken[row], (t + 1)[at] + t[-1] + (2 * t)[::-1])
    scattered[row, at] = t


@case(lambda n: (integers(-2, 12, (ROWS, n)), blank(10, dtype="i8"), np.zeros(10, "i4"), np.zeros(n, "i8")))
def counts(x, own, shared, columns):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(own[row], tile.bincount(t, 10))
    tile.atomic_add(shared, 1, at=np.clip(t, 0, 9))
    tile.atomic_add(columns, t)


@case(lambda n: (rows(n * 12), blank(n * 12), blank(n), blank(n * 3, dtype="i8"), blank(n * 6)))
def groups(x, out, scales, places, pairs):
    row = tile.program_id()
    t = tile.load(x[row])
    twelve = t.reshape(-1, 12)
    scale = abs(twelve).max(axis=1, keepdims=True) / 127
    tile.store(scales[row], scale.ravel())
    tile.store(out[row], (twelve / scale - twelve.mean(axis=1)[:, None] + tile.arange(12)).ravel())
    tile.store(places[row], t.reshape(-1, 4).argmax(axis=1))
    tile.store(pairs[row], t.reshape(-1, 2)[:, 1] * t[::2])


@case(lambda n: (normal((ROWS, 4, n)), integers(0, 5, ROWS), blank(n)))
def tiles_across_turns(x, turns, out):
    row = tile.program_id()
    total, previous = np.zeros(x.shape[2], np.float32), 0.0
    for turn in range(turns[row]):
        t = tile.load(x[row, turn])
        if t[0] > 1:
            continue
        total, previous = total + t * previous, total - t
    tile.store(out[row], total + previous)


@case(lambda n: (rows(n), blank(), blank(dtype="i4")))
def shrinking_tile(x, means, rounds):
    row = tile.program_id()
    t, count = tile.load(x[row]), 0
    while len(t) > 2:
        t = t[t > t.mean()]
        count += 1
        if count == 3:
            break
    means[row], rounds[row] = t.sum(), count


@case(lambda n: (normal(n * ROWS), np.array([0, n // 3, n // 3, n * ROWS]), blank(), normal(n * ROWS, seed=1)))
def segments(x, offsets, sums, centred):
    row = tile.program_id()
    start, stop = offsets[row], offsets[row + 1]
    t = tile.load(x[start:stop])
    sums[row] = t.sum()
    if start == stop:
        return
    tile.store(centred[start:stop], t - t.max())


@case(lambda n: (normal(n * ROWS - 2), normal(n * ROWS - 2, seed=1), n, True, None))
def blocks_of_an_array(x, out, width, is_scaled, bias):
    part = slice(tile.program_id() * width, (tile.program_id() + 1) * width)
    t = tile.load(x[part])
    t = t * 0.1 if is_scaled else t
    if bias is not None:
        t += bias
    t[t < 0] = 0
    out[part] += t**3


@cuda.jit(device=True)
def softplus(value, limit=2.0):
    if value > limit:
        return value
    return math.log1p(math.exp(value))


@tile.jit
def centred(t):
    return t - t.mean(), softplus(t.max())


@case(lambda n: (rows(n), blank(n), 0.5))
def calls(x, out, limit):
    row = tile.program_id()
    t, top = centred(tile.load(x[row]))
    tile.store(out[row], np.vectorize(softplus, otypes=[np.float32])(t, limit) + top)


@case(lambda n: (normal((n, ROWS)), normal((2 * n, ROWS), seed=1)))
def columns(x, out):
    column = tile.program_id()
    tile.store(out[::-2, column], tile.load(x.T[column]).cumsum())


@case(lambda n: ((rows(n) + 1j * rows(n, seed=1)).astype("c8"), blank(n, dtype="c8"), blank()))
def complex_numbers(x, out, power):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(out[row], (t * t.conj() + 1j) / (t.sum() + 20))
    power[row] = abs(t).max() + t.imag.sum()
