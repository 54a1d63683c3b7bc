"""`coopbench tune --calls`: its spans, its shares of the time, its made-up data, and what its rules serve."""

import functools
import json
import runpy

import pytest
from fake_driver import DeviceArray, FakeDriver, new_address
from op_functions import function_on
from scripted import ScriptedBuilders, ScriptedGpu
from support import coopbench, python, run_cli

from coopbench.calls.loading import load_calls
from coopbench.calls.made_up_data import kernel_arguments, operation_arguments
from coopbench.calls.samples import SpanJob
from coopbench.calls.tuning import LEAST_STUDY_S, TimeShares, recorded_spans, tune_calls
from coopbench.kernels.autotune import Autotuned
from coopbench.results.records import read_records
from coopbench.results.tables import read_table
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.study.fleet import Fleet
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers import builders

TARGET = FakeDriver().targets[0]
KERNELS = """
from numba import cuda
import coopbench as cb

@cb.autotune(grid=lambda x, variant: (x.shape[0], variant), pin={"threads_per_block": 32}, knobs={"variant": [1, 2, 3]})
def gather(policy):
    @cb.jit
    def kernel(x, indices, out):
        out[cuda.blockIdx.x] = x[cuda.blockIdx.x, indices[cuda.blockIdx.x]]

    return kernel
"""


def on(driver, name):
    return function_on(driver.runtime(), name)


def row_sums(reduce, rows, width, times=1, dtype="float32"):
    for _ in range(times):
        reduce(DeviceArray((rows, width), dtype), axis=-1, out=DeviceArray((rows,), dtype))


class OwnBuilders(ScriptedBuilders):
    """Builds in this process."""

    def __init__(self):
        super().__init__(jobs=1)

    def build(self, recipe, knobs, abandoned):
        return builders.build(recipe, knobs)


def spans_in(calls_file):
    jobs, notes = recorded_spans(load_calls(calls_file).calls, TARGET)
    return [workload.call.span for (workload, _, _), _ in jobs], notes


def scripted_fleet(gpu):
    return Fleet([TARGET], open_tuner=functools.partial(Tuner, builders=OwnBuilders(), gpu=gpu))


@pytest.fixture
def gather(calls_file, home, tmp_path):
    """Calls a kernel from a file with that many rows, on a stand-in driver, and gives the variant that ran."""
    (tmp_path / "kernels.py").write_text(KERNELS)
    driver = FakeDriver()
    kernel = runpy.run_path(str(tmp_path / "kernels.py"))["gather"]
    assert isinstance(kernel, Autotuned)
    kernel._runtime = driver.runtime()

    def call(rows, times=1):
        for _ in range(times):
            kernel(DeviceArray((rows, 20)), DeviceArray((rows,), "int32"), DeviceArray((rows,)))
        return driver.launches[-1].grid[1]

    return call


def test_the_calls_of_one_kernel_and_dtype_are_one_span_and_the_costliest_come_first(calls_file, home):
    reduce = on(FakeDriver(), "reduce")
    row_sums(reduce, 20, 100)
    row_sums(reduce, 9000, 100, times=2)
    row_sums(reduce, 12_000, 112, times=8)
    row_sums(reduce, 40, 100, times=512)
    row_sums(reduce, 0, 100)
    reduce(DeviceArray((64,)), offsets=DeviceArray((3,), "int32"), out=DeviceArray((2,)))
    row_sums(reduce, 20, 100, dtype="int32")
    (floats, integers), notes = spans_in(calls_file)
    assert (floats.name, integers.name) == ("ops.reduce float32", "ops.reduce int32")
    assert [tuple(each.point.values()) for each in floats.samples] == [(40, 100), (12_000, 112), (20, 100), (9000, 100)]
    assert floats.places == [(128, 64, 4), (112, 16_384, 4), (128, 32, 4), (112, 16_384, 4)]
    assert not floats.hulls
    assert sorted(note.split(": ")[1][:14] for note in notes) == ["their speed de", "they are empty"]


def test_a_kernel_that_is_called_at_many_widths_gets_a_rule_for_those_between(calls_file, home):
    (tmp := calls_file.with_name("kernels.py")).write_text(KERNELS)
    kernel = runpy.run_path(str(tmp))["gather"]
    kernel._runtime = FakeDriver().runtime()
    for width in range(100, 4000, 100):
        kernel(DeviceArray((8, width)), DeviceArray((8,), "int32"), DeviceArray((8,)))
    (span,), _ = spans_in(calls_file)
    assert span.hulls == [(97, 4096, 5, 8, 4, 4)]
    assert sum(each.is_held_out for each in span.samples) == 9


def test_a_file_whose_keys_were_sorted_gives_the_same_spans(gather, calls_file):
    def groups():
        return [(span.problem, span.places) for span in spans_in(calls_file)[0]]

    gather(rows=100)
    as_recorded = groups()
    assert [(problem.dtype, places) for problem, places in as_recorded] == [("float32", [(20, 128, 4)])]
    # This puts `indices` before `x`, whose dtype and shape a call looks up.
    calls_file.write_text(json.dumps(json.loads(calls_file.read_text()), sort_keys=True))
    assert groups() == as_recorded


def test_a_kernel_that_was_broken_since_it_was_recorded_stops_no_other_call(gather, calls_file, tmp_path):
    gather(rows=100)
    row_sums(on(FakeDriver(), "reduce"), 20, 100)
    (tmp_path / "kernels.py").write_text(KERNELS.replace("return kernel", "return missing"))
    spans, notes = spans_in(calls_file)
    assert [span.name for span in spans] == ["ops.reduce float32"]
    (note,) = notes
    assert "gather makes no kernel" in note and "missing" in note


def test_one_budget_is_shared_by_cost_and_what_does_not_fit_is_left_out():
    groups = [SpanJob((object(),), cost) for cost in (900, 100, 100, 1, 1)]
    now = [0.0]
    shares = TimeShares(groups, Settings(time_budget=30), [TARGET], lambda: now[0])
    budgets = []
    for group in groups:
        if settings := shares(group.job, TARGET):
            budgets.append(settings.time_budget)
            # Each study takes longer than it was given.
            now[0] += settings.time_budget + 1.5
    assert max(budgets) == budgets[0] > 2 * LEAST_STUDY_S
    assert min(budgets) >= LEAST_STUDY_S
    assert now[0] <= 30 + 1.5
    assert shares.skipped == groups[len(budgets) :] != []


@pytest.mark.parametrize(
    ("time_of", "variants"),
    [
        (lambda rows, variant: 1 / variant, [3, 3, 1]),
        (lambda rows, variant: 1 - 0.005 * variant, [1, 1, 1]),
        (lambda rows, variant: variant if rows == 70 else 1 / variant, [1, 1, 1]),
    ],
    ids=["faster", "barely faster", "slower for a neighbour"],
)
def test_a_rule_serves_only_calls_that_round_as_recorded_ones_do_and_only_if_it_slows_none(
    gather, calls_file, time_of, variants
):
    gather(100, times=8)
    gather(70)
    tune_calls(calls_file, scripted_fleet(ScriptedGpu(time_of)), Settings(trials=3))
    assert [gather(rows) for rows in (100, 70, 200)] == variants


def test_a_call_that_fails_does_not_keep_the_others_from_being_tuned(gather, calls_file, capsys):
    gather(100, times=8)
    gather(10)
    gpu = ScriptedGpu(lambda rows, variant: 1 / variant, lambda rows, variant: "wrong" if rows == 100 else None)
    tune_calls(calls_file, scripted_fleet(gpu), Settings(trials=3))
    assert [gather(100), gather(10)] == [1, 3]
    assert "gather(x=float32[100, 20], ...) is left as it was: what it runs now failed" in capsys.readouterr().err


def test_an_operations_winner_serves_calls_of_its_size_alignment_and_dtype_alone(calls_file, home):
    driver = FakeDriver()
    reduce = on(driver, "reduce")

    def launched(rows, width, dtype="float32"):
        row_sums(reduce, rows, width, dtype=dtype)
        return driver.launches[-1].block, driver.launches[-1].grid[0] * 1000 // rows

    shipped = launched(3000, 100)

    class AnyOther(ScriptedGpu):
        def point_of(self, program):
            return (program.plan.launches[0].block == shipped[0],)

    recorded = calls_file.with_name("one.jsonl")
    recorded.write_bytes(calls_file.read_bytes())
    others = [(9000, 100), (3000, 128), (3000, 99), (3000, 100, "int32")]
    before = [launched(*call) for call in others]
    tune_calls(
        recorded, scripted_fleet(AnyOther(lambda is_shipped: 1 + is_shipped, lambda _: None)), Settings(trials=2)
    )
    assert launched(3000, 100)[0] == launched(2500, 104)[0] != shipped[0]
    assert [launched(*call) for call in others] == before
    # benchmarks/recorded_program.py reads a call's gain from this record.
    ((study, trials),) = map(read_records, home.glob("trials/bench+*.jsonl"))
    assert study.call.startswith("ops.reduce(x=float32[3000, 100]") and study.first_entrant == "before"
    assert {trial.entrant: trial.time_ms for trial in trials} == {"before": 2, "after": 1, "best candidate": 1}


def test_made_up_indices_are_within_every_axis(gather, calls_file):
    gather(500)
    arguments = kernel_arguments(load_calls(calls_file).calls[0].call)
    assert set(arguments["indices"].tolist()) == set(range(20))
    assert arguments["x"].std() == pytest.approx(1, abs=0.05)


def test_made_up_data_has_the_recorded_layout_and_a_candidate_is_planned_on_it(calls_file, home):
    x = DeviceArray((9, 100), "bfloat16", address=new_address() + 6, strides=(400, 2))
    on(FakeDriver(), "scan")(x, axis=-1, initial=5, out=x)
    (recorded,) = load_calls(calls_file).calls
    made = operation_arguments(recorded.call.callee, recorded.call)
    assert made["out0"] is made["x"]
    assert (made["x"].strides, made["x"].ctypes.data % 16) == ((400, 2), 6)

    (((workload, dtype, size), _),), _ = recorded_spans([recorded], TARGET)
    case = Case(workload, dtype, size, 0)
    knobs = SpaceBuilder(workload, dtype, size, TARGET.arch).nearest({"lanes": 16, "threads_per_block": 256})
    _, candidate = builders.build(builders.Recipe.of(workload, dtype, size, [case.layout], TARGET), knobs)
    program = case.program(candidate, knobs)
    assert (program.words[:3], program.written) == (("x", 0, "out0"), ["out0"])
    assert [launch.block for launch in program.plan.launches] == [(256, 1, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["scan"], "takes no workload"), (["--arch", "sm_80"], "needs an sm_80 GPU"), ([], "needs a GPU")],
)
def test_what_cannot_go_with_calls_is_refused(home, tmp_path, arguments, message):
    run = run_cli("tune", "--calls", tmp_path / "calls.jsonl", *arguments, hide_gpu=True)
    assert run.returncode == 1
    assert message in run.stderr


PROGRAM = """
import numpy as np
from kernels import gather
import coopbench as cb

x = np.random.default_rng(0).standard_normal((300, 200), np.float32)
out = np.zeros(300, np.float32)
gather(x, np.arange(300, dtype=np.int32) % 200, out)
assert out[201] == x[201, 1]
assert np.allclose(cb.ops.scan(x, axis=-1, initial=2), 2 + x.cumsum(1), atol=1e-4)
assert np.array_equal(cb.ops.select(x.ravel(), x.ravel() > 0), x[x > 0])
assert np.array_equal(np.sort(cb.ops.topk(x, 100, sorted=False)[0]), np.sort(x)[:, 100:])
"""


@pytest.mark.gpu
def test_a_recorded_program_is_tuned_and_stays_right(home, tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "program.py").write_text(PROGRAM)
    recorded = python(tmp_path / "program.py", env={"COOPBENCH_RECORD": str(tmp_path / "calls.jsonl")})
    assert recorded.returncode == 0, recorded.stderr
    tuned = coopbench("tune", "--calls", tmp_path / "calls.jsonl", "--trials", 3, "--jobs", 4)
    assert tuned.returncode == 0, tuned.stderr
    assert "left as it was" not in tuned.stderr
    entries = [entry for table in home.glob("tables/*.json") for entry in read_table(table)]
    assert len(list(home.glob("trials/bench+*"))) == 4
    assert all(entry.region and entry.gain_over_previous >= 1 for entry in entries)
    for path in (home / "trials").iterdir():
        study, trials = read_records(path)
        assert study.latency
        assert {trial.status for trial in trials} == {"ok"}
    again = python(tmp_path / "program.py")
    assert again.returncode == 0, again.stderr


SUMS_UP_TO_LENGTHS = """
import numpy as np
from numba import cuda
import coopbench as cb

@cb.autotune(grid=lambda out: out.size)
def sums(policy):
    load, add = cb.block.load("float32", policy=policy), cb.block.sum("float32", policy=policy)

    @cb.jit
    def kernel(x, lengths, out):
        batch, head = cuda.blockIdx.x // 8, cuda.blockIdx.x % 8
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x[batch, head, : lengths[batch]], items)
        out[batch, head] = add(items)

    return kernel

if __name__ == "__main__":
    out = np.zeros((512, 8), np.float32)
    sums(np.ones((512, 8, 256), np.float32), np.full(512, 200), out)
    print(set(out.ravel().tolist()))
"""


@pytest.mark.gpu
def test_short_made_up_lengths_do_not_shorten_the_tile(home, tmp_path):
    program, calls = tmp_path / "program.py", tmp_path / "calls.jsonl"
    program.write_text(SUMS_UP_TO_LENGTHS)
    assert python(program, env={"COOPBENCH_RECORD": str(calls)}).stdout == "{200.0}\n"
    tuned = coopbench("tune", "--calls", calls, "--trials", 8, "--jobs", 4)
    assert tuned.returncode == 0, tuned.stderr
    tried = [trial.knobs for path in home.glob("trials/sums-*") for trial in read_records(path)[1]]
    assert len(tried) > 8 and all(knobs["threads_per_block"] * knobs["items_per_thread"] >= 256 for knobs in tried)
    assert python(program).stdout == "{200.0}\n"
