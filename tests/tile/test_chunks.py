"""The length of `tile.chunks` is a knob only where it cannot change the answer."""

import textwrap

import numpy as np
import pytest
from tile_support import TEAMS, check, define, integers, normal, pinned

import coopbench as cb
from coopbench import tile
from coopbench.primitives.tile.graph import nodes
from coopbench.tile.inspection import describe_call

ROWS, WIDTH = 2, 75
SOURCE = """
import numpy as np
from numba import cuda
from coopbench import tile

def kernel(x, numbers, out, results, counts):
    row = tile.program_id()
    {}
    for part in tile.chunks(x.shape[1]):
        t, u = tile.load(x[row, part]), tile.load(numbers[row, part])
{}
    {}
"""
STORE = "tile.store(out[row, part], {})".format
SOFTMAX = "higher = {}(a, t.max()); a, b = higher, b * np.exp(a - higher) + np.exp(t - higher).sum()".format
KEEP = "results[row, 0] = a"

# What comes before the loop, within it, and after it.
FREE = {
    "items": ("m = x[row, 3]", STORE("np.where(u > 0, t * m, np.exp(t))"), ""),
    "in place": ("", "tile.store(x[row, part], t + 1)", ""),
    "indices": ("", STORE("part.start + tile.arange(len(t)) + tile.arange(part.start, part.stop)"), ""),
    "gather": ("", STORE("x[row, u]"), ""),
    "strided": ("", "tile.store(out[row, ::-1][part], t)", ""),
    "shorter axis": ("", "tile.store(out[row, 20:][part], tile.load(x[row, :-20][part]))", ""),
    "tile from before": ("w = np.sort(tile.load(x[0]))", STORE("t * w[part]"), ""),
    "inner loop": ("", "s = 0.0\nfor k in range(len(x)): s = s + tile.load(x[k, part])\n" + STORE("s"), ""),
    "fixed branch": ("", "if numbers[row, 0] > 0: t = t[...] * 2\n" + STORE("t"), ""),
    "sums": (
        "a, b, c = 0.0, 0, 0",
        "a += np.dot(t, t); b += (u > 0).sum(); c += len(t)",
        "results[row, 0] = a / c + b",
    ),
    "extremes": ("a, b = -np.inf, 99", "a = np.maximum(a, t.max()); b = min(b, u.min())", "results[row, 0] = a + b"),
    "truths": ("a, b = False, True", "a |= (u > 8).any(); b &= (u > -9).all()", "results[row, 0] = a + 2 * b"),
    "atomics": ("", "tile.atomic_add(counts, 1, at=u); tile.atomic_add(out[0, part], u)", ""),
    "atomic totals": ("", "cuda.atomic.max(counts, 0, u.max()); tile.atomic_add(results[0], t.sum(), at=1)", ""),
    "scan and sum": ("a = 0", STORE("a + u.cumsum()") + "; a += u.sum()", KEEP),
    "scan's last": ("a = 0.0", "s = t.cumsum() + a; a = s[-1]; " + STORE("s"), KEEP),
    "own scan": ("a = 0", "s = tile.scan(u, lambda p, q: q if q > 0 else p, initial=a); a = s[-1]; " + STORE("s"), ""),
    "compaction": ("a = 0", "k = t[u > 0] * 2; tile.store(out[row, a:][: len(k)], k); a += len(k)", KEEP),
    "compaction by a slice": ("a = 0", "k = t[u > 0]; tile.store(out[row, a : a + len(k)], k); a += len(k)", KEEP),
    "log-sum-exp": ("a, b = -3e38, 0.0", SOFTMAX("max"), "results[row, 0] = a + np.log(b)"),
    "softmax": ("a, b = -3e38, 0.0", SOFTMAX("max"), "tile.store(out[row], np.exp(tile.load(x[row]) - a) / b)"),
    "top and total": ("a, b = -3e38, 0.0", SOFTMAX("np.maximum"), "results[row, 0], results[row, 1] = a, b"),
}
HELD = {
    "each sum": ("a = 0", "out[row, a] = t.sum(); a += 1", KEEP),
    "count": ("a = 0", "a += 1", KEEP),
    "centred": ("", STORE("t - t.mean()"), ""),
    "sorted": ("", STORE("np.sort(u)"), ""),
    "reversed": ("", STORE("t[::-1]"), ""),
    "own indices": ("", STORE("tile.arange(len(t))"), ""),
    "start": ("", STORE("u + part.start"), ""),
    "scan anew": ("", STORE("u.cumsum()"), ""),
    "scan of another": ("a = 0", STORE("a + u.cumsum()") + "; a += (u > 0).sum()", ""),
    "total so far": ("a = 0", "a += u.sum(); " + STORE("u + a"), ""),
    "sum of maxima": ("a = 0", "a += u.max()", KEEP),
    "sum that wraps": ("a = np.int64(0)", "a += (u * 14).astype(np.int8).sum(dtype=np.int8)", KEEP),
    "truncated sums": ("a = 0", "a += (u / 3).sum().astype(np.int64)", KEEP),
    "last chunk": ("a = 0", "a = u.sum()", KEEP),
    "early end": ("a = 0", "a += u.sum()\nif a != 0: break", KEEP),
    "shifted in place": ("", "tile.store(numbers[row, 1:][part], tile.load(numbers[row, :-1][part]) + 1)", ""),
    "moving store": ("", "for k in range(2): tile.store(out[row, k:][:70][part], tile.load(x[row, :70][part]))", ""),
    "reads what it wrote": ("", "tile.store(numbers[row, part], u + numbers[row, 0])", ""),
    "empty selection": ("a = 0", "a = max(a, u[u == numbers[row, 0]].max())", KEEP),
    "groups": ("", STORE("(t.reshape(-1, 3) - t.reshape(-1, 3).max(axis=1, keepdims=True)).ravel()"), ""),
    "maximum past a NaN": ("a = -9.0", "a = max(a, np.where(u == 9, np.nan, t).max())", KEEP),
    "masked start": ("a, b = -np.inf, 0.0", SOFTMAX("max"), "results[row, 0] = a + np.log(b)"),
    "top past a NaN": (
        "a, b = -3e38, 0.0",
        "t = np.where(u == 9, np.nan, t); " + SOFTMAX("max"),
        KEEP + "; out[row, 0] = b",
    ),
}


def kernel_of(case, tmp_path):
    before, within, after = case
    return tile.jit(define(SOURCE.format(before, textwrap.indent(within, " " * 8), after), tmp_path / "kernel.py"))


def arguments():
    x, numbers = normal((ROWS, WIDTH)), integers(-9, 10, (ROWS, WIDTH))
    x[1, :40] = -np.inf
    numbers[:, 70] = 9
    return x, numbers, np.zeros_like(x), np.zeros((ROWS, 2), "f4"), np.zeros(20, "i4")


def has_free_chunks(kernel, *given):
    call, _ = describe_call(kernel._caller, kernel, (ROWS, 1, 1), given, {})
    program = kernel._planner_now().read(call)
    return program.chunk in nodes.sources(*program.statements())


@pytest.mark.parametrize("name", FREE | HELD)
def test_the_length_is_a_knob_only_if_it_cannot_show(tmp_path, name):
    assert has_free_chunks(kernel_of((FREE | HELD)[name], tmp_path), *arguments()) == (name in FREE)


@pytest.mark.kernel
@pytest.mark.parametrize("name", FREE | HELD)
def test_short_chunks_give_the_answer_of_interpret(tmp_path, name):
    check(pinned(kernel_of((FREE | HELD)[name], tmp_path), **TEAMS["lanes"]), ROWS, *arguments())


@tile.jit
def count_chunks(lengths, counts):
    row = tile.program_id()
    for part in tile.chunks(lengths[row]):
        counts[row] += 1000 + part.stop - part.start


@pytest.mark.kernel
def test_an_empty_range_has_no_chunk():
    _, counts = check(count_chunks, 4, np.array([-3, 0, 1, 100_000]), np.zeros(4, "i8"))
    assert counts.tolist() == [0, 0, 1001, 101_000]


def test_a_long_range_of_chunks_to_sort_is_refused(tmp_path):
    x, numbers, out, *others = arguments()
    wide = [np.zeros((ROWS, 100_000), each.dtype) for each in (x, numbers, out)]
    with pytest.raises(ValueError, match="in a loop over a range"):
        cb.compile(kernel_of(HELD["sorted"], tmp_path)[ROWS], (*wide, *others), arch="sm_90")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["each sum", "early end", "groups"])
def test_one_long_chunk_compiles(tmp_path, name):
    x, numbers, out, *others = arguments()
    wide = [np.zeros((ROWS, 90_000), each.dtype) for each in (x, numbers, out)]
    assert cb.compile(kernel_of(HELD[name], tmp_path)[ROWS], (*wide, *others), arch="sm_90").ptx
