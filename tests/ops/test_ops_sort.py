"""`cb.ops.sort` against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from numba import cuda
from op_support import AFFINE, LONG, MID, SORTED, fresh, in_order, keys, numbers, to_host, with_knobs
from patterns import PATTERNS, patterned
from support import ON_SIMULATOR, assert_same, random_items

import coopbench as cb
from coopbench.ops import registry
from coopbench.ops.core import planner, row_sizes
from coopbench.ops.sort import digit_places, long_plan
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch, find_target
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.policy_choice import choose_policy

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("small_tiles")]


def check_sort(x, found, indices, descending=False):
    assert_same(indices, in_order(x, descending))
    assert found.tobytes() == np.take_along_axis(x, indices, 1).tobytes()


@pytest.mark.parametrize(
    ("dtype", "width", "descending"),
    [
        ("int32", 1, False),
        ("float16", 33, True),
        ("bfloat16", MID, False),
        ("float32", MID, True),
        ("float32", SORTED, False),
        ("int64", SORTED // 2 + 60, True),
    ],
)
def test_sort(dtype, width, descending):
    x, values = keys(dtype, 2, width), numbers("int16", 2, width)
    order = in_order(x, descending)
    found = cb.ops.sort(x, values=values, descending=descending, return_indices=True)
    assert_same(found[2], order)
    assert_same(found[1], np.take_along_axis(values, order, 1))
    np.testing.assert_array_equal(found[0].astype(float), np.take_along_axis(x, order, 1).astype(float))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize(("lanes", "method"), [(0, "radix"), (16, "merge"), (0, "network"), (8, "network")])
def test_each_way_to_sort_a_short_row(dtype, lanes, method):
    def chosen(workload, item, size, target, call):
        space_builder = SpaceBuilder(workload, item, size, Arch(90))
        return cb.Policy(space_builder.nearest({"threads_per_block": 64, "lanes": lanes, "method": method}))

    x = np.array([patterned(pattern, dtype, 121) for pattern in ("any_bits", "outliers", "extremes")])
    check_sort(x, *fresh("sort", chosen)(x, descending=True, return_indices=True), descending=True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "width"), [("float32", 2048), ("bfloat16", 511), ("float32", 20_000), ("int64", 9000)]
)
def test_an_array_that_is_not_small(dtype, width, monkeypatch):
    monkeypatch.setattr(planner, "SMALL_TILE", 0)
    sort = fresh("sort")
    x = np.array([patterned(pattern, dtype, width) for pattern in PATTERNS])
    found, indices = sort(x, return_indices=True)
    check_sort(x, found, indices)
    assert sort(x).tobytes() == found.tobytes()


@pytest.mark.parametrize("in_place", [False, True])
def test_each_long_row_skips_the_bytes_that_its_keys_share(in_place):
    masks = np.array([0, 0xFF00, 0x00FF00FF, 0x7FFF00FF], np.int32)
    x = (random_items("int32", 4 * SORTED).reshape(4, -1) & masks[:, None]) | 0x010000
    on_gpu, indices = cuda.to_device(x), cuda.to_device(np.zeros(x.shape, np.int64))
    found = on_gpu if in_place else cuda.device_array_like(x)
    cb.ops.sort(on_gpu, return_indices=True, out=(found, indices))
    check_sort(x, found.copy_to_host(), indices.copy_to_host())


@pytest.mark.parametrize("window", [1, 4])
def test_a_long_sort_looks_back_over_many_tiles(window):
    sort = fresh("sort", with_knobs(threads_per_block=32, items_per_thread=5, min_blocks_per_sm=0, window=window))
    x = patterned("any_bits", "uint16", 2 * LONG).reshape(2, -1)
    check_sort(x, *sort(x, return_indices=True))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_long_sort_counts_the_tiles_that_it_will_not_wait_for(monkeypatch, empty_cache, dtype):
    monkeypatch.setattr(digit_places, "MOST_POLLS", 1)
    x = patterned("any_bits", dtype, 1 << 21).reshape(2, -1)
    check_sort(x, *fresh("sort")(x, return_indices=True))


@pytest.mark.skipif(not ON_SIMULATOR, reason="only the simulator lets a test choose the order of the blocks")
def test_a_long_sort_does_not_depend_on_the_order_in_which_blocks_start(monkeypatch):
    from numba.cuda.simulator.kernel import BlockManager

    def run_last_first(manager, index, *arguments):
        run(manager, (manager._grid_dim[0] - 1 - index[0], *index[1:]), *arguments)

    run = BlockManager.run
    monkeypatch.setattr(BlockManager, "run", run_last_first)
    monkeypatch.setattr(digit_places, "MOST_POLLS", 2)
    sort = fresh("sort", with_knobs(threads_per_block=32, items_per_thread=11, min_blocks_per_sm=0))
    x = patterned("any_bits", "uint16", LONG)[None]
    check_sort(x, *sort(x, return_indices=True))


@pytest.mark.gpu
def test_a_sort_of_more_tiles_than_run_at_once():
    x = random_items("int32", 3 << 22).reshape(3, -1) & 0x7FFF00FF
    assert_same(cb.ops.sort(x), np.sort(x))


def with_sweeps(**knobs):
    def choose(*problem):
        policy = choose_policy(*problem)
        return replace(policy, knobs={**policy.knobs, "threads_per_block": 128, "items_per_thread": 9, **knobs})

    return choose


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "digit_bits", "key_store"), [("float32", 7, "direct"), ("int64", 10, "direct"), ("int32", 8, "aligned")]
)
def test_a_long_sort_with_other_digits_or_stores(dtype, digit_bits, key_store):
    if digit_bits == 10 and (target := find_target()) and target.arch.shared_bytes_per_block < 80_000:
        pytest.skip("so many digits need more shared memory")
    x = random_items(dtype, 1300 if ON_SIMULATOR else LONG)[None]
    x[:, ::3] *= -1
    sort = fresh("sort", with_sweeps(digit_bits=digit_bits, key_store=key_store))
    assert_same(sort(x, descending=True), np.sort(x)[:, ::-1])


def test_a_long_sort_in_place_or_with_indices_passes_over_the_knobs_that_do_not_suit_it():
    x, sort = keys("float32", 1, SORTED), fresh("sort", with_sweeps(digit_bits=7, key_store="aligned"))
    on_gpu = x.copy() if ON_SIMULATOR else cuda.to_device(x)
    check_sort(x, *sort(x, return_indices=True))
    np.testing.assert_array_equal(to_host(sort(on_gpu, out=on_gpu)), np.sort(x))


def test_a_long_sort_of_keys_alone_or_with_values_alone():
    x, values = keys("int16", LONG), np.arange(2 * LONG, dtype=np.int32).view(AFFINE)
    assert_same(cb.ops.sort(x), np.sort(x))
    assert_same(cb.ops.sort(x, values=values)[1], values[np.argsort(x, kind="stable")])


def test_a_long_sort_of_bytes_in_place_with_wide_places(monkeypatch):
    monkeypatch.setattr(long_plan, "WIDEST_NARROW_ROW", 0)
    x = keys("int8", LONG + 1)
    on_gpu, order = cuda.to_device(x), cuda.to_device(np.zeros(x.size, np.int64))
    fresh("sort")(on_gpu, return_indices=True, out=(on_gpu, order))
    assert_same(on_gpu.copy_to_host(), np.sort(x))
    assert_same(order.copy_to_host(), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_the_long_sort_is_tuned_on_a_call_that_its_reference_agrees_with(dtype):
    case = Case(registry.workloads()["ops.long_sort"], parse_dtype(dtype), row_sizes.LONG, SORTED)
    found, right = cb.ops.sort(case.arrays["x"]), case.expected({})["keys"].values
    np.testing.assert_array_equal(found.astype(np.float32), right.astype(np.float32))


@pytest.mark.parametrize(("dtype", "descending"), [("float16", False), ("bfloat16", True), ("float64", False)])
def test_a_long_sort_of_any_bits(dtype, descending):
    item = parse_dtype(dtype)
    x = np.random.default_rng(0).integers(0, 256, SORTED * item.size, np.uint8).view(item.numpy)
    sign, infinity = 1 << 8 * item.size - 1, int(np.array(np.inf, item.numpy).view(item.unsigned.numpy))
    edges = [bits | side for bits in (0, 1, infinity - 1, infinity, infinity + 1, sign - 1) for side in (sign, 0)]
    x.view(item.unsigned.numpy)[:24] = edges * 2
    with np.errstate(invalid="ignore"):
        (order,) = in_order([x], descending)
    assert_same(cb.ops.sort(x, descending=descending, return_indices=True)[1], order)
