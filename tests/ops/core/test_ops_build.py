"""The operations' kernels as the compiler and the tuner see them. No GPU is needed."""

import re
from dataclasses import replace

import numpy as np
import pytest
from fake_driver import GPU_BYTES, DeviceArray, FakeDriver
from op_functions import function_on
from op_support import with_knobs

import coopbench as cb
from coopbench.ops import registry
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives import frontends
from coopbench.primitives.frontends.numba_cuda import building
from coopbench.primitives.frontends.numba_cuda.values import TYPES
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch
from coopbench.primitives.runtime.views import View
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.policy_choice import choose_policy
from coopbench.tuning.workload.workload import CHECKED_ITEMS

pytestmark = pytest.mark.slow

HOPPER = Arch(90)
WORKLOADS = registry.workloads()


@pytest.fixture
def built(monkeypatch):
    """The kernels that operations ask for, each with its signature."""
    monkeypatch.setattr("coopbench.ops.core.planner.built_kernels", {})
    asked, build = [], frontends.active().build
    monkeypatch.setattr(frontends.active(), "build", lambda *arguments: asked.append(arguments) or build(*arguments))
    return asked


def called(name, *arrays, arch=90, **options):
    """The driver, after a call whose outputs are the arrays after the first."""
    driver = FakeDriver([arch])
    sizes = []
    driver.on_launch = lambda launch: sizes.extend(driver.allocations.values())
    function_on(driver.runtime(), name)(arrays[0], out=arrays[1:], stream=7, **options)
    driver.workspace_bytes = max(sizes, default=0)
    return driver


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "outputs", "options"),
    [
        ("reduce", "int32", (1 << 26,), [()], {}),
        ("reduce", "float64", (9, 1 << 20), [(9,)], {"axis": -1}),
        ("reduce", "int8", (1 << 20,), [()], {"initial": 3}),
        ("scan", "float16", (9, 33), [(9, 33)], {"axis": -1}),
        ("scan", "int32", (1 << 32,), [(1 << 32,)], {}),
        ("sort", "float32", (9, 2048), [(9, 2048)] * 2, {"descending": True, "return_indices": True}),
        ("topk", "float32", (9, 2048), [(9, 32)] * 2, {"k": 32}),
        ("softmax", "bfloat16", (9, 4096), [(9, 4096)], {}),
    ],
    ids=["reduce", "wide_reduce", "narrow_reduce", "scan", "long_scan", "sort", "topk", "softmax"],
)
def test_kernels_are_whole_and_are_lowered_once(built, monkeypatch, name, dtype, shape, outputs, options):
    x = DeviceArray(shape, dtype, address=GPU_BYTES + (1 << 39))
    arrays = [x, *(DeviceArray(each, kind) for each, kind in zip(outputs, [dtype, "int64"], strict=False))]
    driver = called(name, *arrays, **options)
    assert len(driver.launches) == 1
    assert driver.workspace_bytes < np.prod(shape) / 100
    ((kernel, signature, _),) = built
    compiled = cb.compile(kernel, tuple(map(TYPES.to_numba, signature)), arch="sm_90")
    # Top-k's winner caps its registers so that more blocks fit, and spills a few words.
    assert compiled.local_bytes <= (32 if name == "topk" else 0)
    assert not re.search(r"\bcall\b|\.local", compiled.ptx)
    monkeypatch.setattr(building, "lower", None)
    again = called(name, *arrays, **options)
    assert again.modules[again.launches[0].function] == compiled.cubin


def test_a_long_argsort_keeps_its_indices_in_registers():
    call = registry.operations()["argsort"].describe({"x": View.dense(parse_dtype("float32"), (1 << 24,))})
    plan = call.plan(FakeDriver().targets[0]).build()
    assert {launch.kernel.cubin.local_bytes for launch in plan.launches} == {0}


HEADS = {"shape": (8, 32, 2048, 64), "strides": (2048 * 32 * 128, 128, 32 * 128, 2)}


@pytest.mark.parametrize(
    ("name", "layout", "out_shape", "axis"),
    [
        ("reduce", {"shape": (4096, 4096)}, (4096,), 0),
        ("reduce", {"shape": (8192, 4096), "strides": (2, 16_384)}, (), None),
        ("scan", {"shape": (64, 128, 4096)}, (64, 128, 4096), 1),
        ("softmax", {"shape": (64, 128, 4096)}, (64, 128, 4096), 1),
        ("softmax", HEADS, HEADS["shape"], -1),
    ],
)
def test_columns_and_permuted_views_are_read_in_place_by_one_launch(name, layout, out_shape, axis):
    x = DeviceArray(dtype="bfloat16", address=GPU_BYTES + (1 << 39), **layout)
    driver = called(name, x, DeviceArray(out_shape, "bfloat16"), axis=axis)
    (launch,) = driver.launches
    assert x.address in launch.words
    assert driver.workspace_bytes < np.prod(x.shape) / 100


def ordered_along_columns(name, shape, *, is_transposed=False, arch=90):
    """As `called`, for float32 along axis 1. With `is_transposed`, the same problem lies in memory as dense rows."""
    outer, length, inner = shape
    result_length = {"sort": [length], "topk": [8], "kth": []}[name]
    options = {"sort": {"return_indices": True}, "topk": {"k": 8}, "kth": {"k": 8}}[name]
    shapes = [
        (outer, inner, *lengths) if is_transposed else (outer, *lengths, inner)
        for lengths in ([length], result_length, result_length)
    ]
    arrays = [
        DeviceArray(each, dtype, address=GPU_BYTES + (number << 36))
        for number, (each, dtype) in enumerate(zip(shapes, ["float32", "float32", "int64"], strict=True))
    ]
    return called(name, *arrays, arch=arch, axis=2 if is_transposed else 1, **options)


@pytest.mark.parametrize(("arch", "length"), [(75, 1000), (90, 100), (90, 4096)])
@pytest.mark.parametrize("name", ["sort", "kth"])
def test_short_columns_are_ordered_by_one_launch_with_a_block_for_several(compiled_kernels, name, arch, length):
    driver = ordered_along_columns(name, (3, length, 8192), arch=arch)
    (launch,) = driver.launches
    (compiled,) = compiled_kernels()
    assert driver.workspace_bytes == 0
    assert launch.grid[0] <= 3 * 8192 // 4
    assert 0 < launch.shared_bytes <= Arch(arch).shared_bytes_per_block - compiled.shared_bytes
    assert not re.search(r"\bcall\b|\.local", compiled.ptx)


@pytest.mark.parametrize("length", [100, 4096])
def test_a_top_k_of_short_columns_is_that_of_their_transposed_copy(length):
    shape = 3, length, 8192
    driver = ordered_along_columns("topk", shape)
    assert len(driver.launches) == 2
    assert driver.workspace_bytes == 4 * np.prod(shape)


@pytest.mark.parametrize("name", ["topk", "kth"])
def test_long_columns_are_searched_with_no_copy(name):
    shape = 2, 1 << 20, 24
    driver = ordered_along_columns(name, shape, arch=75)
    assert driver.workspace_bytes < 4 * np.prod(shape) / 20
    assert max(launch.shared_bytes for launch in driver.launches) <= Arch(75).shared_bytes_per_block


def test_a_sort_of_long_columns_takes_no_more_memory_than_one_of_rows():
    shape = 2, 1 << 20, 24
    of_rows = ordered_along_columns("sort", shape, is_transposed=True).workspace_bytes
    assert 0 < ordered_along_columns("sort", shape).workspace_bytes <= of_rows


@pytest.mark.parametrize("arch", [75, 90])
def test_a_ragged_scan_neither_waits_nor_builds_again_for_other_sizes(arch):
    driver = FakeDriver([arch])
    scan = function_on(driver.runtime(), "scan")
    for items, segments in ((5, 1), (100_000, 7), (3000, 40_000)):
        scan(DeviceArray((items,)), offsets=DeviceArray((segments + 1,), "i8"), out=DeviceArray((items,)))
    assert len(driver.launches) == 9
    assert len({launch.function for launch in driver.launches}) == 3
    assert {call[0] for call in driver.calls if call not in driver.launches} <= {"fill"}


def test_a_long_reduce_publishes_its_totals_with_relaxed_stores(built):
    called("reduce", DeviceArray((1 << 26,), "int32", address=GPU_BYTES + (1 << 39)), DeviceArray((), "int32"))
    ((kernel, signature, _),) = built
    ptx = cb.compile(kernel, tuple(map(TYPES.to_numba, signature)), arch="sm_90").ptx
    assert "st.relaxed.gpu.u64" in ptx
    assert not re.search(r"st\.global\.[ub]64", ptx)


def test_a_clusters_blocks_write_their_totals_to_each_other_and_no_barrier_waits_for_stores(compiled_kernels):
    called("reduce", DeviceArray((8, 100_000)), DeviceArray((8,)), axis=-1)
    (kernel,) = compiled_kernels()
    steps = re.findall(r"barrier\.cluster\.arrive\.\w+|(?:st|ld)\.relaxed\.cluster|mapa\.u64", kernel.ptx)
    barrier = "barrier.cluster.arrive.relaxed"
    assert steps == [barrier, "st.relaxed.cluster", barrier, "ld.relaxed.cluster"]


def test_the_barrier_after_reads_of_other_blocks_orders_them(compiled_kernels):
    called("topk", DeviceArray((8, 131_072)), DeviceArray((8, 50)), DeviceArray((8, 50), "int64"), k=50)
    (kernel,) = compiled_kernels()
    _, *after_each_read = kernel.ptx.split("mapa.u64")
    barriers = [found[1] for text in after_each_read if (found := re.search(r"barrier\.cluster\.arrive\.(\w+)", text))]
    assert set(barriers) == {"release"}


def test_a_python_operator_on_a_half_type_links():
    x, out = DeviceArray((9, 33), "bfloat16"), DeviceArray((9, 33), "bfloat16")
    assert len(called("scan", x, out, op=lambda a, b: a + b, axis=-1, initial=1).launches) == 1


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_has_a_space_and_a_reference_at_its_smallest_and_largest_size(name):
    workload = WORKLOADS[name]
    for end in (0, -1):
        size = workload.used_sizes(dtype := workload.dtypes[end], workload.sizes)[end]
        space_builder, case = SpaceBuilder(workload, dtype, size, HOPPER), Case(workload, dtype, size, 40_000)
        knobs = space_builder.nearest(workload.guess(dtype, size))
        assert space_builder.space().where(knobs).size == 1
        if not workload.tuned_whole:
            assert set(space_builder.branches[0].parameters) <= case.arguments.keys()
            assert case.grid(knobs)[0] >= 1
        assert all(output.values.size for output in case.expected(knobs).values())


@pytest.mark.parametrize("width", [3, 700, 8192, 20_000])
def test_the_shipped_knobs_suit_other_widths_and_a_gpu_with_little_shared_memory(home, width):
    policies = []

    def choose(*problem):
        policies.append(choose_policy(*problem))
        return policies[-1]

    driver = FakeDriver([75])
    sort = function_on(driver.runtime(), "sort", choose)
    for shape in ((9, width), (2_000_000 // width, width)):
        sort(DeviceArray(shape), return_indices=True, out=(DeviceArray(shape), DeviceArray(shape, "i8")))
    assert {policy.source for policy in policies} == {"measured"}
    assert driver.launches[-1].shared_bytes <= Arch(75).shared_bytes_per_block


@pytest.mark.parametrize(("name", "size"), [("ops.few_rows_topk", 128), ("ops.small_sort", 1024)])
def test_rows_that_all_run_at_once_are_checked_on_patterns_and_timed_without(name, size):
    checked, timed = (Case(WORKLOADS[name], parse_dtype("float32"), size, n).arrays["x"] for n in (CHECKED_ITEMS, LONG))
    assert checked.shape == timed.shape
    assert np.isnan(checked).any()
    assert (np.diff(checked) >= 0).all(axis=1).any()
    assert not np.isnan(timed).any()
    assert not (np.diff(timed) >= 0).all(axis=1).any()


@pytest.mark.parametrize(
    ("tuned", "size", "expected"),
    [
        (("merge", 0, 512, 2, 1024), 896, (0, 512, 2)),
        (("merge", 0, 512, 2, 1024), 4096, (0, 1024, 4)),
        (("radix", 0, 128, 8, 1024), 640, (0, 96, 7)),
        (("network", 32, 256, 4, 128), 256, (0, 64, 4)),
        (("network", 32, 256, 4, 128), 28, (8, 64, 4)),
    ],
)
def test_a_small_sort_of_another_width_keeps_few_items_for_each_thread(tuned, size, expected):
    names = "lanes", "threads_per_block", "items_per_thread"
    *knobs, tuned_size = tuned
    found = WORKLOADS["ops.small_sort"].rescale(dict(zip(("method", *names), knobs, strict=True)), tuned_size, size)
    assert tuple(found[name] for name in names) == expected


@pytest.mark.parametrize(
    ("rows", "width", "threads"), [(133, 100_000, 256), (264, 100_000, 256), (265, 100_000, 128), (200, 16_000, 128)]
)
def test_a_topk_gives_long_rows_more_threads_if_they_leave_the_gpu_half_idle(rows, width, threads):
    def choose(*problem):
        policy = choose_policy(*problem)
        return replace(policy, knobs={**policy.knobs, "threads_per_block": 128, "items_per_thread": 32})

    driver = FakeDriver()
    driver.targets = [replace(driver.targets[0], multiprocessors=132)]
    topk = function_on(driver.runtime(), "topk", choose)
    topk(DeviceArray((rows, width)), 100, out=(DeviceArray((rows, 100)), DeviceArray((rows, 100), "i8")))
    (launch,) = driver.launches
    assert (launch.grid[0], launch.block[0]) == (rows, threads)


def test_a_width_is_tuned_under_the_size_that_calls_look_up():
    found = {name: each.used_sizes(parse_dtype("int32"), [33, 1000, 10**6]) for name, each in WORKLOADS.items()}
    assert found["ops.reduce"] == [40, 1024, 1 << 26]
    assert (found["ops.scan"], found["ops.long_scan"]) == ([40, 1024], [1 << 26])
    assert (found["ops.topk"], found["ops.softmax"]) == ([1024], [])


@pytest.mark.parametrize(("arch", "instruction"), [(75, "prefetch.global.L2"), (90, "cp.async.bulk.prefetch.L2")])
def test_a_long_scan_asks_for_later_tiles(compiled_kernels, monkeypatch, arch, instruction):
    monkeypatch.setattr("coopbench.ops.core.planner.built_kernels", {})
    x, out = (DeviceArray((LONG,), "int32", address=GPU_BYTES + (number << 36)) for number in (1, 2))
    function_on(FakeDriver([arch]).runtime(), "scan", with_knobs(ahead_kib=4096))(x, out=out)
    (kernel,) = compiled_kernels()
    assert instruction in kernel.ptx
