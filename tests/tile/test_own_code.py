"""The user's own code within a tile kernel: scalar code, operators of every kind, and a thread's own items."""

import ctypes
from typing import NamedTuple

import numpy as np
import pytest
from support import ON_SIMULATOR, cuda
from tile_support import TEAMS, check, integers, normal, pinned

import coopbench as cb
from coopbench import tile

pytestmark = pytest.mark.kernel
RUN = np.dtype([("count", "i4"), ("largest", "f4"), ("total", "f8")])


def runs(width):
    made = np.ones((2, width), RUN)
    made["largest"], made["total"] = normal((2, width)), integers(-9, 9, (2, width))
    return made


def folding(op):
    @tile.jit
    def fold(x, scanned, totals):
        row = tile.program_id()
        t = tile.load(x[row])
        tile.store(scanned[row], tile.scan(t, op))
        totals[row] = tile.reduce(t, op)

    return fold


def join(a, b):
    return a.count + b.count, max(a.largest, b["largest"]), a.total + b.total


@cuda.jit(device=True)
def join_in_an_array(a, b):
    """The tile language has no local arrays."""
    sums = cuda.local.array(2, np.float64)
    sums[0], sums[1] = a.count + b.count, a.total + b.total
    return np.int32(sums[0]), max(a.largest, b.largest), sums[1]


def larger(a, b):
    return b if b.largest > a.largest else a


@pytest.mark.parametrize("team", ["lanes", "block"])
@pytest.mark.parametrize("op", [join, join_in_an_array, larger], ids=["fields", "local array", "choice"])
def test_an_operator_on_structs(op, team):
    x = runs(37)
    _, scanned, totals = check(pinned(folding(op), **TEAMS[team]), 2, x, np.zeros_like(x), np.zeros(2, RUN))
    assert totals["largest"].tolist() == scanned["largest"][:, -1].tolist() == x["largest"].max(1).tolist()


def test_a_field_of_a_tile_is_assigned():
    @tile.jit
    def kernel(x):
        t = tile.load(x[tile.program_id()])
        t["count"] = t["largest"] > 0
        t["total"] *= 2
        tile.store(x[tile.program_id()], t)

    check(kernel, 2, runs(9))


def test_scalars_of_every_type_go_through_loops_and_branches():
    @tile.jit
    def kernel(arrays, turns):
        row = tile.program_id()
        for array in arrays:
            first, second = array[row, 0].copy(), array[row, 1].copy()
            for turn in range(turns[row]):
                first, second = second, first
                if turn == 2:
                    first = array[row, turn].copy()
            array[row, 0], array[row, 1] = first, second

    dtypes = "bool", "int8", "uint64", "float8_e5m2", "float16", "bfloat16", "complex64"
    arrays = [*(integers(0, 5, (2, 3), dtype) for dtype in dtypes), runs(3)]
    check(kernel, 2, *arrays, np.array([1, 4]), views=lambda *given: (given[:-1], given[-1]))


def test_each_atomic_gives_the_old_value_to_the_whole_program():
    @tile.jit
    def kernel(words, floats, halves, out):
        row = tile.program_id()
        olds = [
            *(
                cuda.atomic.sub(words, (row, 0), 2),
                cuda.atomic.or_(words[row], 1, 8),
                cuda.atomic.inc(words[row], 2, 9),
            ),
            *(cuda.atomic.cas(words[row], 3, words[row, 3], 7), cuda.atomic.exch(words[row, ::-1], 0, 1)),
            *(
                cuda.atomic.max(floats, row, 0.25),
                cuda.atomic.nanmin(floats, row, 0.5),
                cuda.atomic.add(floats, row, 1),
            ),
        ]
        tile.store(out[row], sum(old * (tile.arange(out.shape[1]) + place) for place, old in enumerate(olds)))
        np.add.at(halves, tile.arange(9) % 4, 1)

    check(kernel, 2, integers(2, 12, (2, 5), "uint32"), normal(2), np.zeros(4, "bfloat16"), np.zeros((2, 70), "f4"))


def test_a_program_prints_once(capfd):
    @tile.jit
    def kernel(x):
        print("the sum is", tile.load(x).sum())

    kernel[1](np.arange(100))
    cuda.synchronize()
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out.split() == ["the", "sum", "is", "4950"]


@pytest.mark.gpu
@pytest.mark.parametrize("team", ["default", "lanes"])
def test_an_operator_in_cpp(team):
    source = 'extern "C" __device__ void latest(int* a, int* b, int* out) { *out = *b ? *b : *a; }'
    x = integers(0, 3, (2, 1001))
    scanned, totals = np.zeros_like(x), np.zeros(2, np.int32)
    pinned(folding(cb.RawOp(source, "latest")), **TEAMS[team])[2](x, scanned, totals)
    expected = np.take_along_axis(x, np.maximum.accumulate((x != 0) * np.arange(1001), axis=1), axis=1)
    np.testing.assert_array_equal(scanned, expected)
    np.testing.assert_array_equal(totals, expected[:, -1])


@tile.per_thread(lambda t, other, scale, table: np.cumsum(t * scale + other) + table[0])
def scaled_scan(policy, dtype):
    scan = cb.block.inclusive_scan(dtype, policy=policy)

    @cuda.jit(device=True)
    def step(items, valid, other, scale, table):
        for i in range(len(items)):
            items[i] = items[i] * scale + other[i]
        scan(items, items, valid=valid)
        for i in range(len(items)):
            items[i] += table[0]

    return step


@tile.jit
def with_own_step(x, table, out, is_part):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(out[row], scaled_scan(t, t[::-1], 3, table[:2] if is_part else table) - t.max())


@pytest.mark.filterwarnings("ignore:overflow")  # The step also computes with the spare slots.
@pytest.mark.parametrize("width", [0, 5, 100 if ON_SIMULATOR else 3001])
def test_a_threads_own_items_go_through_a_wrapper(width):
    x = integers(-9, 9, (2, width + 1))
    check(with_own_step, 2, x, integers(1, 9, 4), np.zeros_like(x), False)


@tile.per_thread(None)
def running(policy, dtype, *, op):
    scan = cb.block.inclusive_scan(dtype, op=op, policy=policy)

    @cuda.jit(device=True)
    def step(items, valid, initial):
        scan(items, items, valid=valid, initial=initial)

    return step


@tile.jit
def with_options(x, out, is_constant):
    t = tile.load(x)
    tile.store(out, running(t, None, op="max" if is_constant else t[0]) + running(t, t[-1], op="+"))


def test_a_threads_own_code_takes_none_and_constants_and_needs_no_meaning():
    x = integers(-9, 9, 20)
    with_options[1](x, out := np.zeros_like(x), True)
    np.testing.assert_array_equal(out, np.maximum.accumulate(x) + x[-1] + x.cumsum())
    with pytest.raises(NotImplementedError, match="running has no meaning in NumPy"):
        with_options[1].interpret(x, out, True)
    with pytest.raises(TypeError, match=r"keywords .* are constants"):
        with_options[1](x, out, False)


def test_a_threads_own_code_takes_only_whole_arrays():
    x = integers(-9, 9, (2, 8))
    with pytest.raises(TypeError, match="whole arrays"):
        with_own_step[2](x, integers(1, 9, 4), np.zeros_like(x), True)


class Extremes(NamedTuple):
    least: float
    most: float


def test_a_kernel_makes_a_named_tuple_on_either_side_of_a_branch():
    @tile.jit
    def spans(x, out):
        row = tile.program_id()
        t = tile.load(x[row])
        found = Extremes(t.min(), most=t.max()) if t[0] > 0 else Extremes(t[0], t[-1])
        out[row] = found.most - found.least

    x = integers(-9, 9, (2, 8))
    x[:, 0] = 1, -1
    check(spans, 2, x, np.zeros(2, x.dtype))
