"""`tune_on`: which calls its winners serve, with a scripted GPU, and whole tunings on a real one."""

import ctypes
import functools
import json
import linecache
import runpy

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, new_address
from numba import cuda
from scripted import ScriptedBuilders, ScriptedGpu
from support import ROOT

import coopbench as cb
from coopbench.kernels.autotune import Autotuned
from coopbench.primitives.policy.lookup import StaleWarning
from coopbench.primitives.runtime.snapshots import take_snapshot
from coopbench.results.records import read_records
from coopbench.results.tables import read_table
from coopbench.tuning.study import fleet
from coopbench.tuning.study.tuner import Tuner


def doubling_rows(*, loops=True, **options):
    """Unless it `loops`, one tile of each row is doubled, so the kernel needs a tile that holds the row."""

    @cb.autotune(**{"grid": lambda x: len(x)} | options)
    def double(policy, dtype):
        load = cb.block.load(dtype, algorithm="direct", cache_modifier="default", policy=policy)
        store = cb.block.store(dtype, algorithm="direct", cache_modifier="default", policy=policy)
        item = dtype.type

        @cuda.jit(device=True)
        def double_tile(x, out):
            items = cuda.local.array(load.items_per_thread, item)
            load(x, items)
            for i in range(load.items_per_thread):
                items[i] += items[i]
            store(out, items)

        @cb.jit
        def kernel(x, out):
            row = cuda.blockIdx.x
            if loops:
                for start in range(0, x.shape[1], load.tile_size):
                    double_tile(x[row, start:], out[row, start:])
            else:
                double_tile(x[row], out[row])

        return kernel

    return double


FEW_SHAPES = {"threads_per_block": [32, 64, 256], "items_per_thread": [1, 8], "min_blocks_per_sm": 0}


class ShapeGpu(ScriptedGpu):
    """Its times and faults go by the block, and by the grid, which must be the count of items per thread."""

    def point_of(self, program):
        (launch,) = program.plan.launches
        return launch.block[0], launch.grid[0]


@pytest.fixture
def on_stand_in(shipped, monkeypatch):
    """Gives a function that tunes a kernel with the given best block and faults, and one that calls it."""
    driver = FakeDriver()
    make_fleet = fleet.Fleet

    def start(declared):
        kernel = Autotuned(declared._workload, None, driver.runtime())

        def tune_on(*arguments, best, fault=lambda threads, items: None):
            gpu = ShapeGpu(lambda *point: 1 if point == best else 4 if point == (256, 8) else 2, fault)
            open_tuner = functools.partial(Tuner, builders=ScriptedBuilders(), gpu=gpu)
            monkeypatch.setattr(fleet, "Fleet", functools.partial(make_fleet, open_tuner=open_tuner))
            return kernel.tune_on(*arguments, trials=6)

        def shape_used(*arguments):
            kernel(*arguments)
            return driver.launches[-1].block[0], driver.launches[-1].grid[0]

        return tune_on, shape_used, kernel

    return start


ITEMS_AS_GRID = {"grid": lambda items_per_thread: items_per_thread, "pin": FEW_SHAPES}


def on_shapes(on_stand_in, **options):
    """`on_stand_in`'s two functions for `doubling_rows`. They take the shape of its two arrays."""
    tune_on, shape_used, _ = on_stand_in(doubling_rows(**ITEMS_AS_GRID, **options))
    return (
        lambda shape, **script: tune_on(DeviceArray(shape), DeviceArray(shape), **script),
        lambda *shape: shape_used(DeviceArray(shape), DeviceArray(shape)),
    )


@pytest.fixture
def scripted(on_stand_in):
    return on_shapes(on_stand_in)


def test_each_call_gets_the_winner_of_the_nearest_tuned_call(scripted, home):
    tune_on, shape_used = scripted
    assert shape_used(4, 200) == (64, 8)
    assert tune_on((4, 200), best=(64, 1)).source == "measured"
    assert shape_used(100_000, 3000) == (64, 1)
    tune_on((50_000, 200), best=(32, 8))
    tune_on((4, 5000), best=(256, 1))
    used = [shape_used(*shape) for shape in ((3, 200), (20, 180), (9000, 256), (4, 4000), (7, 9000))]
    assert used == [(64, 1), (64, 1), (32, 8), (256, 1), (256, 1)]
    keys = {
        (each.problem.size, each.problem.rows, each.problem.width) for each in read_table(*home.glob("tables/*json"))
    }
    assert keys == {(200, 4, 256), (200, 65_536, 256), (5000, 4, 8192)}


def test_the_gain_is_over_what_ran_before_and_the_summary_fits(scripted, home, capsys):
    tune_on, _ = scripted
    # Rows as long as these get 256 × 8 before any tuning.
    tune_on((4, 5000), best=(64, 1))
    tune_on((900, 200), best=(32, 8))
    entries = sorted(read_table(*home.glob("tables/*json")), key=lambda entry: entry.problem.rows)
    assert [(each.gain, each.gain_over_previous) for each in entries] == [(4, 4), (4, 2)]
    lines = [line for line in capsys.readouterr().out.splitlines() if str(home) not in line]
    (row,) = (line for line in lines if "double(x=float32[900, 200], ...)" in line)
    assert row.split()[-3:-1] == ["2.00×", "4.00×"]
    assert max(map(len, lines)) <= 100


def test_no_tile_that_is_shorter_than_the_row_is_tried_or_used(on_stand_in, home):
    """Every candidate passes the check here, as it would on rows that end in zeros."""
    tune_on, shape_used = on_shapes(on_stand_in, loops=False)
    assert tune_on((4, 300), best=(32, 1)).knobs["items_per_thread"] == 8
    assert set(trials_by_tile(home)) == {512, 2048}
    tune_on((4, 20), best=(32, 1))
    assert [shape_used(4, width) for width in (20, 32, 33)] == [(32, 1), (32, 1), (64, 1)]
    with pytest.raises(ValueError, match="given 3,000 items of x, but its tile holds 2,048"):
        tune_on((4, 3000), best=(32, 1))


def test_a_winner_whose_rivals_were_wrong_serves_only_the_arguments_that_it_was_checked_on(scripted):
    tune_on, shape_used = scripted
    tune_on((4, 200), best=(32, 8), fault=lambda threads, items: "wrong" if items == 1 else None)
    assert [shape_used(4, 200), shape_used(3, 200), shape_used(4, 199)] == [(32, 8), (64, 8), (64, 8)]


def test_a_stored_winner_that_served_one_size_still_does(scripted, home):
    tune_on, shape_used = scripted
    tune_on((4, 200), best=(32, 8))
    (path,) = home.glob("tables/*json")
    table = json.loads(path.read_text())
    (entry,) = table["entries"]
    del entry["arguments"], entry["module"]
    path.write_text(json.dumps(table | {"entries": [entry | {"only_size": True}]}))
    assert [shape_used(4, 200), shape_used(99, 200), shape_used(4, 199)] == [(32, 8), (32, 8), (64, 8)]


def weighted_sum(policy):
    add = cb.block.sum("float32", algorithm="warp_reductions", policy=policy)

    @cb.jit
    def kernel(x, w):
        x[0] = add(np.float32(w[0]))

    return kernel


def test_each_dtype_of_a_second_array_keeps_its_own_winner(on_stand_in, home):
    pin = FEW_SHAPES | {"threads_per_block": [256], "items_per_thread": [1, 2, 8]}
    declared = cb.autotune(grid=lambda items_per_thread: items_per_thread, pin=pin)
    tune_on, shape_used, _ = on_stand_in(declared(weighted_sum))
    x, narrow, wide = DeviceArray((9,)), DeviceArray((9,)), DeviceArray((9,), "float64")
    tune_on(x, wide, best=(256, 2))
    assert shape_used(x, narrow) == (256, 8)
    tune_on(x, narrow, best=(256, 1))
    assert [shape_used(x, narrow), shape_used(x, wide)] == [(256, 1), (256, 2)]
    described = {entry.problem.arguments for entry in read_table(*home.glob("tables/*json"))}
    assert described == {"float32[9], float32[9]", "float32[9], float64[9]"}


def test_each_shape_of_a_second_array_keeps_its_own_winner(on_stand_in):
    tune_on, shape_used, _ = on_stand_in(doubling_rows(**ITEMS_AS_GRID))
    x, short, long = DeviceArray((4, 200)), DeviceArray((4, 200)), DeviceArray((4, 9000))
    tune_on(x, short, best=(64, 1))
    tune_on(x, long, best=(32, 8))
    assert [shape_used(x, out) for out in (short, long, DeviceArray((4, 8000)))] == [(64, 1), (32, 8), (32, 8)]


def test_calls_follow_policy_to_the_winner_of_another_process(on_stand_in, home):
    tune_on, shape_used, kernel = on_stand_in(doubling_rows(**ITEMS_AS_GRID))
    x = DeviceArray((4, 200))
    tune_on(x, x, best=(64, 1))
    assert shape_used(x, x) == (64, 1)
    (path,) = home.glob("tables/*json")
    path.write_text(path.read_text().replace('"threads_per_block": 64', '"threads_per_block": 32'))
    assert kernel.policy("float32", 200, arch="sm_90").knobs["threads_per_block"] == 32
    assert shape_used(x, x) == (32, 1)


IN_A_MODULE = """
from numba import cuda
import coopbench as cb

@cb.autotune(grid=lambda: 1, pin={"threads_per_block": [64, 256]})
def fill(policy):
    @cb.jit
    def kernel(x):
        x[0] = VALUE
    return kernel
"""


@pytest.mark.filterwarnings("error::coopbench.primitives.policy.lookup.StaleWarning")
def test_a_kernel_with_no_wrapper_is_tuned_and_its_namesake_is_not_called_stale(on_stand_in, tmp_path):
    def load(name, value):
        (tmp_path / name).write_text(IN_A_MODULE.replace("VALUE", str(value)))
        linecache.clearcache()
        return on_stand_in(runpy.run_path(str(tmp_path / name))["fill"])

    x = DeviceArray((9,))
    tune_on, shape_used, _ = load("first.py", 1)
    tune_on(x, best=(64, 1))
    assert shape_used(x) == (64, 1)
    assert load("second.py", 2)[1](x) == (256, 1)
    with pytest.warns(StaleWarning):
        load("first.py", 33)[1](x)


def test_an_autotuned_kernel_takes_no_grid():
    with pytest.raises(TypeError, match=r"grid comes from the grid= .* Call it as double\(...\)"):
        doubling_rows()[4]


def test_tuning_with_no_call_needs_inputs_and_dtypes():
    with pytest.raises(ValueError, match=r"has no inputs=.*double.tune_on"):
        doubling_rows().tune()
    with pytest.raises(ValueError, match="lists no dtypes"):
        doubling_rows(inputs=lambda: {}).tune()
    with pytest.raises(ValueError, match="Name the dtype"):
        doubling_rows().policy()


def test_a_snapshot_keeps_strides_alignment_and_shared_memory():
    base = new_address()
    memory = np.arange(64, dtype=np.int32)

    class Copying(FakeDriver):
        def copy(self, target, source, size, stream):
            super().copy(target, source, size, stream)
            ctypes.memmove(target, memory.ctypes.data + source - base, size)

    driver = Copying()
    runtime = driver.runtime()
    backwards = DeviceArray((4,), "int32", address=base + 4 * 9, strides=(-8,), stream=5)
    matrix = DeviceArray((2, 3), "int32", address=base + 4 * 8, strides=(4, 16), stream=5)
    loans = [runtime.arguments.lend(value) for value in (backwards, 7, matrix)]
    (first, number, second), _ = take_snapshot(runtime, loans, None)
    assert (first.tolist(), number, second.tolist()) == ([9, 7, 5, 3], 7, [[8, 12, 16], [9, 13, 17]])
    assert np.shares_memory(first, second)
    assert first.ctypes.data % 256 == backwards.address % 256
    assert driver.calls == [("download", 4 * 15, 5)]


def trials_by_tile(home):
    _, trials = read_records(*(home / "trials").iterdir())
    return {each.knobs["threads_per_block"] * each.knobs["items_per_thread"]: each for each in trials}


@pytest.mark.gpu
@pytest.mark.parametrize("in_place", [False, True])
def test_a_tuning_on_short_rows_writes_no_array_and_leaves_long_rows_right(home, in_place):
    kernel = doubling_rows(loops=False, pin={"threads_per_block": [32, 256], "items_per_thread": [1, 8, 16]})
    host = np.random.default_rng(0).standard_normal((500, 257)).astype(np.float16)
    x = cuda.to_device(host)
    out = x if in_place else cuda.to_device(2 * host)
    assert kernel.tune_on(x, out, trials=4, jobs=4).source == "measured"
    assert all(tile >= 257 and trial.status == "ok" for tile, trial in trials_by_tile(home).items())
    assert np.array_equal(x.copy_to_host(), host)
    assert np.array_equal(out.copy_to_host(), host if in_place else 2 * host)
    for width in (257, 2000, 4096):
        rows = np.ones((3, width), np.float16)
        kernel(rows, rows)
        assert (rows == 2).all()


def quantizing_rows(**options):
    @cb.autotune(**{"grid": lambda x: len(x)} | options)
    def quantize(policy, dtype):
        load = cb.block.load("float32", memory_dtype=dtype, policy=policy)
        add = cb.block.sum("float32", policy=policy)
        store = cb.block.store("float32", memory_dtype="float8_e4m3fn", policy=policy)

        @cb.jit
        def kernel(x, out):
            items = cuda.local.array(load.items_per_thread, np.float32)
            load(x[cuda.blockIdx.x], items)
            total = add(items)
            for i in range(load.items_per_thread):
                items[i] *= np.float32(50_000) / total
            store(out[cuda.blockIdx.x], items)

        return kernel

    return quantize


def test_a_call_on_fp8_gets_its_winner(on_stand_in, home):
    tune_on, shape_used, _ = on_stand_in(quantizing_rows(**ITEMS_AS_GRID))
    arrays = DeviceArray((1, 60), "float8_e5m2"), DeviceArray((1, 60), "float8_e4m3fn")
    assert tune_on(*arrays, best=(64, 1)).source == "measured"
    assert shape_used(*arrays) == (64, 1)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
def test_the_check_passes_every_right_candidate_that_writes_fp8(home, dtype):
    kernel = quantizing_rows(pin={"threads_per_block": [32, 128], "items_per_thread": [8, 16, 32]})
    x = np.random.default_rng(0).random((2000, 1000)).astype(dtype)
    out = np.zeros(x.shape, "float8_e4m3fn")
    assert kernel.tune_on(x, out, trials=6, jobs=4).source == "measured"
    assert all(trial.status == "ok" for trial in trials_by_tile(home).values())
    kernel(x, out)
    wide = x.astype("f8")
    np.testing.assert_allclose(out.astype("f8"), 50_000 * wide / wide.sum(1, keepdims=True), rtol=0.07, atol=1e-3)


@pytest.mark.gpu
def test_a_kernel_with_a_look_back_state_is_tuned_after_it_has_run_and_then_replayed(home):
    torch = pytest.importorskip("torch")
    pin = {"tile_size": 512, "threads_per_block": [64, 128], "delay": "no_delay", "l2_write_latency_ns": 450}

    @cb.autotune(grid=lambda x: len(x) // 512, pin=pin | {"delay_ns": 350, "min_blocks_per_sm": 0})
    def running_sum(policy):
        scan = cb.block.look_back_scan("int32", policy=policy)
        load = cb.block.load("int32", algorithm="direct", cache_modifier="default", policy=policy)
        store = cb.block.store("int32", algorithm="direct", cache_modifier="default", policy=policy)

        @cb.jit
        def kernel(x, out, state):
            start = cuda.blockIdx.x * scan.tile_size
            items = cuda.local.array(scan.items_per_thread, np.int32)
            load(x[start:], items)
            scan(items, items, state, cuda.blockIdx.x, stamp=1)
            store(out[start:], items)

        return kernel

    x = torch.ones(512 * 301, dtype=torch.int32, device="cuda")
    out, state = torch.empty_like(x), torch.zeros(301, dtype=torch.uint64, device="cuda")
    running_sum(x, out, state)
    assert running_sum.tune_on(x, out, state, trials=3, jobs=3).source == "measured"
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        running_sum(x, out, state)
    for value in (2, 3):
        x.fill_(value)
        graph.replay()
        assert torch.equal(out, x.cumsum(0).int())


@pytest.mark.gpu
def test_a_small_update_that_is_left_out_is_wrong_though_within_the_tolerance(home):
    @cb.autotune(grid=lambda: 8, pin={"threads_per_block": 128}, knobs={"skipped": [0, 1]})
    def step(policy, skipped):
        @cb.jit
        def kernel(weights, options):
            i = cuda.grid(1)
            if i >= skipped:
                weights[i] -= options[0] * options[1][i]

        return kernel

    torch = pytest.importorskip("torch")
    weights = torch.ones(1024, 2, device="cuda")[:, 1]
    step.tune_on(weights, (np.float32(1e-5), torch.ones(1024, device="cuda", dtype=torch.int16)), trials=2, jobs=2)
    study, trials = read_records(*(home / "trials").iterdir())
    assert {each.knobs["skipped"]: each.status for each in trials} == {0: "ok", 1: "wrong_output"}
    assert study.latency
    assert bool((weights == 1).all())


@pytest.mark.gpu
def test_outputs_that_vary_from_run_to_run_cannot_be_the_reference(home):
    @cb.autotune(grid=lambda: 4096, pin={"threads_per_block": 256}, knobs={"unused": [0]})
    def race(policy):
        @cb.jit
        def kernel(order, counter):
            order[cuda.atomic.add(counter, 0, 1)] = cuda.grid(1)

        return kernel

    with pytest.raises(RuntimeError, match="differ from run to run"):
        race.tune_on(np.zeros(4096 * 256 + 1, np.int32), np.zeros(1, np.int32), trials=1, jobs=1)


@pytest.mark.gpu
def test_several_launches_are_tuned_as_a_whole(home):
    clip = runpy.run_path(str(ROOT / "examples/clip_by_norm.py"))["clip_by_norm"]
    host = np.random.default_rng(0).standard_normal(1_000_003, np.float32)
    x = cuda.to_device(host)
    assert clip.tune_on(x, 2.0, trials=4, jobs=4).source == "measured"
    _, trials = read_records(*(home / "trials").iterdir())
    assert {trial.status for trial in trials} == {"ok"}
    clip(x[:5000], 2.0)
    assert np.linalg.norm(x[:5000].copy_to_host()) == pytest.approx(2, 1e-4)
    assert clip.policy("float32", 5000).source == "measured"
