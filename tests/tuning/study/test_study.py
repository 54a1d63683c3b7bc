"""Whole studies, with real builders and a scripted GPU."""

import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pytest
from numba import cuda
from optuna.storages.journal import JournalFileBackend, JournalStorage
from scripted import TARGET, ScriptedBuilders, ScriptedGpu, doubling, tune_doubling
from support import ROOT, python

import coopbench as cb
from coopbench.primitives.items.dtypes import INT32
from coopbench.results.records import Trial, read_records
from coopbench.results.tables import read_table
from coopbench.tuning.measure.finals import hold_finals
from coopbench.tuning.measure.runner import Contest
from coopbench.tuning.measure.timing import Timing, disturbance
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.running import _notes
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers.builders import Builders
from coopbench.tuning.workers.fork_server import WorkerError

ALL = list(itertools.product([1, 2, 3, 4], [1, 2, 3]))


# One xdist worker runs the tests that have this mark, so that they share one pool.
with_real_builders = pytest.mark.xdist_group("builders")


@pytest.fixture(scope="module")
def real_builders():
    with closing(Builders(2, TARGET.arch)) as builders:
        yield builders


@pytest.fixture
def tune(home):
    def run(tunable, gpu=None, size=32, builders=None, **settings):
        tuner = Tuner(TARGET, builders=builders or ScriptedBuilders(), gpu=gpu or ScriptedGpu())
        return tuner.tune(tunable._workload, INT32, size, Settings(**{"trials": 50} | settings))

    return run


class CountingBuilders(ScriptedBuilders):
    def __init__(self):
        super().__init__()
        self.built = []

    def build(self, recipe, knobs, abandoned):
        self.built.append(Trial(knobs=knobs))
        return super().build(recipe, knobs, abandoned)


def points(trials):
    return sorted((trial.knobs["a"], trial.knobs["b"]) for trial in trials if not trial.final)


def best(outcome):
    (winner,) = outcome.winners.values()
    return winner.knobs["a"], winner.knobs["b"]


@pytest.mark.parametrize("sampler", ["guided", "tpe", "random", "exhaustive"])
def test_each_of_twelve_configurations_is_built_once_in_fifty_trials(tune, sampler):
    builders = CountingBuilders()
    outcome = tune(doubling(), builders=builders, sampler=sampler)
    assert points(builders.built) == points(read_records(outcome.records)[1]) == ALL
    assert best(outcome) == (3, 2)


@with_real_builders
def test_a_study_records_what_each_build_needs(tune, real_builders):
    outcome = tune(doubling(knobs={"a": [1, 3], "b": [1, 2]}), builders=real_builders)
    _, trials = read_records(outcome.records)
    assert points(trials) == [(1, 1), (1, 2), (3, 1), (3, 2)]
    assert all(trial.registers and trial.occupancy for trial in trials)
    assert best(outcome) == (3, 2)


def test_optunas_tools_open_the_study(tune, home):
    outcome = tune(doubling(), ScriptedGpu(fault=lambda a, b: "bad" if a == 4 else None))
    journal = home / "studies" / f"{outcome.records.stem}.log"
    study = optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(journal))))
    assert (study.best_params["a"], study.best_params["b"], study.best_value) == (3, 2, 1)
    assert [t.user_attrs["reason"] for t in study.get_trials(states=[optuna.trial.TrialState.FAIL])] == ["bad"] * 3
    assert study.user_attrs["gpu"] == TARGET.gpu
    listed = python("-c", "from optuna.cli import main; main()", "studies", "--storage", journal)
    assert journal.stem in listed.stdout


def test_winners_are_kept_apart_by_size_in_a_table_that_can_move(tune, tmp_path):
    tunable = doubling(table=tmp_path / "tuned.json")
    assert tunable.policy(arch="sm_90").source == "default"
    tune(tunable)
    tune(tunable, ScriptedGpu(lambda a, b: 9 - a - b), size=4096)
    moved = doubling(table=(tmp_path / "tuned.json").rename(tmp_path / "moved.json"))
    found = [moved.policy("int32", size, arch="sm_90") for size in (32, 50, 3000)]
    assert [(p.source, p.knobs["a"], p.knobs["b"]) for p in found] == [("measured", 3, 2)] * 2 + [("measured", 4, 3)]
    assert "tuned for size 32, not 50" in found[1].match
    assert "dtype int32, not float32" in moved.policy("float32", arch="sm_90").match
    assert moved.policy("int64", arch="sm_90").source == "default"
    constrained = doubling(table=tmp_path / "moved.json", constraints=lambda a, size: a < 3 or size == 32)
    assert [constrained.policy(size=size, arch="sm_90").knobs["a"] for size in (32, 33)] == [3, 1]


def test_a_table_that_cannot_be_written_loses_nothing(tune, tmp_path):
    (tmp_path / "file").touch()
    tunable = doubling(table=tmp_path / "file/tuned.json")
    with pytest.warns(UserWarning, match="cannot write"):
        tune(tunable)
    assert tunable.policy(arch="sm_90").knobs["a"] == 3


def test_a_damaged_table_is_not_overwritten(tune, tmp_path):
    (table := tmp_path / "tuned.json").write_text("<<<<<<< HEAD")
    with pytest.warns(UserWarning, match="tuned.json"):
        tune(doubling(table=table))
        assert doubling(table=table).policy(arch="sm_90").knobs["a"] == 3
    assert table.read_text() == "<<<<<<< HEAD"


def test_a_fault_costs_one_trial(tune):
    def sample(a, b):
        if (a, b) == (3, 2):
            raise WorkerError("CUDA_ERROR_LAUNCH_FAILED")
        return 10 - a - b

    outcome = tune(doubling(), ScriptedGpu(sample))
    (failed,) = (trial for trial in outcome.trials if trial.status != "ok")
    assert (points([failed]), failed.status, failed.reason) == ([(3, 2)], "run_failed", "CUDA_ERROR_LAUNCH_FAILED")
    assert best(outcome) == (4, 3)


def test_a_finalist_that_faults_in_the_race_is_found(tune):
    def sample(a, b):
        if (a, b) == (4, 3) and max(map(len, gpu.timed)) > 1:
            raise WorkerError("now and then")
        return 10 - 2 * a - b / 2

    gpu = ScriptedGpu(sample)
    assert best(tune(doubling(), gpu)) == (4, 2)


@with_real_builders
def test_a_compiler_that_dies_costs_one_trial(tune, real_builders):
    @cb.autotune(
        inputs=lambda: {"x": np.ones(1)},
        reference=lambda x: {"x": x},
        grid=lambda a: (a, 1),
        dtypes=["int32"],
        pin={"threads_per_block": 32},
        knobs={"a": [1, 2, 3]},
    )
    def fragile(policy, a):
        if a == 2 and os.environ.get("COOPBENCH_WORKER"):
            os.kill(os.getpid(), signal.SIGKILL)
        return cuda.jit(lambda x: None)

    trials = {trial.knobs["a"]: trial for trial in tune(fragile, builders=real_builders).trials}
    assert [trials[a].status for a in (1, 2, 3)] == ["ok", "build_failed", "ok"]
    assert "died with status -9" in trials[2].reason


def test_when_nothing_works_the_reasons_are_counted_and_no_table_is_written(tune, home):
    def fault(a, b):
        if a == 1:
            raise WorkerError("trap")
        return f"out is wrong: {b} differ"

    with pytest.raises(RuntimeError, match=r"9 × wrong_output: out is wrong.*; 3 × run_failed: trap"):
        tune(doubling(), ScriptedGpu(fault=fault))
    assert not (home / "tables").exists()
    assert tune(doubling()).resumed == 0


def test_a_study_goes_on_unless_it_has_changed_or_is_fresh(tune):
    first = tune(doubling(), trials=5)
    with first.records.open("a") as file:
        file.write('{"knobs": {"cut sh')
    second = tune(doubling())
    assert (second.resumed, second.records) == (5, first.records)
    assert points(read_records(second.records)[1]) == ALL
    assert tune(doubling(), fresh=True, trials=2).resumed == 0
    assert tune(doubling(reference=lambda x: {"out": x + x}), trials=2).resumed == 0


def test_a_study_with_no_trial_left_does_not_cut_short_the_untuned_calls_build(tune):
    class SlowBuilders(ScriptedBuilders):
        is_interrupted = False

        def build(self, recipe, knobs, abandoned):
            if not self.is_interrupted:
                time.sleep(0.5)
                assert not self.is_interrupted
            return super().build(recipe, knobs, abandoned)

        def interrupt(self):
            self.is_interrupted = True

    # A reference that takes an output needs the untuned call.
    tunable = doubling(reference=lambda x, out: {"out": 2 * x})
    tune(tunable)
    assert tune(tunable, builders=SlowBuilders()).resumed == 12


def test_a_short_study_cannot_unseat_a_better_winner(tune):
    tune(doubling())
    assert best(tune(doubling(), trials=1, seed=1, sampler="random")) == (3, 2)


def test_another_size_starts_warm(tune):
    wide = doubling(knobs={"a": range(1, 31), "b": range(1, 31)})
    first = tune(wide, ScriptedGpu(lambda a, b: 1 + abs(a - 21) + abs(b - 9)), trials=40)
    second = tune(wide, gpu := ScriptedGpu(lambda a, b: 1 + abs(a - 21) + abs(b - 9)), size=64, trials=15)
    assert second.resumed == 0
    assert sum(gpu.sample(*point) <= first.ranked[0].cost + 5 for (point,) in gpu.timed[:-1]) >= 5


@with_real_builders
def test_a_time_budget_ends_the_search_but_the_defaults_are_timed(tune, real_builders):
    wide = doubling(knobs={"a": range(1, 1000), "b": range(1, 1000)})
    outcome = tune(wide, builders=real_builders, trials=None, time_budget=0.001)
    assert points(replace(trial, final=False) for trial in outcome.trials) == [(1, 1)]
    assert len(tune(doubling(), builders=real_builders, seed=1).ranked) == 12


def test_a_lucky_sample_does_not_unseat_the_incumbent():
    """Twelve equal configurations with 10% noise. Then one of them is truly 15% faster."""
    rng = np.random.default_rng(0)

    def winner(true_ms):
        def time_together(trials):
            timings = [Timing.of(true_ms(t.knobs["n"]) * rng.normal(1, 0.1, 101)) for t in trials]
            return [replace(trial, **vars(timing)) for trial, timing in zip(trials, timings, strict=True)]

        trials = [Trial(knobs={"n": n}, time_ms=0.7 if n == 5 else 1.2 if n == 0 else 1) for n in range(12)]
        return hold_finals([Contest(trials, trials[0])], None, time_together, lambda t: t).winners[0].knobs["n"]

    assert [winner(lambda n: 1) for _ in range(50)] == [0] * 50
    assert [winner(lambda n: 0.85 if n == 2 else 1) for _ in range(50)] == [2] * 50


@pytest.mark.parametrize(("challengers_ms", "winner"), [(0.99, 0), (0.96, 1)])
def test_the_incumbent_stays_unless_another_has_the_least_gain(challengers_ms, winner):
    trials = [Trial(knobs={"n": 0}, time_ms=1), Trial(knobs={"n": 1}, time_ms=challengers_ms)]
    verdict = hold_finals([Contest(trials, trials[0], least_gain=1.03)], None, lambda timed: timed, lambda t: t)
    assert verdict.winners[0].knobs["n"] == winner


def test_the_finals_go_on_past_leaders_that_are_wrong():
    trials = [Trial(knobs={"n": n}, time_ms=1 + n) for n in range(12)]
    verdict = hold_finals(
        [Contest(trials, None)], None, list, lambda t: replace(t, status="wrong_output") if t.knobs["n"] < 8 else t
    )
    assert verdict.winners[0].knobs == {"n": 8}


@pytest.mark.parametrize(("pause_ns", "clock", "found"), [(64, 0.99, None), (64, 0.6, "throttled"), (2e6, 1, "busy")])
def test_a_disturbance_is_reported(tune, pause_ns, clock, found):
    outcome = tune(doubling(), ScriptedGpu(disturbance=disturbance(pause_ns, clock)), trials=2)
    assert {trial.disturbance for trial in read_records(outcome.records)[1]} == {found}
    assert any("warning" in note for note in _notes(outcome)) == bool(found)


def start(table, size=32, trials=12):
    command = [sys.executable, ROOT / "tests/scripted.py", table, str(size), str(trials)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)


def processes_of(home):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            environment = path.read_bytes()
        except OSError:
            continue
        if f"COOPBENCH_HOME={home}\0".encode() in environment and b"COOPBENCH_WORKER=" in environment:
            found.append(path)
    return found


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.slow
def test_a_killed_run_keeps_its_trials_and_leaves_no_worker(home, tmp_path, how):
    with start(tmp_path / "tuned.json") as first:
        finished = {first.stdout.readline() for _ in range(4)}
        assert len(processes_of(home)) >= 2
        first.send_signal(how)
        # The workers share its stderr, so that ends only when all of them have gone.
        first.communicate(timeout=60)
    time.sleep(0.2)
    assert not processes_of(home)
    assert not (tmp_path / "tuned.json").exists()
    later = set()

    def progress(trial, share):
        later.add(f"{trial.knobs['a']} {trial.knobs['b']}\n")

    outcome = tune_doubling(tmp_path / "tuned.json", 32, 12, progress, ScriptedBuilders())
    assert outcome.resumed >= len(finished) == 4
    assert finished.isdisjoint(later)
    assert points(read_records(*(home / "trials").iterdir())[1]) == ALL


@pytest.mark.gpu
def test_eight_tuners_write_one_table(home, tmp_path):
    tuners = [start(tmp_path / "tuned.json", size, trials=2) for size in range(1, 9)]
    errors = [process.communicate()[1] for process in tuners]
    assert [process.returncode for process in tuners] == [0] * 8, errors
    assert sorted(entry.problem.size for entry in read_table(tmp_path / "tuned.json")) == list(range(1, 9))
