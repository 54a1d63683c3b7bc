"""Kernels that would be silently wrong as their source has them: each is right, or refused."""

import math

import numpy as np
import pytest
from support import ON_SIMULATOR, cuda, for_this_compiler, launch, python

import coopbench as cb

pytestmark = pytest.mark.kernel

JITS = pytest.mark.parametrize("jit", [cb.jit, cuda.jit], ids=["cb.jit", "cuda.jit"])
PAIR = np.dtype([("mean", np.float32), ("size", np.int32)])


def larger(a, b):
    return b if b.mean > a.mean else a


def row_sums(jit, load):
    add = cb.block.sum("float32", policy=load.policy)

    @jit
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x[cuda.blockIdx.x], items)
        out[cuda.blockIdx.x] = add(items)

    return kernel


@JITS
def test_a_row_that_is_longer_than_the_tile_is_refused(jit):
    kernel, out = row_sums(jit, cb.block.load("float32", 32, 4)), np.zeros(2, np.float32)
    launch(kernel, 2, 32, np.ones((2, 128), np.float32), out)
    with pytest.raises(ValueError, match=r"given 129 items of x, but its tile holds 128.*tile_size=129 or more"):
        launch(kernel, 2, 32, np.ones((2, 129), np.float32), out)
    assert out.tolist() == [128, 128]


def test_a_tile_from_the_tables_is_as_short_on_the_simulator_as_on_a_gpu(home):
    with pytest.raises(ValueError, match="given 1,000 items of x"):
        row_sums(cb.jit, cb.block.load("float32"))[1](np.ones((1, 1000), np.float32), np.zeros(1, np.float32))


@JITS
def test_a_slice_is_refused_by_its_length_at_each_launch(jit):
    load = cb.block.load("int32", 32, 2)

    @jit
    def kernel(x, start, count, out):
        items = cuda.local.array(2, np.int32)
        out[0] = load(x[0, start:], items)
        out[1] = load(x[1, :count], items) if cuda.blockIdx.x == 0 else 0

    x, out = np.ones((2, 500), np.int32), np.zeros(2, np.int32)
    launch(kernel, 1, 32, x, 3, 64, out)
    assert out.tolist() == [64, 64]

    @jit
    def causal(x, out):
        items = cuda.local.array(2, np.int32)
        out[0] = load(x[: 32 * cuda.blockIdx.x + 32], items)

    launch(causal, 2, 32, x[0], out)
    with pytest.raises(ValueError, match="given 96 items"):
        launch(causal, 3, 32, x[0], out)


@pytest.mark.parametrize("arrangement", ["direct", "striped", "vector_striped"])
@pytest.mark.parametrize("op", ["max", lambda a, b: a if a > b else b])
def test_a_reduction_leaves_the_padding_out(arrangement, op):
    load = cb.block.load("float32", 32, 8, arrangement)
    largest = cb.block.reduce("float32", op=op, commutative=True, policy=load.policy)
    add = cb.block.sum("float32", policy=load.policy)

    @cb.jit
    def kernel(x, out):
        items, powers = cuda.local.array(8, np.float32), cuda.local.array(8, np.float32)
        count = load(x, items)
        top = largest(items)
        for i in range(len(items)):
            powers[i] = math.exp(items[i] - top)
        out[0], out[1], out[2], out[3] = top, add(powers), add(items), add(items, valid=count)

    for width in (200, 256, 1):
        out = np.zeros(4, np.float32)
        kernel[1](np.full(width, -5, np.float32), out)
        assert out.tolist() == [-5, width, -5 * width, -5 * width]


def test_the_count_of_a_load_follows_its_tile_through_device_functions_and_structs():
    load = cb.block.load("float32", 32, 2)
    argmax = cb.block.reduce(PAIR, op=larger, policy=load.policy)

    @cuda.jit(device=True)
    def fetch(row, items):
        load(row, items)

    @cuda.jit(device=True)
    def place_of_largest(items, offset=100):
        pairs = cuda.local.array(2, PAIR)
        for i in range(2):
            pairs[i].mean = items[i]
            pairs[i]["size"] = offset + 2 * cuda.threadIdx.x + i
        return argmax(pairs).size

    @cb.jit
    def kernel(x, out):
        items = cuda.local.array(2, np.float32)
        fetch(x, items)
        out[0] = place_of_largest(items)

    out = np.zeros(1, np.int32)
    kernel[1](np.array([-5, -4, -2, -3, -9], np.float32), out)
    assert out[0] == 102


def test_a_sort_a_histogram_and_a_scans_total_leave_the_padding_out():
    load = cb.block.load("int32", 32, 2)
    store = cb.block.store("int32", policy=load.policy)
    sort = cb.block.radix_sort("int32", policy=load.policy)
    histogram = cb.block.histogram("int32", bins=4, policy=load.policy)
    products = cb.block.inclusive_scan("int32", op="*", policy=load.policy)

    @cb.jit
    def kernel(x, counts, product):
        items, running = cuda.local.array(2, np.int32), cuda.local.array(2, np.int32)
        load(x, items)
        histogram(items, counts)
        sort(items)
        product[0] = products(items, running)
        store(x, items)

    x, counts, product = np.array([3, 1, 2, 3, 1], np.int32), np.zeros(4, np.int32), np.zeros(1, np.int32)
    kernel[1](x, counts, product)
    assert (x.tolist(), counts.tolist(), product[0]) == ([1, 1, 2, 3, 3], [0, 2, 1, 2], 18)


def test_padding_that_the_kernel_has_chosen_or_counted_still_counts():
    load = cb.block.load("int32", 32, 2)
    add = cb.block.sum("int32", policy=load.policy)
    largest = cb.block.reduce("int32", op="max", policy=load.policy)

    @cb.jit
    def kernel(x, out):
        items, sums = cuda.local.array(2, np.int32), cuda.local.array(2, np.int32)
        load(x[:3], items, 7)
        out[0] = largest(items)
        count = load(x[:3], items)
        for i in range(2):
            if 2 * cuda.threadIdx.x + i == count:
                items[i] = 9
        out[1] = largest(items)
        count = load(x[:3], items)
        for i in range(2):
            items[i] += 1
        out[2] = add(items) - (load.tile_size - count)
        for i in range(2):
            sums[i] = 1
        for start in range(0, len(x), load.tile_size):
            load(x[start:], items)
            for i in range(2):
                sums[i] += items[i]
        out[3] = add(sums)

    out = np.zeros(4, np.int32)
    kernel[1](np.full(70, -5, np.int32), out)
    assert out.tolist() == [7, 9, -12, 64 - 350]


def test_vector_stripes_of_different_dtypes_agree():
    load = cb.block.load("float32", 32, 8, "vector_striped", memory_dtype="float16")
    load_weights = cb.block.load("float32", 32, 8, "vector_striped")
    store = cb.block.store("float32", 32, 8, "vector_striped", memory_dtype="int16")

    @cb.jit
    def kernel(x, w, out):
        items, weights = cuda.local.array(8, np.float32), cuda.local.array(8, np.float32)
        load(x, items)
        load_weights(w, weights)
        for i in range(8):
            items[i] *= weights[i]
        store(out, items)

    x, w, out = np.arange(256, dtype=np.float16), np.arange(256, dtype=np.float32) % 100, np.zeros(256, np.int16)
    kernel[1](x, w, out)
    np.testing.assert_array_equal(out, x * w)


@pytest.mark.parametrize("scans", [True, False])
def test_vector_stripes_give_way_to_a_wrapper_that_needs_a_blocked_tile(scans):
    load = cb.block.load("int32", 32, 16, "vector_striped")
    scan = cb.block.inclusive_sum("int32", policy=load.policy)
    store = cb.block.store("int32", algorithm="vector_striped" if scans else None, policy=load.policy)

    @cb.jit
    def kernel(x):
        items = cuda.local.array(16, np.int32)
        load(x, items)
        if scans:
            scan(items, items)
        store(x, items)

    x = np.arange(500, dtype=np.int32)
    kernel[1](x)
    np.testing.assert_array_equal(x, np.arange(500).cumsum() if scans else np.arange(500))


def test_a_striped_tile_that_is_taken_for_a_blocked_one_is_refused():
    load = cb.block.load("int32", 32, 2, "striped")
    store = cb.block.store("int32", policy=load.policy)
    sort = cb.block.merge_sort("int32", policy=load.policy)

    @cb.jit
    def copy(x):
        items = cuda.local.array(2, np.int32)
        load(x, items)
        store(x, items)

    @cb.jit
    def sort_some(x):
        items = cuda.local.array(2, np.int32)
        sort(items, valid=load(x, items))

    @cb.jit
    def sort_all(x):
        items = cuda.local.array(2, np.int32)
        load(x, items)
        sort(items)
        store(x, items)

    x = np.arange(64, 0, -1, dtype=np.int32)
    with pytest.raises(TypeError, match='Give the store algorithm="striped" too'):
        copy[1](x)
    with pytest.raises(TypeError, match="valid= counts the items of a blocked one"):
        sort_some[1](x)
    sort_all[1](x)
    assert x.tolist() == list(range(1, 65))


@pytest.mark.parametrize("in_a_function", [False, True])
def test_a_struct_result_is_a_value(in_a_function):
    argmax = cb.block.reduce(PAIR, 32, 1, op=larger)
    better = cuda.jit(device=True)(larger)

    @cb.jit
    def kernel(x, out):
        best = argmax((np.float32(-1), -1))
        for start in range(0, len(x), 32):
            found = argmax((x[start + cuda.threadIdx.x], start + cuda.threadIdx.x))
            if in_a_function:
                best = better(best, found)
            elif found.mean > best.mean:
                best = found
        out[0] = best.size

    x, out = np.zeros(128, np.float32), np.zeros(1, np.int32)
    x[40] = 5
    kernel[1](x, out)
    assert out[0] == 40


@JITS
@pytest.mark.parametrize("group", ["block", "warp"])
def test_an_early_return_is_refused_where_it_splits_a_group(jit, group):
    add = getattr(cb, group).sum("int32", 64, 1)

    @jit
    def kernel(out, count):
        i = cuda.grid(1)
        if i >= count:
            return
        out[i] = add(1)

    out, whole = np.zeros(128, np.int32), 64 if group == "block" else 32
    launch(kernel, 2, 64, out, 128 - whole)
    assert out.sum() == whole * (128 - whole)
    with pytest.raises(RuntimeError, match=f"not every thread of a {group} calls.*Let every thread reach the call"):
        launch(kernel, 2, 64, out, 100)


def test_a_loop_that_some_threads_leave_early_is_refused():
    add = cb.block.sum("int32", 32, 1)

    @cb.jit
    def kernel(x):
        for i in range(cuda.threadIdx.x, len(x), cuda.blockDim.x):
            x[i] = add(x[i])

    x = np.ones(64, np.int32)
    kernel[1](x)
    assert set(x) == {32}
    with pytest.raises(RuntimeError, match="not every thread"):
        kernel[1](x[:50])


def test_a_slice_for_each_thread_is_refused():
    load = cb.block.load("int32", 32, 2)

    @cb.jit
    def kernel(x):
        items = cuda.local.array(2, np.int32)
        load(x[2 * cuda.grid(1) :], items)

    with pytest.raises(ValueError, match=r"different slices, but it takes the block's whole tile"):
        kernel[1](np.ones(64, np.int32))


FAULT_IN_THE_DATA = """
import numpy as np
from numba import cuda
import coopbench as cb

load = cb.block.load("int32", 32, 2)
add = cb.block.sum("int32", policy=load.policy)
warp_add = cb.warp.sum("int32", policy=load.policy)
scatter = cb.block.exchange("int32", pattern="scatter_to_blocked", policy=load.policy)

@cb.jit
def kernel(x, bounds):
    items = cuda.local.array(2, np.int32)
    {body}

x = np.ones(100, np.int32)
kernel[1](x, np.array({right}))
print("right", x[0], flush=True)
kernel[1](x, np.array({wrong}))
cuda.synchronize()
print("unnoticed")
"""


@pytest.mark.parametrize(
    ("body", "right", "wrong", "message"),
    [
        ("x[0] = load(x[bounds[0] : bounds[1]], items)", [3, 35], [3, 68], "more than its tile's 64 items"),
        ("if cuda.threadIdx.x < bounds[0]: x[0] = add(1)", [32], [20], "not every thread"),
        ("if cuda.threadIdx.x < bounds[0]: x[0] = warp_add(1)", [32], [20], "not every thread"),
        ("items[0] = items[1] = bounds[0]; scatter(items, items, items); x[0] = 32", [63], [64], "ranks must lie"),
    ],
)
def test_a_fault_that_only_the_data_shows_gives_an_error_that_names_it(body, right, wrong, message):
    source = for_this_compiler(FAULT_IN_THE_DATA.format(body=body, right=right, wrong=wrong))
    ended = python("-c", source, timeout=300)
    assert ended.stdout.startswith("right 32"), ended.stderr
    assert ended.returncode and "unnoticed" not in ended.stdout
    assert message in ended.stdout + ended.stderr


@pytest.mark.parametrize("stamp", [None, 1])
def test_a_look_back_state_needs_no_care(stamp):
    scan = cb.block.look_back_scan("int32", 32, 1)

    @cb.jit
    def kernel(x, states):
        items = cuda.local.array(1, np.int32)
        items[0] = x[cuda.blockIdx.y, cuda.grid(1)]
        scan(items, items, states[cuda.blockIdx.y], cuda.blockIdx.x, stamp=stamp)
        x[cuda.blockIdx.y, cuda.grid(1)] = items[0]

    states = cuda.to_device(np.full((3, len(scan.new_state(3))), 5 << 32, np.uint64))
    for _ in range(2):
        x = np.ones((3, 96), np.int32)
        kernel[(3, 3),](x, states)
        assert (x == np.arange(1, 97)).all()


def test_beginners_mistakes_name_their_remedies():
    load = cb.block.load("float32", 32, 2)
    add = cb.block.sum("float32", policy=load.policy)

    @cb.jit
    def squares(x):
        items = cuda.local.array(2, np.float32)
        load(x, items)
        x[0] = add(items * items)

    @cb.jit
    def builds_a_wrapper(x):
        x[0] = cb.block.sum("float32", 32, 1)(x[0])

    x = np.ones(8, np.float32)
    with pytest.raises(TypeError, match=r"line \d+ of .*test_repairs.py .* whole local array .* each slot in a loop"):
        squares[1](x)
    with pytest.raises(TypeError, match=r"calls cb.block.sum inside a kernel.*before the kernel is defined"):
        builds_a_wrapper[1, 32](x)
    with pytest.raises(Exception, match='memory_dtype="float16"'):
        row_sums(cb.jit, load)[1](np.ones((1, 8), np.float16), x)


FACTOR = 2
TABLE = np.arange(2)


def test_a_kernel_takes_the_new_value_of_a_global(monkeypatch):
    offset = 0

    @cuda.jit(device=True)
    def scaled(value):
        return FACTOR * value

    @cb.jit
    def kernel(out):
        out[0] = scaled(TABLE[1]) + offset

    def result():
        out = np.zeros(1, np.int64)
        kernel[1, 1](out)
        return out[0]

    monkeypatch.setitem(globals(), "TABLE", np.arange(2))
    assert result() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert result() == 3
    offset = 100
    assert result() == 103
    TABLE[1] = 10
    assert result() == 130


@pytest.mark.skipif(not ON_SIMULATOR, reason="a GPU has them")
def test_the_simulator_names_what_it_lacks():
    @cb.jit
    def kernel(out):
        out[0] = cuda.shfl_sync(0xFFFFFFFF, 1, 0)

    with pytest.raises(NotImplementedError, match=r"simulator has no cuda.shfl_sync"):
        kernel[1, 32](np.zeros(1, np.int32))


@JITS
def test_a_field_may_have_the_name_of_one_of_numpys_attributes(jit):
    @jit
    def kernel(pairs, out):
        shared = cuda.shared.array(1, PAIR)
        shared[0] = pairs[1]
        shared[0].mean += 1
        out[0] = pairs[0].mean + shared[0].mean + pairs[0].size

    cb.block.sum("int32")
    out = np.zeros(1, np.float32)
    launch(kernel, 1, 1, np.array([(1, 100), (10, 0)], PAIR), out)
    assert out[0] == 112
