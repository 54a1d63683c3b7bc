"""Programs that take columns run side by side, and give what they would give one by one."""

import numpy as np
import pytest
from support import ON_SIMULATOR
from tile_support import check, integers, normal, pinned

import coopbench as cb
from coopbench import tile

#: A program's threads and the block's. A band is the threads of a program that share a warp.
TEAMS = {"one_thread": (1, 4), "one_band": (4, 16), "bands": (8, 64), "no_shuffles": (2, 6), "over_a_warp": (64, 128)}
COLUMNS = 5 if ON_SIMULATOR else 203


def side_by_side(kernel, team):
    threads, block = TEAMS[team]
    return pinned(kernel, threads_per_program=threads, threads_per_block=block, items_per_thread=4, vector_items=4)


@tile.jit
def standardise(x, out, running, places, total):
    column = tile.program_id()
    if column == 1:
        return
    t = tile.load(x[:, column])
    tile.store(out[:, column], (t - t.mean()) / (t.std() + 1))
    tile.store(running[column], t.cumsum())
    places[column] = t.argmax()
    tile.atomic_add(total, np.full(1, t.max()))


@pytest.mark.kernel
@pytest.mark.parametrize("length", [3, 44, 301])
@pytest.mark.parametrize("team", TEAMS)
def test_columns_are_reduced_scanned_and_stored_as_rows(team, length):
    if ON_SIMULATOR and length > 50 * TEAMS[team][0]:
        pytest.skip("so many passes take too long")
    x = integers(-9, 9, (length, COLUMNS), "float32")
    results = np.zeros_like(x), np.zeros((COLUMNS, length), "float32"), np.zeros(COLUMNS, int), np.zeros(1, "float32")
    check(side_by_side(standardise, team), COLUMNS, x, *results)


@tile.jit
def recur(a, b, out, last):
    def then(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    column = tile.program_id()
    pairs = tile.load(a[:, column]), tile.load(b[:, column])
    tile.store(out[:, column], tile.scan(pairs, then, exclusive=True, initial=(1, 7))[1])
    last[column] = tile.reduce(pairs, then)[1]


@pytest.mark.kernel
@pytest.mark.parametrize("length", [3, 37])
@pytest.mark.parametrize("team", TEAMS)
def test_an_operator_that_does_not_commute_takes_a_column_in_order(team, length):
    a, b = integers(0, 9, (length, COLUMNS)) * 2 + 1, integers(-9, 9, (length, COLUMNS), seed=1)
    check(side_by_side(recur, team), COLUMNS, a, b, np.zeros_like(a), np.zeros(COLUMNS, "int32"))


@tile.jit
def weigh_rows_too(x, sums, rows, weights, out):
    number = tile.program_id()
    sums[number] = tile.load(x[:, number]).sum()
    tile.store(out[number], tile.load(rows[number]) * tile.load(weights[::2]))


@pytest.mark.gpu
def test_odd_rows_beside_columns_take_a_line_with_gaps():
    x, rows, weights = (integers(-9, 9, shape, "float32") for shape in ((301, COLUMNS), (COLUMNS, 37), 74))
    sums = np.zeros(COLUMNS, "float32")
    check(side_by_side(weigh_rows_too, "bands"), COLUMNS, x, sums, rows, weights, np.zeros_like(rows))


@tile.jit
def centre(x, out):
    t = tile.load(x[:, tile.program_id()])
    tile.store(out[:, tile.program_id()], t - t.mean())


@tile.jit
def centre_some(x, out):
    t = tile.load(x[:, tile.program_id()])
    if t.max() > 0:
        tile.store(out[:, tile.program_id()], t - t.mean())


@tile.jit
def sum_triangle(x, out):
    column = tile.program_id()
    out[0, column] = tile.load(x[:column, column]).sum()


def are_interleaved(kernel, x):
    return "column_reduce" in cb.compile(kernel[x.shape[1]], (x, x.copy(order="K")), arch="sm_90").source


@pytest.mark.slow
def test_only_programs_that_keep_in_step_run_side_by_side():
    x = normal((300, 4096))
    assert are_interleaved(centre, x)
    assert not are_interleaved(centre, np.asfortranarray(x))
    assert not are_interleaved(centre_some, x)
    assert not are_interleaved(sum_triangle, x)
