"""`tune_on`: which calls its winners serve, with a scripted GPU, and whole tunings on a real one."""

import ctypes
import functools
import runpy

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, new_address
from numba import cuda
from scripted import ScriptedBuilders, ScriptedGpu
from support import ROOT

import coopbench as cb
from coopbench.autotuning import Autotuned
from coopbench.primitives.runtime.snapshots import take_snapshot
from coopbench.results.records import read_records
from coopbench.results.tables import read_table
from coopbench.tuning import fleet
from coopbench.tuning.tuner import Tuner


def doubling_rows(**options):
    """One tile of each row is doubled, so the kernel needs a tile that holds the row."""

    @cb.autotune(**{"grid": lambda x: len(x)} | options)
    def double(policy, dtype):
        load = cb.block.load(dtype, algorithm="direct", cache_modifier="default", policy=policy)
        store = cb.block.store(dtype, algorithm="direct", cache_modifier="default", policy=policy)
        item = dtype.type

        @cb.jit
        def kernel(x, out):
            items = cuda.local.array(load.items_per_thread, item)
            load(x[cuda.blockIdx.x], items)
            for i in range(load.items_per_thread):
                items[i] += items[i]
            store(out[cuda.blockIdx.x], items)

        return kernel

    return double


FEW_SHAPES = {"threads_per_block": [32, 64, 256], "items_per_thread": [1, 8], "min_blocks_per_sm": 0}


class ShapeGpu(ScriptedGpu):
    """Its times and faults go by the block, and by the grid, which must be the count of items per thread."""

    def point_of(self, program):
        (launch,) = program.plan.launches
        return launch.block[0], launch.grid[0]


@pytest.fixture
def scripted(shipped, monkeypatch):
    """A kernel on a stand-in driver, and a function that tunes it on a shape with the given best block and faults."""
    driver = FakeDriver()
    declared = doubling_rows(grid=lambda items_per_thread: items_per_thread, pin=FEW_SHAPES)
    kernel = Autotuned(declared._workload, None, driver.runtime())
    make_fleet = fleet.Fleet

    def tune_on(shape, best, fault=lambda threads, items: None):
        gpu = ShapeGpu(lambda *point: 1 if point == best else 4 if point == (256, 8) else 2, fault)
        open_tuner = functools.partial(Tuner, builders=ScriptedBuilders(), gpu=gpu)
        monkeypatch.setattr(fleet, "Fleet", functools.partial(make_fleet, open_tuner=open_tuner))
        return kernel.tune_on(DeviceArray(shape), out=DeviceArray(shape), trials=6)

    def shape_used(*shape):
        kernel(DeviceArray(shape), DeviceArray(shape))
        return driver.launches[-1].block[0], driver.launches[-1].grid[0]

    return tune_on, shape_used


def test_each_call_gets_the_winner_of_the_nearest_tuned_call(scripted, home):
    tune_on, shape_used = scripted
    assert shape_used(4, 200) == (256, 8)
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
    tune_on((4, 200), best=(64, 1))
    tune_on((900, 200), best=(32, 8))
    entries = sorted(read_table(*home.glob("tables/*json")), key=lambda entry: entry.problem.rows)
    assert [(each.gain, each.gain_over_previous) for each in entries] == [(4, 4), (4, 2)]
    lines = [line for line in capsys.readouterr().out.splitlines() if str(home) not in line]
    (row,) = (line for line in lines if "double(x=float32[900, 200], ...)" in line)
    assert row.split()[-3:-1] == ["2.00×", "4.00×"]
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize(("width", "needs_the_row"), [(200, True), (20, False)])
def test_a_winner_serves_no_other_size_unless_smaller_tiles_were_seen_to_work(scripted, capsys, width, needs_the_row):
    tune_on, shape_used = scripted
    tune_on((4, width), (32, 8), lambda threads, items: "wrong" if needs_the_row and threads * items < width else None)
    assert [shape_used(4, width), shape_used(999, width), shape_used(4, 2000)] == [(32, 8), (32, 8), (256, 8)]
    assert f"serves only size {width}" in capsys.readouterr().err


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
def test_a_tile_that_leaves_part_of_a_row_out_loses_and_the_arrays_are_not_written(home, shipped, in_place):
    """With no table, the untuned tile is 2,048. It must hold a row, since its output is taken as the right one."""
    kernel = doubling_rows(pin=FEW_SHAPES | {"threads_per_block": [32, 256]})
    host = np.random.default_rng(0).standard_normal((500, 257)).astype(np.float16)
    x = cuda.to_device(host)
    out = x if in_place else cuda.to_device(2 * host)
    policy = kernel.tune_on(x, out, trials=4, jobs=4)
    assert policy.knobs["threads_per_block"] * policy.knobs["items_per_thread"] == 2048
    trials = trials_by_tile(home)
    assert [trials[tile].status for tile in (32, 256, 2048)] == ["wrong_output", "wrong_output", "ok"]
    assert "256] was not written" in trials[256].reason
    assert np.array_equal(x.copy_to_host(), host)
    assert np.array_equal(out.copy_to_host(), host if in_place else 2 * host)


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
