"""What `cb.ops` asks of a stand-in driver: one plan for many shapes, workspace, and the checks on `out`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, WithInterface
from op_functions import function_on

import coopbench as cb
from coopbench.ops import registry
from coopbench.ops.folds import fold
from coopbench.results import paths
from coopbench.results.entries import Entry
from coopbench.results.tables import store_entries
from coopbench.tuning.space.policy_choice import choose_policy


@pytest.fixture
def driver():
    return FakeDriver()


def on(driver, name):
    return function_on(driver.runtime(), name)


def test_rows_widths_and_k_are_arguments_of_one_plan(driver):
    plans = []

    operation = registry.operations()["topk"]
    counting = replace(operation, plan=lambda *arguments: plans.append(operation.plan(*arguments)))
    topk = registry.new_caller(counting, driver.runtime()).function
    for rows, width, k in ((9, 2048, 32), (1, 2047, 1), (100, 1793, 17)):
        x = DeviceArray((rows, width))
        topk(x, k, out=(DeviceArray((rows, k)), DeviceArray((rows, k), "i8")))
        launch = driver.launches[-1]
        # The counts of programs along three axes come last.
        indices_shape = launch.words[-7:-5]
        assert (launch.grid[0], launch.words[4:8], indices_shape) == (
            rows,
            [x.address, rows, width, 4 * width],
            [rows, k],
        )
    assert len(plans) == len(driver.modules) == 1


def test_initial_is_an_argument_and_one_on_the_gpu_is_read_there(driver, monkeypatch):
    monkeypatch.setattr(fold, "default_runtime", driver.runtime)
    reduce, x, out = on(driver, "reduce"), DeviceArray((9, 33), "i4"), DeviceArray((9,), "i4")
    for initial in (7, np.int8(-2), 4.0, np.array(5)):
        reduce(x, axis=-1, initial=initial, out=out)
    assert [launch.words[-4] for launch in driver.launches] == [7, 2**32 - 2, 4, 5]
    assert len(driver.modules) == 1
    with pytest.raises(ValueError, match="initial=2147483648 is not a value of int32"):
        reduce(x, axis=-1, initial=2**31, out=out)
    reduce(x, axis=-1, initial=(cell := DeviceArray((), "i8")), out=out)
    assert cell.address in driver.launches[-1].words
    assert driver.calls == driver.launches


@pytest.mark.parametrize(("stream", "steps"), [(None, ["fill"]), (99, ["clear"])])
def test_the_first_call_of_a_process_may_be_on_a_numpy_array(driver, stream, steps):
    assert on(driver, "scan")(np.ones(100_000, np.int32), stream=stream).shape == (100_000,)
    assert [call[0] for call in driver.calls] == ["upload", *steps, 0, "download"]
    assert (len(driver.allocations), driver.stack) == (steps == ["fill"], [])


@pytest.mark.parametrize("given_as", [lambda out: out, lambda out: (out,)], ids=["alone", "tuple"])
@pytest.mark.parametrize(
    ("of_x", "of_out", "asked", "used", "awaited"),
    [(5, 5, None, 5, []), (5, 0, None, 5, [0]), (5, 6, 7, 7, [5, 6]), (5, 6, 6, 6, [5]), (5, 5, 0, 0, [5])],
)
def test_a_call_waits_for_the_streams_of_x_and_out(driver, given_as, of_x, of_out, asked, used, awaited):
    x, out = DeviceArray((9, 33), "i4", stream=of_x), DeviceArray((9,), "i4", stream=of_out)
    assert on(driver, "reduce")(x, axis=-1, out=given_as(out), stream=asked) is out
    (launch,) = driver.launches
    assert driver.calls[: driver.calls.index(launch)] == [("wait", used, other) for other in awaited]
    assert (launch.stream, launch.words[5], launch.words[14]) == (used, x.address, out.address)


def test_outputs_that_overlap_or_are_read_only_are_refused(driver):
    topk, x, indices = on(driver, "topk"), DeviceArray((9, 2048)), DeviceArray((9, 32), "i8")
    for keys, message in (
        (DeviceArray((9, 32), address=indices.address + 100 * 4), "the same memory"),
        (DeviceArray((9, 32), address=indices.address - 4), "the same memory"),
        (WithInterface((9, 32), read_only=True), "out is read-only"),
    ):
        with pytest.raises(ValueError, match=message):
            topk(x, 32, out=(keys, indices))
    assert driver.calls == []


def test_a_table_that_this_process_stores_takes_effect(home, driver):
    reduce, x, out = on(driver, "reduce"), DeviceArray((9999, 40), "i4"), DeviceArray((9999,), "i4")
    reduce(x, axis=-1, out=out)
    workload, target = registry.workloads()["ops.reduce"], driver.targets[0]
    problem = workload.problem(*workload.parse_problem("int32", 40))
    knobs = choose_policy(workload, *workload.parse_problem("int32", 40), target).knobs
    threads = 64 if knobs["threads_per_block"] != 64 else 128
    facts = {"source": "measured", "arch": "sm_90", "gpu": target.gpu, "items": 1, "time_ms": 1, "versions": {}}
    entry = Entry(problem=problem, knobs=knobs | {"threads_per_block": threads}, winner=True, **facts)
    store_entries([entry], paths.tables_dir() / "card.json")
    reduce(x, axis=-1, out=out)
    assert [launch.block[0] for launch in driver.launches] == [knobs["threads_per_block"], threads]


def test_each_folder_is_a_public_function_that_can_be_pickled():
    assert cb.ops.__all__ == [
        "argmax",
        "argmin",
        "argsort",
        "bincount",
        "kth",
        "reduce",
        "runs",
        "scan",
        "select",
        "softmax",
        "sort",
        "topk",
    ]
    for name in cb.ops.__all__:
        function = getattr(cb.ops, name)
        assert (function.__name__, pickle.loads(pickle.dumps(function))) == (name, function)
