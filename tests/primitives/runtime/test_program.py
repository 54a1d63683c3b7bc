"""What a program asks of the driver: launches, contexts and workspace."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fake_driver import FakeDriver, OtherContext, becomes_true

from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.frontends.numba_cuda.building import ARRAY_FIELDS
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.runtime import device
from coopbench.primitives.runtime.device import Device
from coopbench.primitives.runtime.plan import NEW_STAMP, Launch, Plan, Word
from coopbench.primitives.runtime.program import Program
from coopbench.primitives.runtime.symbols import Trace
from coopbench.primitives.runtime.views import View

KERNEL = BuiltKernel("kernel", Cubin(b"a kernel"), array_fields=ARRAY_FIELDS)
FAR = 2**63 + 16


def load(driver, *, workspace=0, state=0, launches=1, gpu=None):
    """A program whose launches take the workspace's address, the state's, and the stamp."""
    plan = Plan(None, 0)
    arguments = plan.temporary(INT32, (workspace // 4,)), plan.state((state // 8,)), NEW_STAMP
    plan.launches += [Launch(KERNEL, (1, 1, 1), (32, 1, 1), arguments)] * launches
    program = Program(plan, gpu or Device(driver, 0))
    return lambda stream=0: program.run([], program.compute_sizes(()), stream)


def memory_of(launch):
    return launch.words[4], launch.words[11], launch.words[14]


def test_each_call_gives_the_driver_its_own_addresses_sizes_grid_and_stream():
    driver, plan = FakeDriver(), Plan(None, 3)
    rows, shared = Trace([5, 100]).inputs
    backwards = View(INT32, (rows,), (-4,), slot=1, offset=rows * 4)
    grid = rows * 2, Word(2), 7
    plan.launches.append(Launch(KERNEL, grid, (8, 4, 2), (backwards, 9, rows - 6), shared))
    program = Program(plan, Device(driver, 0))
    gc.collect()
    for rows, address, stream in ((5, 4096, 0), (2**30 - 1, 2**46, FAR)):
        program.run([0, address, 65535], program.compute_sizes([rows, 50_000]), stream)
        launch = driver.launches[-1]
        assert launch[2:6] == ((2 * rows, 65535, 7), (8, 4, 2), 50_000, stream)
        assert launch.words == [0, 0, rows, 4, address + 4 * rows, rows, -4, 9, rows - 6]
    assert driver.shared_limits == {launch.function: 227 * 1024}
    assert driver.stack == []


def test_a_failed_launch_ends_the_call_frees_its_workspace_and_the_next_one_works():
    driver = FakeDriver()
    run = load(driver, workspace=512, launches=3)
    driver.status = 700
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        run(99)
    assert (len(driver.launches), driver.allocations, driver.stack) == (1, {}, [])
    driver.status = 0
    run(99)
    assert len(driver.launches) == 4


@pytest.mark.parametrize(("stream", "state"), [(99, 256), (0, device.RESERVED_BYTES + 256)])
def test_state_from_the_pool_is_cleared_first(stream, state):
    driver = FakeDriver()
    load(driver, workspace=256, state=state)(stream)
    clearing, launch = driver.calls
    workspace, state_address, _ = memory_of(launch)
    assert clearing == ("clear", state_address, state, stream)
    assert (state_address, driver.allocations) == (workspace + 256, {})


def test_calls_that_share_the_reserved_state_have_stamps_of_their_own(monkeypatch):
    monkeypatch.setattr("coopbench.primitives.runtime.program.STAMPS_PER_CLEARING", 4)
    driver = FakeDriver()
    gpu = Device(driver, 0)
    driver.push_context(0)
    for run in [load(driver, state=256, gpu=gpu), load(driver, state=512, gpu=gpu)] * 3:
        run()
    seen = [call[0] if call[0] == "fill" else memory_of(call)[2] for call in driver.calls]
    assert seen == ["fill", 1, 2, 3, "fill", 4, 5, 6]


def test_the_launches_of_two_calls_that_share_the_reserved_workspace_do_not_mix():
    driver = FakeDriver()
    run = load(driver, workspace=256, launches=2)
    driver.on_launch = lambda launch: time.sleep(0.001)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: run(), range(20)))
    stamps = [memory_of(launch)[2] for launch in driver.launches]
    assert stamps[::2] == stamps[1::2]
    assert len(set(stamps)) == 20


@pytest.mark.parametrize("workspace", [0, 256])
@pytest.mark.parametrize(("full", "idle"), [(5, 6), (0, 6), (5, 0)])
def test_a_thread_does_not_wait_for_one_whose_stream_is_full(workspace, full, idle):
    driver, is_stuck, may_go_on = FakeDriver(), threading.Event(), threading.Event()
    run = load(driver, workspace=workspace)
    driver.on_launch = lambda launch: launch.stream == full and (is_stuck.set(), may_go_on.wait(30))
    with ThreadPoolExecutor(1) as threads:
        threads.submit(run, full)
        assert is_stuck.wait(30)
        run(idle)
        may_go_on.set()
    assert [launch.stream for launch in driver.launches] == [idle, full]


@pytest.mark.parametrize("stream", [0, 7])
@pytest.mark.parametrize("is_current", [False, True])
def test_a_program_loads_itself_again_after_its_context_is_reset(stream, is_current):
    driver = FakeDriver()
    run = load(driver, workspace=256, state=256)
    run(stream)
    driver.reset()
    if is_current:
        driver.push_context(0)
    live = []
    driver.on_launch = lambda launch: live.append(
        any(0 <= memory_of(launch)[0] - at < 1 << 22 for at in driver.allocations)
    )
    run(stream)
    before, after = driver.launches
    assert before.function != after.function
    assert live == [True]


def test_without_memory_pools_workspace_is_freed_once_the_work_is_done():
    driver = FakeDriver(has_pools=False)
    run = load(driver, workspace=256)
    driver.busy.add(7)
    run(7)
    time.sleep(0.02)
    assert list(driver.allocations) == [memory_of(driver.launches[0])[0]]
    driver.busy.clear()
    assert becomes_true(lambda: not driver.allocations)


@pytest.mark.parametrize("stream", [0, 1, 2, 7])
@pytest.mark.parametrize("workspace", [0, 256])
def test_a_call_does_not_leave_another_context_of_its_gpu(stream, workspace):
    driver = FakeDriver()
    gpu = Device(driver, 0)
    run = load(driver, workspace=workspace, gpu=gpu)
    run(stream)
    driver.calls.clear()
    driver.push_context(green := OtherContext(0))
    for warm_or_first in (lambda: run(stream), lambda: load(driver, gpu=gpu), lambda: load(driver)):
        with pytest.raises(RuntimeError, match=r"a green context.*Pop that context"):
            warm_or_first()
    assert (driver.calls, driver.stack) == ([], [green])
    driver.pop_context()
    run(stream)
    assert len(driver.launches) == 1


def test_another_context_of_another_gpu_is_no_obstacle():
    driver = FakeDriver(archs=(90, 90))
    driver.push_context(OtherContext(1))
    load(driver)()
    assert [launch.device for launch in driver.launches] == [0]


def test_only_the_default_stream_shares_the_reserved_memory():
    driver = FakeDriver()
    run = load(driver, workspace=256, state=256)
    for stream in (0, 1, 2, 2):
        run(stream)
    assert len({memory_of(launch)[:2] for launch in driver.launches}) == 4
    assert [call[-1] for call in driver.calls if call[0] == "clear"] == [1, 2, 2]
