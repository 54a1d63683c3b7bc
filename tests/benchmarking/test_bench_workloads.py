"""`coopbench bench WORKLOAD`."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, coopbench, run_cli

from coopbench.benchmarking import peers
from coopbench.benchmarking.comparing import misplaced
from coopbench.benchmarking.entrants import Entrant, UnsuitedError
from coopbench.benchmarking.peers import with_cub
from coopbench.benchmarking.race import Rules
from coopbench.benchmarking.workloads import Benchmark, make_benchmark, race_workload
from coopbench.cli.sources import list_studies
from coopbench.ops.core.work import Work
from coopbench.primitives.items.dtypes import INT32, parse_dtype
from coopbench.primitives.machine.targets import Arch, Target, current_gpu
from coopbench.results.records import read_records
from coopbench.tuning.measure.instruments import upload
from coopbench.tuning.search.prior import earlier_studies

HOPPER = Target(Arch(90))


def benchmark(name, dtype, size, items, target=HOPPER):
    (asked,) = list_studies([name], [dtype], [size], whole_calls=True)
    return make_benchmark(*asked, items, target)


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("ops.reduce", lambda x: [x.sum(1)]),
        ("ops.long_scan", lambda x: [x.cumsum(1)]),
        ("ops.argsort", lambda x: [np.sort(x), np.argsort(x, kind="stable")]),
        ("ops.topk", lambda x: [-np.sort(-x)[:, :32], np.argsort(-x, kind="stable")[:, :32]]),
    ],
)
def test_an_operation_is_asked_for_at_the_very_width_and_its_answers_are_numpys(name, right):
    case = benchmark(name, "float32", 1000, 7_000_000).case
    assert case.arrays["x"].shape == (7000, 1000)
    for output, expected in zip(case.expected({}).values(), right(case.arrays["x"]), strict=True):
        np.testing.assert_array_equal(output.values, expected)
    assert case.bytes_moved(case, {}) == sum(array.nbytes for array in case.arrays.values())


@pytest.mark.parametrize(
    ("name", "result"), [("ops.select", "out"), ("ops.runs", "offsets"), ("ops.bincount", "counts")]
)
def test_a_kernel_that_has_no_whole_call_is_timed_alone_with_its_own_knobs(name, result):
    alone = benchmark(name, "int32", 1000, 50_000)
    assert (type(alone), alone.size) == (Benchmark, alone.workload.sizes[0])
    assert result in alone.case.expected(alone.knobs)


def test_a_tile_workload_gets_whole_tiles():
    assert benchmark("scan", "int32", 96, 1000).case.items == 960


def assignment_of(made):
    """Its arrays have no addresses."""
    arrays = made.case.for_gpu(made.case.expected(made.knobs))
    return made.assignment(
        SimpleNamespace(buffers={k: SimpleNamespace(address=0, view=v) for k, v in arrays.views.items()})
    )


@pytest.mark.parametrize(
    ("name", "work", "k"),
    [
        ("copy", "copy", 256),
        ("reduce", "reduce", 1),
        ("merge_sort", "sort", 256),
        ("ops.reduce", "reduce", 1),
        ("ops.scan", "scan", 256),
        ("ops.sort", "sort", 256),
        ("ops.argsort", "argsort", 256),
        ("ops.topk", "topk", 32),
    ],
)
def test_the_calls_for_cupy_give_the_right_outputs_on_numpy_arrays(name, work, k):
    made = benchmark(name, "float32", 256, 1024)
    assignment = assignment_of(made)
    assert (assignment.name, assignment.x.shape, assignment.k) == (work, (4, 256), k)
    x = next(iter(made.case.arrays.values())).reshape(4, 256)
    results = assignment.bind(assignment.work.cupy, x=x, axis=-1, wide=x.dtype)()
    for result, right in zip(results, made.case.expected(made.knobs).values(), strict=True):
        np.testing.assert_array_equal(result.ravel(), right.values.ravel())


def test_an_operation_that_says_nothing_of_a_peer_leaves_it_out():
    assignment = replace(assignment_of(benchmark("ops.scan", "int32", 32, 64)), work=Work())
    with pytest.raises(UnsuitedError, match="no call of it for scan"):
        assignment.bind(assignment.work.torch)
    with pytest.raises(UnsuitedError, match="no device-wide scan"):
        with_cub.entrants(assignment)


def test_indices_may_choose_among_ties_but_must_lead_to_the_keys():
    x, keys = np.array([[5, 9, 9, 9]]), np.array([[9, 9]])
    assert misplaced(x, keys, np.array([[3, 1]])) is None
    assert "twice" in misplaced(x, keys, np.array([[1, 1]]))
    for wrong in ([0, 1], [1, 4], [1, -1]):
        assert "do not lead" in misplaced(x, keys, np.array([wrong]))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.slow
def test_cubs_peer_builds():
    assert with_cub.library(with_cub.Algorithm("DeviceScanByKey", parse_dtype("float16")), Arch(80)).run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--peer", "jax"], "'jax' is not a peer"),
        (["ops.softmax", "--dtype", "int32"], "no call uses those kernels"),
        (["ops.sort", "--dtype", "complex64"], "measured on integers and floats"),
        (["scan", "--cache", "hot"], "'hot' is not a state of the cache"),
        (["scan"], "bench needs a GPU"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    run = run_cli("bench", *arguments, hide_gpu=True)
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    assert message in line


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["merge_sort", "ops.topk", f"{ROOT}/examples/rms_norm.py:rms_norm"], ids=lambda s: s[-8:]
)
def test_every_entrant_is_checked_timed_and_recorded(home, name):
    dtype = "float16" if "rms" in name else "float32"
    run = coopbench("bench", name, "--dtype", dtype, "--size", "256", "--items", "100000", "--rounds", "5", "--json")
    assert run.returncode == 0, run.stderr
    (path,) = (home / "trials").iterdir()
    study, trials = read_records(path)
    assert [trial.entrant for trial in trials[:3]] == ["coopbench", "defaults", "memcpy"]
    assert [trial.reason for trial in trials if trial.status != "ok"] == []
    assert [trial["time_ms"] for trial in json.loads(run.stdout)["trials"]] == [trial.time_ms for trial in trials]
    assert (study.work is not None) == (name == "ops.topk")
    assert study not in [earlier for earlier, _ in earlier_studies(study.problem)]


@pytest.mark.gpu
def test_a_peer_that_is_wrong_or_fails_is_not_timed(monkeypatch):
    def enter(name, assignment):
        wrong = Entrant("Wrong", lambda: upload(assignment.outputs[0].address, np.zeros(9, np.int32)))
        return {}, [wrong, Entrant("Failing", lambda: 1 / 0)]

    monkeypatch.setattr(peers, "enter", enter)
    result = race_workload(
        benchmark("ops.scan", INT32.name, 33, 1000, current_gpu()), ["torch"], Rules(rounds=3), "test"
    )
    assert [(trial.status, trial.time_ms) for trial in result.trials[3:]] == [
        ("wrong_output", None),
        ("run_failed", None),
    ]
    assert all(trial.time_ms > 0 for trial in result.trials[:3])
