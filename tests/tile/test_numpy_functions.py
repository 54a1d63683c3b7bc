"""NumPy as its users write it, beyond the ufuncs. Each kernel computes several results from two tiles."""

import math
import operator

import numpy as np
import pytest
from tile_support import TEAMS, check, integers, normal

from coopbench import tile

pytestmark = pytest.mark.kernel
WIDTH = 24


def moves(t, c):
    rows = t.reshape(-1, 4)
    return (
        *(np.roll(t, c[0]), np.roll(rows, 1, axis=1), np.roll(rows, -5), np.flip(t), np.flip(rows), np.flip(rows, 1)),
        *(np.diff(t), np.diff(c > 0), np.diff(rows), np.take(t, c), np.outer(t[:3], c[:5])),
        *(np.asarray(t, np.float64) * np.array(c) + np.size(rows) - np.shape(rows)[1], np.asarray(t)),
        *(np.repeat(t[:5], 3), rows.repeat(2, axis=1), np.tile(t[:5], 3)),
    )


def joins(t, c):
    rows = t.reshape(-1, 4)
    return (
        *(np.concatenate([t[c > 0], c[:3]]), np.concatenate((rows[:, 1:], -rows[:, :1]), axis=-1)),
        *(np.concatenate([rows, rows[:2]]), np.stack([t, 2 * t], axis=-1), np.stack((t[:5], t[-5:]))),
        *(t.reshape(-1, 2 ** (len(t) // 8))[1], (np.ones(math.ceil(len(t) / 5)) + t[:5])[::-1]),
    )


def lists(t, c):
    levels = np.array([-1.0, -0.5, 0.25, 1.0], np.float32)
    return (
        *(np.array([t.min(), t.max(), 7]), np.asarray((c[0], True)), np.array([t[0]], np.float16), levels[c & 3]),
        *(np.concatenate(([True], c[1:] != c[:-1])), np.concatenate([t, [], [t[0], 2]])),
        *(np.diff(c, prepend=0), np.diff(t, prepend=t[:2], append=[1.5]), np.diff(t.reshape(-1, 4), append=t[0])),
        *(*np.split(t, 2), *np.split(c, [3, 7]), *np.split(t.reshape(-1, 6), 3, axis=1)),
    )


def statistics(t, c):
    gaps = np.where(c > 0, np.nan, t)
    return (
        *(np.median(t), np.median(t[1:]), np.median(c), np.median(gaps), np.ptp(c)),
        *(np.ptp(t.reshape(-1, 4), axis=1), np.nansum(gaps), np.nansum(c > 0), np.nansum(gaps.reshape(-1, 4), 1)),
    )


def searches(t, c):
    ordered, kept = np.sort(t), np.sort(t[t > 0])
    return (
        *(np.flatnonzero(c), np.where(t > 0)[0], *np.nonzero(c.reshape(-1, 6))),
        *(np.isin(c, (1, -2)), np.isin(c, c[:3]), np.searchsorted(ordered, t[3]), np.searchsorted(ordered, np.nan)),
        *(ordered.searchsorted(t, side="right"), np.searchsorted(kept, c), np.searchsorted(np.sort(c), c)),
    )


def rows_of_a_tile(t, c):
    rows, counts = t.reshape(-1, 6), c.reshape(4, -1)
    return (
        *(np.sort(rows, axis=1)[:, -2:], np.argsort(counts), counts.cumsum(axis=1), counts.cumsum()),
        *(rows[counts > 0], rows[counts[:, 0] > 0], rows[c[:3]], rows[:, c[:2]], rows[c[:3], c[3:6]], rows[-1, ::2]),
        *(np.maximum.accumulate(rows, axis=1), np.add.reduce(counts, axis=1), rows.var(axis=1, ddof=1)),
    )


def folds(t, c):
    return (
        *(t.std(), t @ t, np.linalg.norm(t), np.linalg.norm(c.reshape(-1, 4), axis=1), t[:5].prod(), t[:9].cumprod()),
        *(t[t > 9].max(initial=-1), c.sum(initial=5), np.logaddexp.reduce(t), np.fmin.accumulate(t)),
        *(np.logical_or.reduce(c), np.logical_xor.accumulate(c), tile.reduce(c, operator.xor), np.mean(c), np.var(c)),
        *tile.reduce((t, c), "max"),
        *tile.scan((t, c), "+", exclusive=True, initial=(1, 2)),
    )


def numbers(t, c):
    large = np.where(c > 0, t * np.float32(np.inf) * (c > 1), t)
    return (
        *(np.nan_to_num(large, posinf=9, neginf=-9), np.round(t, 2), t.round(), c.round(), t.real + t.imag),
        *(tile.arange(2, 11, 3), tile.arange(9, 0, -2, dtype=np.float32), np.logical_or(c - 9, 0), *divmod(c, 3)),
        *(round(t[0] * 9), math.floor(t[1]), 2 ** -len(t), sum(t[i] for i in range(3)), (1.5, 2.5, 4.0)[c[0]]),
        *(np.vectorize(lambda a, b: a * 100 // 7 if b > 0 else a)(c, t), c[0] in (1, 2), (total := t.sum()) * total),
    )


def changes_in_place(t, c):
    first, second, third, rows, square = t.copy(), t.copy(), c.copy(), t.reshape(-1, 4).copy(), t[:16].copy()
    first[c > 0] *= 2
    first[2:7] = t[-5:]
    second[c] = t
    second[::3] += 1
    third[:] = 4
    third[len(t) // 2] = c[0]
    rows[:, 1] = 0
    rows[c[:2]] = t[:4]
    square = square.reshape(4, 4)
    square[c[:4] > 0] = 9
    small, halves = c.copy(), t.astype(np.float16)
    small[c], halves[c] = c[::-1], t
    return first, second, third, rows, square, small, halves


def control_flow(t, c):
    def first_above(limit):
        for index in range(len(t)):
            if t[index] > limit:
                return index
        return -1

    if c[0] > 0:
        only_here = t * 2
    total, shrinking = 0, t
    for index in reversed(range(1, 9, 3)):
        for factor in (1, 10):
            total += factor * index
        shrinking = shrinking[1:]
        last = index
    for index in range(c[1], 0, 1 if c[1] < 0 else -1):
        total += index
    return first_above(1), first_above(9), only_here if c[0] > 0 else t, total, last, shrinking


@pytest.mark.parametrize("team", ["default", "lanes"])
@pytest.mark.parametrize(
    "function",
    [moves, joins, lists, statistics, searches, rows_of_a_tile, folds, numbers, changes_in_place, control_flow],
)
def test_the_results_are_numpys(function, team):
    @tile.jit(pin=TEAMS[team])
    def kernel(x, codes, out, sizes):
        row = tile.program_id()
        for place, result in enumerate(function(tile.load(x[row]), tile.load(codes[row]))):
            if np.ndim(result):
                tile.store(out[row, place, : result.size], result.ravel())
                sizes[row, place] = len(result) * 100 + result.dtype.num
            else:
                out[row, place, 0] = result

    x, codes = normal((2, WIDTH)), integers(-3, 3, (2, WIDTH), "int8", seed=3)
    check(kernel, 2, x, codes, np.zeros((2, 24, 2 * WIDTH), np.float32), np.zeros((2, 24), np.int32))


def test_a_list_of_numbers_can_be_stored():
    @tile.jit
    def kernel(x, out):
        t = tile.load(x)
        out[0] = t.min(), t.max()
        tile.store(out[1], [len(t), 0.5])
        out[2, ::-1] = [1, 2]

    _, out = check(kernel, 1, np.arange(3, 9, dtype=np.int32), np.zeros((3, 2), np.float32))
    assert out.tolist() == [[3, 8], [6, 0.5], [2, 1]]


def test_a_view_of_an_array_shows_later_writes():
    @tile.jit
    def kernel(x, z, out):
        pairs, bits, real = x.reshape(-1, 2), x.view(np.int32), z.real
        for turn in range(2):
            tile.store(out[turn], pairs.sum(axis=1) + (bits[::2] >> 23) + real)
            x *= 4
            z.imag[:] = real
            real += 1

    check(kernel, 1, normal(8), normal(4).astype(np.complex64), np.zeros((2, 4), np.float32))


def test_an_array_of_no_axes_is_a_scalar():
    @tile.jit
    def kernel(x, scale, total):
        total[()] = (tile.load(x) * scale).sum()

    check(kernel, 1, normal(8), np.array(3, np.float32), np.array(0, np.float32))


def test_folds_in_a_given_dtype_and_a_prefetch():
    @tile.jit
    def kernel(x, totals, running):
        row = tile.program_id()
        tile.prefetch(x[min(row + 1, len(x) - 1)])
        totals[row] = tile.reduce(tile.load(x[row]), dtype=np.int8)
        tile.store(running[row], tile.scan(tile.load(x[row]), dtype=np.int8))

    x = integers(0, 100, (3, 21), "int8")
    _, totals, running = check(kernel, 3, x, np.zeros(3, np.int64), np.zeros(x.shape, np.int64))
    np.testing.assert_array_equal(running, x.cumsum(1, dtype=np.int8))
    np.testing.assert_array_equal(totals, running[:, -1])
