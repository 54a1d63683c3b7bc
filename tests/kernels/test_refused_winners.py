"""A stored winner that the installed compiler refuses gives a warning, and then the next entry."""

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from numba import cuda
from op_functions import function_on

import coopbench as cb
from coopbench.kernels.autotune import Autotuned
from coopbench.ops import registry
from coopbench.primitives.block.reduce import ALGORITHM
from coopbench.primitives.build.compiler import BuildError
from coopbench.primitives.items.dtypes import INT32
from coopbench.results import paths, tables
from coopbench.results.entries import Entry
from coopbench.workloads.kernels import WORKLOADS

REFUSED = r"refuses the stored knobs of .* in .*card.json, so the next best are used"
BROKEN_OP = cb.RawOp('extern "C" __device__ void op(int* a, int* b, int* c) { no such code }', "op")


@pytest.fixture(autouse=True)
def _a_compiler_without_raking(shipped, empty_cache, monkeypatch):
    monkeypatch.setitem(ALGORITHM.values, "raking", "cub::BLOCK_REDUCE_THAT_IS_GONE")
    yield
    tables.passed_over.clear()


def store(workload, size, threads, algorithm, *, winner=True):
    knobs = {"threads_per_block": threads, "items_per_thread": 8, "reduce_algorithm": algorithm, "lanes": 0}
    knobs |= {"vector_items": 4} if workload.name == "ops.reduce" else {}
    facts = {"source": "measured", "arch": "sm_90", "gpu": FakeDriver().targets[0].gpu, "items": 1, "versions": {}}
    entry = Entry(problem=workload.problem(INT32, size), knobs=knobs, winner=winner, time_ms=2 - winner, **facts)
    tables.store_entries([entry], paths.tables_dir() / "card.json")


def test_an_operation():
    workload, driver = registry.workloads()["ops.reduce"], FakeDriver()
    store(workload, 2048, 256, "raking")
    store(workload, 2560, 320, "warp_reductions")
    reduce = function_on(driver.runtime(), "reduce")
    x, out = DeviceArray((999, 2048), "i4"), DeviceArray((999,), "i4")
    with pytest.warns(UserWarning, match=REFUSED):
        reduce(x, axis=-1, out=out)
    reduce(x, axis=-1, out=out)
    assert len(driver.launches) == 2
    assert [entry.problem.size for entry in tables.passed_over] == [2048]


def test_a_winner_is_not_blamed_for_the_users_own_error():
    store(registry.workloads()["ops.reduce"], 2048, 256, "warp_reductions")
    reduce = function_on(FakeDriver().runtime(), "reduce")
    with pytest.raises(BuildError, match="NVRTC refused"):
        reduce(DeviceArray((999, 2048), "i4"), BROKEN_OP, axis=-1, out=DeviceArray((999,), "i4"))
    assert tables.passed_over == []


def total(policy):
    add = cb.block.sum("int32", policy=policy)
    add_in_warps = cb.warp.sum("int32", policy=policy)

    @cuda.jit
    def kernel(out):
        out[0] = add(add_in_warps(1))

    return kernel


def test_an_autotuned_kernel():
    inputs = {"out": np.zeros(1, np.int32)}
    declared = cb.autotune(inputs=lambda: inputs, reference=lambda: inputs, grid=lambda: 1, dtypes=["int32"], sizes=[8])
    workload, driver = declared(total)._workload, FakeDriver()
    store(workload, 8, 128, "raking")
    store(workload, 64, 192, "warp_reductions")
    with pytest.warns(UserWarning, match=REFUSED):
        Autotuned(workload, runtime=driver.runtime())(DeviceArray((8,), "i4"))
    assert [launch.block for launch in driver.launches] == [(192, 1, 1)]


def test_a_wrapper_keeps_its_shape_and_takes_the_next_entrys_knobs():
    store(WORKLOADS["reduce"], None, 128, "raking")
    store(WORKLOADS["reduce"], None, 256, "raking_commutative_only", winner=False)
    with pytest.warns(UserWarning, match=REFUSED):
        built = cb.compile(total(cb.find_policy("reduce", "int32", arch="sm_90")), "void(int32[::1])", arch="sm_90")
    next_best = cb.Policy(
        {"threads_per_block": 128, "items_per_thread": 8, "reduce_algorithm": "raking_commutative_only"}
    )
    assert built.shared_bytes == cb.compile(total(next_best), "void(int32[::1])", arch="sm_90").shared_bytes
    assert cb.block.sum("int32", arch="sm_90").threads_per_block == 256


def test_an_equal_wrapper_that_the_user_pinned_does_not_stop_the_next_best():
    store(WORKLOADS["reduce"], None, 128, "raking")
    found = cb.find_policy("reduce", "int32", arch="sm_90")
    pinned = total(cb.Policy(found.knobs, arch="sm_90"))
    with pytest.warns(UserWarning, match=REFUSED):
        cb.compile(total(found), "void(int64[::1])", arch="sm_90")
    with pytest.raises(BuildError, match="THAT_IS_GONE"):
        cb.compile(pinned, "void(int32[::1])", arch="sm_90")


def test_knobs_that_the_user_chose_are_not_replaced():
    chosen = cb.Policy({"threads_per_block": 96, "items_per_thread": 8, "reduce_algorithm": "raking"})
    with pytest.raises(BuildError, match="THAT_IS_GONE"):
        cb.compile(total(chosen), "void(int32[::1])", arch="sm_90")
