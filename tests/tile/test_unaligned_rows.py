"""Rows that are not aligned, and the one pass of a log-sum-exp, under teams large enough for whole vectors."""

import numpy as np
import pytest
from support import ON_SIMULATOR
from tile_support import check, integers, normal, pinned

import coopbench as cb
from coopbench import tile
from coopbench.primitives.tile.knobs import STAGED

LANES = {"threads_per_program": 16, "threads_per_block": 32, "items_per_thread": 8, "vector_items": 8}
BLOCK = {"threads_per_block": 14 if ON_SIMULATOR else 64, "items_per_thread": 16, "vector_items": 8}
CLUSTER = BLOCK | {"blocks_per_cluster": 2, "items_per_thread": 8}
TEAMS = pytest.mark.parametrize("team", [LANES, BLOCK, CLUSTER], ids=["lanes", "block", "cluster"])
# With an odd width, so many rows have every length of head.
ROWS = 8


def capacity(team):
    threads = team.get("threads_per_program", team["threads_per_block"])
    return threads * team.get("blocks_per_cluster", 1) * team["items_per_thread"]


@tile.jit
def centre(x, weight, wide, narrow, places):
    row = tile.program_id()
    t = tile.load(x[row])
    places[row] = t.argmax()
    t = (t - t.min()) * tile.load(weight)
    tile.store(wide[row], t + tile.arange(len(t)))
    tile.store(narrow[row], t)
    tile.store(x[row], t)


@pytest.mark.kernel
@TEAMS
@pytest.mark.parametrize("beyond", [-1, 3])
def test_odd_rows_are_moved_whole_and_no_further(team, beyond):
    width = capacity(team) + beyond
    x, weight = integers(-9, 9, (ROWS, width), "float16"), integers(0, 4, width, "float32")
    padded = np.ones((ROWS, width + 16), "float32"), np.ones((ROWS, width + 32), "int8")

    def views(x, weight, wide, narrow, places):
        return x, weight, wide[:, :width], narrow[:, :width], places

    check(pinned(centre, **team), ROWS, x, weight, *padded, np.zeros(ROWS, int), views=views)


@tile.jit
def segment_sums(x, offsets, sums, doubled):
    segment = tile.program_id()
    part = slice(offsets[segment], offsets[segment + 1])
    t = tile.load(x[part])
    sums[segment] = t.sum()
    tile.store(doubled[part], 2 * t)


@pytest.mark.kernel
@TEAMS
def test_segments_may_be_shorter_than_their_heads(team):
    offsets = np.cumsum([1, 0, 1, 2, 3, 7, 9, 15, capacity(team), capacity(team) + 5, 0, 4])
    x = integers(-99, 99, offsets[-1] + 3, "int16")
    check(pinned(segment_sums, **team), len(offsets) - 1, x, offsets, np.zeros(len(offsets) - 1, int), np.ones_like(x))


@tile.jit
def log_sum_exp(x, out):
    row = tile.program_id()
    t = tile.load(x[row])
    out[row, 0], out[row, 1] = t.max(), np.exp(t - t.max()).sum()


@pytest.mark.kernel
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@TEAMS
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_pass_finds_the_sum_of_a_softmax_whatever_the_items(team, dtype):
    width, limits = 2 * capacity(team) + 7, np.finfo(dtype)
    x = 30 * normal((9, width), dtype)
    x[1] = np.linspace(-900, 900, width)
    x[2, :-1], x[3], x[4] = -np.inf, -np.inf, limits.min
    x[5, 40], x[6, -1] = np.inf, np.nan
    x[7, 0], x[7, -2:] = limits.min, limits.max
    _, out = check(pinned(log_sum_exp, **team), len(x), x, np.zeros((len(x), 2), dtype))
    np.testing.assert_array_equal(out[2:8, 1], [1, np.nan, width, np.nan, np.nan, 2])


def test_a_long_odd_row_is_read_once_and_in_vectors():
    compiled = cb.compile(log_sum_exp[4096], (np.zeros((4096, 9001), "f2"), np.zeros((4096, 2), "f4")), arch="sm_90")
    assert compiled.source.count("load_x") == 1
    assert "ld.global.v4" in compiled.ptx.replace(".nc", "")


@tile.jit
def running_sums(x, offsets, out):
    start = offsets[tile.program_id()]
    part = slice(start, start + min(offsets[tile.program_id() + 1] - start, 40))
    tile.store(out[part], tile.load(x[part]).cumsum())


@tile.jit
def running_rows(x, out):
    tile.store(out[tile.program_id()], tile.load(x[tile.program_id()]).cumsum())


def staged(kernel, load, threads, items):
    shape = {"threads_per_program": threads, "threads_per_block": 64, "items_per_thread": items, "vector_items": 1}
    return pinned(kernel, load_algorithm=load, store_algorithm="staged", **shape)


@pytest.mark.gpu
@pytest.mark.parametrize("load", STAGED)
@pytest.mark.parametrize(("threads", "items"), [(1, 40), (4, 10), (32, 3), (64, 2)])
def test_staged_rows_may_adjoin_or_not(load, threads, items):
    for dtype, width in ("float16", 37), ("uint8", 5), ("int64", 39), ("float32", 1001):
        x = integers(0, 9, (203, width), dtype)
        check(staged(running_rows, load, threads, items), len(x), x, np.zeros_like(x))
    # A segment of over 40 items leaves a gap before the next.
    offsets = integers(0, 42, 2000).cumsum()
    x = integers(0, 9, offsets[-1], "int16")
    check(staged(running_sums, load, threads, items), len(offsets) - 1, x, offsets, np.zeros_like(x))


@pytest.mark.gpu
@pytest.mark.parametrize(("threads", "items"), [(32, 24), (128, 16), (96, 8)])
@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_aligned_rows_are_staged_in_vectors(threads, items, dtype):
    shape = {"threads_per_program": threads, "items_per_thread": items, "vector_items": 8}
    kernel = pinned(running_rows, load_algorithm="vectorize", store_algorithm="staged", **shape)
    for width in 8, 500, threads * items, 5000:
        x = integers(0, 9, (37, width), dtype)
        check(kernel, len(x), x, np.zeros_like(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "copy"), [("sm_75", "ld.global.v4"), ("sm_80", "cp.async.cg"), ("sm_90", "cp.async.bulk.shared")]
)
def test_staged_rows_of_an_odd_width_are_moved_in_vectors(arch, copy):
    x = np.zeros((4096, 37), "f2")
    ptx = cb.compile(staged(running_rows, "bulk", 4, 10)[len(x)], (x, x.copy()), arch=arch).ptx.replace(".nc", "")
    assert copy in ptx
    assert "st.global.v4" in ptx


@pytest.mark.slow
def test_the_scratch_becomes_dynamic_if_staged_rows_leave_it_no_room():
    x = np.zeros((3, 7001), "f4")
    shape = {"threads_per_block": 256, "items_per_thread": 28, "vector_items": 1}
    kernel = pinned(running_rows, load_algorithm="async", store_algorithm="warp_transpose", **shape)
    compiled = cb.compile(kernel[len(x)], (x, x.copy()), arch="sm_90")
    assert "cp.async.cg" in compiled.ptx
    assert compiled.dynamic_shared_bytes >= x[0].nbytes
