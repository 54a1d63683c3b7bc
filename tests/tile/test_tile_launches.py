"""Launches of tile kernels on a stand-in driver, and what is kept between them."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, WithDlpack, WithInterface
from support import ROOT, cuda, python

import coopbench as cb
from coopbench import tile
from coopbench.kernels.autotune import Autotuned
from coopbench.results import paths
from coopbench.results.entries import Entry
from coopbench.results.tables import store_entries, table_for
from coopbench.tile.inspection import describe_call
from coopbench.tile.kernel import TileKernel
from coopbench.tile.planner import Planner

FACTOR = 2


@tile.jit
def scale(x, out):
    row = tile.program_id()
    tile.store(out[row], tile.load(x[row]) * FACTOR)


@tile.jit
def head_sums(x, out):
    at = tile.program_id(0), tile.program_id(1), tile.program_id(2)
    out[at] = tile.load(x[at]).sum()


@pytest.fixture
def driver(shipped):
    return FakeDriver()


@pytest.fixture
def plans(monkeypatch):
    """Gets each call that is planned."""
    planned, plan = [], Planner._plan
    monkeypatch.setattr(Planner, "_plan", lambda self, call, target: planned.append(call) or plan(self, call, target))
    return planned


def on(driver, kernel=scale):
    return TileKernel(kernel._definition, driver.runtime())


def matrices(rows=8, width=1024, **options):
    return DeviceArray((rows, width), **options), DeviceArray((rows, width), **options)


@pytest.mark.parametrize("kind", [WithInterface, WithDlpack])
def test_arrays_that_only_export_themselves_are_known_to_be_on_a_gpu(driver, kind):
    launch, arrays = on(driver)[8], (kind((8, 1024)), kind((8, 1024)))
    assert launch.policy(*arrays) == launch.policy(*matrices())
    with pytest.raises(TypeError, match="Copy it to the host"):
        launch.interpret(*arrays)


def test_a_launch_is_on_the_stream_that_is_named_or_else_on_its_arrays(driver):
    kernel = on(driver)
    kernel[8](*matrices())
    kernel[8](*matrices(stream=5))
    kernel[8, None, 7](*matrices())
    kernel[(8, 1), None, 0](*matrices(stream=5))
    kernel[8](*matrices(stream=5), stream=9)
    assert [launch.stream for launch in driver.launches] == [0, 5, 7, 5, 9]
    assert ("wait", 9, 5) in driver.calls


def test_a_parameter_may_be_called_stream(driver):
    @tile.jit
    def fill(stream):
        stream[tile.program_id()] = 1

    on(driver, fill)[8](stream=(array := DeviceArray((8,))))
    assert array.address in driver.launches[0].words


def test_a_grid_has_up_to_three_axes_and_may_be_empty(driver):
    kernel, arrays = on(driver, head_sums), (DeviceArray((5, 3, 2, 1024)), DeviceArray((5, 3, 2)))
    kernel[5, 3, 2](*arrays)
    kernel[(np.int64(5), 3, 2), None, 7](*arrays)
    kernel[5, 0, 2](*arrays)
    assert [(launch.grid, launch.stream) for launch in driver.launches] == [((5, 3, 2), 0), ((5, 3, 2), 7)]
    with pytest.raises(IndexError, match="out of bounds for axis 1"):
        kernel[5, 4, 2](*arrays)
    with pytest.raises(ValueError, match="takes no block"):
        kernel[(5, 3, 2), 128](*arrays)
    with pytest.raises(ValueError, match="takes no block"):
        on(driver)[8, 128](*matrices())
    with pytest.raises(TypeError, match="needs a count of programs"):
        kernel(*arrays)


def test_a_first_launch_can_be_captured_and_its_temporaries_last_as_long_as_the_graph(driver):
    @tile.jit(pin={"threads_per_block": 128, "items_per_thread": 4, "blocks_per_cluster": 1})
    def reverse(x):
        row = x[tile.program_id()]
        tile.store(row, tile.load(row[::-1]))

    driver.capturing.add(7)
    kernel = on(driver, reverse)
    kernel[4, None, 7](DeviceArray((4, 100_000)))
    (temporary,) = (address for address in driver.allocations if address in driver.launches[0].words)
    assert driver.allocations[temporary] >= 4 * 100_000 * 4
    driver.capturing.clear()
    kernel[4, None, 7](DeviceArray((4, 100_000)))
    assert temporary in driver.allocations and temporary not in driver.launches[1].words
    driver.capturing.add(7)
    with pytest.raises(ValueError, match="cannot be captured"):
        on(driver)[8, None, 7](np.ones((8, 1024), "f4"), DeviceArray((8, 1024)))


def test_a_read_only_output_is_refused(driver):
    with pytest.raises(ValueError, match="'out' is read-only"):
        on(driver)[8](DeviceArray((8, 1024)), WithInterface((8, 1024), read_only=True))


def test_a_global_that_is_rebound_gives_another_kernel(driver, monkeypatch):
    launch = on(driver)[8]
    for factor in (2, 3, 2):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        launch(*matrices())
    first, second, third = (driver.modules[each.function] for each in driver.launches)
    assert first == third != second


def test_near_widths_and_other_counts_of_rows_share_a_plan(driver, plans):
    kernel = on(driver)
    for rows, width in ((5000, 1004), (5000, 1012), (6001, 996), (8000, 972)):
        kernel[rows](*matrices(rows, width))
    assert len(plans) == 1
    kernel[5000](*matrices(5000, 900))
    assert len(driver.modules) == 1


def test_a_call_in_place_has_its_own_plan(driver, plans):
    kernel, (x, out) = on(driver), matrices()
    for arrays in ((x, out), (x, x), (out, x), (out, out)):
        kernel[8](*arrays)
    assert [call.shared_memory for call in plans] == [{}, {(0, 1): "same"}]


def test_threads_share_a_kernel_from_its_first_call_on(driver):
    kernel, barrier = on(driver), threading.Barrier(4)

    def launch_some(stream):
        barrier.wait()
        for _ in range(20):
            x, out = matrices(4 + stream)
            kernel[4 + stream](x, out, stream=stream)
            own = [each for each in driver.launches if each.stream == stream][-1]
            assert own.grid[0] == 4 + stream and {x.address, out.address} <= set(own.words)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(launch_some, range(1, 5)))
    assert len(driver.launches) == 80


def store_winner(kernel, programs, arrays, **knobs):
    planner, target = kernel._planner_now(), kernel._runtime.device(0).target
    call, _ = describe_call(kernel._caller, kernel, (programs, 1, 1), arrays, {})
    knobs = kernel[programs].policy(*arrays).knobs | knobs
    facts = {"winner": True, "source": "measured", "arch": "sm_90", "gpu": target.gpu, "items": 1, "time_ms": 1.0}
    entry = Entry(problem=planner.problem(call, planner.read(call)), knobs=knobs, versions={}, **facts)
    return store_entries([entry], table_for(entry, paths.tables_dir()))


def test_a_policy_has_a_scans_knob_only_if_there_is_a_scan(driver):
    @tile.jit
    def kernel(x, scans):
        t = tile.load(x)
        tile.store(x, t.cumsum() if scans else t + 1)

    launch, x = on(driver, kernel)[1], DeviceArray((4096,))
    assert [launch.policy(x, scans).knobs.get("scan_algorithm") for scans in (False, True)] == [None, "warp_scans"]


def test_launches_follow_a_new_winner_and_policy_finds_that_of_another_process(driver):
    kernel, arrays = on(driver), matrices()
    launch = kernel[8]
    launch(*arrays)
    untuned = launch.policy(*arrays)
    assert (untuned.source, untuned.knobs["threads_per_block"]) == ("default", driver.launches[-1].block[0])
    assert launch.policy(*(np.zeros((8, 1024), "f4") for _ in "xy")).knobs.keys() == untuned.knobs.keys()
    table = store_winner(kernel, 8, arrays, threads_per_program=64, threads_per_block=64, items_per_thread=16)
    launch(*arrays)
    assert driver.launches[-1].block[0] == 64
    table.write_text(table.read_text().replace(": 64", ": 128"))
    assert launch.policy(*arrays).knobs["threads_per_block"] == 128
    launch(*arrays)
    assert driver.launches[-1].block[0] == 128
    near = launch.policy(*matrices(8, 1200))
    assert near.source == "measured" and "tuned for size 1024" in near.match


@pytest.mark.parametrize("damage", [{"vector_items": 3}, {"load_modifier": "x"}, {"blocks_per_cluster": "2"}])
def test_a_winner_with_unknown_values_is_left_out(driver, damage):
    kernel, arrays = on(driver), matrices()
    store_winner(kernel, 8, arrays, **damage)
    assert kernel[8].policy(*arrays).source == "default"


def test_a_winner_that_cannot_be_built_is_passed_over(driver, monkeypatch):
    kernel, arrays = on(driver), matrices()
    kernel[8](*arrays)
    store_winner(kernel, 8, arrays, threads_per_program=48)
    for use in (kernel[8].policy, kernel[8]):
        monkeypatch.setattr("coopbench.results.lookup.passed_over", passed_over := [])
        monkeypatch.setattr("coopbench.results.tables.passed_over", passed_over)
        with pytest.warns(UserWarning, match="Tune it again"):
            use(*arrays)
    assert driver.modules[driver.launches[0].function] == driver.modules[driver.launches[1].function]


def test_calls_with_other_code_have_winners_of_their_own(driver):
    @tile.jit
    def best(x, out, k, is_largest):
        row = tile.program_id()
        tile.store(out[row, :k], tile.topk(tile.load(x[row]), k, largest=is_largest)[0])

    kernel, (x, out) = on(driver, best), matrices()
    calls = {128: (x, out, 8, True), 256: (x, out, 500, True), 512: (x, out, 8, False), 1024: (x, x, 8, True)}
    for threads, arguments in calls.items():
        store_winner(kernel, 8, arguments, threads_per_program=threads, threads_per_block=threads)
    assert [kernel[8].policy(*each).knobs["threads_per_block"] for each in calls.values()] == list(calls)
    assert kernel[8].policy(x, out, 200, True).knobs["threads_per_block"] == 256


@pytest.mark.slow
def test_compile_takes_examples_a_grid_or_a_signature(shipped):
    x = np.zeros((4096, 64), "f4")
    narrow = cb.compile(scale, (x, x.copy()), arch="sm_80")
    assert narrow.policy.knobs["threads_per_program"] < 32 and narrow.registers and ".target sm_80" in narrow.ptx
    assert narrow.source.startswith("def scale") and "# tile.store(out[row]" in narrow.source
    assert cb.compile(scale[4096], [x, x.copy()], arch="sm_80").cubin == narrow.cubin
    typed = cb.compile(scale, "void(float32[:, ::1], float32[:, ::1])", arch="sm_80")
    square = np.zeros((1024, 1024), "f4")
    assert typed.cubin == cb.compile(scale, (square, square.copy()), arch="sm_80").cubin != narrow.cubin


def test_a_launch_within_a_function_of_several_joins_its_plan(driver):
    @cb.autotune(knobs={"variant": [1]}, pin={"threads_per_block": 32})
    def twice(policy):
        def launches(x, out):
            between = cb.temporary(x.shape, x.dtype)
            scale[len(x)](x, between)
            scale[x.shape[0]](between, out=out)

        return launches

    kernel = Autotuned(twice._workload, None, driver.runtime())
    for rows in (8, 7):
        x, out = matrices(rows)
        kernel(x, out, stream=7)
        first, second = driver.launches[-2:]
        assert (first.grid[0], second.grid[0], second.stream) == (rows, rows, 7)
        assert x.address in first.words and out.address in second.words and x.address not in second.words


def test_a_kernel_can_be_pickled():
    copy = pickle.loads(cloudpickle.dumps(scale))
    copy[1].interpret(np.ones((1, 2)), out := np.zeros((1, 2)))
    assert out.tolist() == [[2, 2]]


IN_A_PROCESS = f"""
import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
import fake_driver
from coopbench import tile
from coopbench.primitives.build import compiler
from coopbench.tile.kernel import TileKernel

if sys.argv[1] == "warm":
    from numba.cuda import compiler as numbas
    numbas.compile_cuda = compiler.NvrtcProgram = compiler.Linker = None

@tile.jit
def running_share(x, out):
    t = tile.load(x[tile.program_id()])
    tile.store(out[tile.program_id()], tile.scan(t, lambda a, b: max(a, b)) / t.sum())

driver = fake_driver.FakeDriver()
arrays = [fake_driver.DeviceArray((5000, int(sys.argv[2]))) for _ in "xy"]
TileKernel(running_share._definition, driver.runtime())[5000](*arrays)
print(len(driver.launches))
"""


@pytest.mark.slow
def test_another_process_compiles_nothing_even_at_a_near_width(tmp_path, home, empty_cache):
    (tmp_path / "program.py").write_text(IN_A_PROCESS)
    for state, width in (("cold", 1004), ("warm", 996)):
        run = python("program.py", state, width, cwd=tmp_path)
        assert (run.returncode, run.stdout) == (0, "1\n"), run.stderr


@pytest.mark.gpu
def test_a_launch_on_a_stream_of_numbas():
    stream = cuda.stream()
    x = np.arange(8 * 1000, dtype="f4").reshape(8, 1000)
    out = cuda.device_array_like(x, stream=stream)
    scale[8, None, stream](cuda.to_device(x, stream=stream), out)
    stream.synchronize()
    np.testing.assert_array_equal(out.copy_to_host(), 2 * x)
