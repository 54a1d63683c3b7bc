"""What a study does if its inputs or its untuned call fail in the worker, with a scripted GPU."""

import os
from contextlib import closing

import pytest
from scripted import TARGET, ScriptedBuilders, ScriptedGpu, doubling

from coopbench.results.records import Trial
from coopbench.tuning.measure import bench
from coopbench.tuning.measure.gpu_worker import LocalGpuWorker
from coopbench.tuning.measure.untuned_outputs import Outputs
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers.fork_server import WorkerError


class LearningGpu(ScriptedGpu):
    """`learn(may_nudge)` gives the untuned call's outputs, or raises a WorkerError."""

    def __init__(self, learn):
        super().__init__()
        self.learn = learn
        self.nudges = []

    def answer(self, function, *args):
        result = super().answer(function, *args)
        if function is bench.on_bench and args[1] == "learn":
            self.nudges.append(args[-1])
            return self.learn(args[-1])
        return result


def tune_with_no_reference(gpu, builders=None):
    workload = doubling(reference=None)._workload
    with Tuner(TARGET, builders=builders or ScriptedBuilders(), gpu=gpu) as tuner:
        return tuner.tune(workload, workload.dtypes[0], 32, Settings(trials=12))


def crash(*args, **options):
    raise WorkerError("illegal address")


def test_an_untuned_call_that_faults_on_nudged_inputs_is_run_again_on_the_given_ones(home):
    gpu = LearningGpu(lambda may_nudge: crash() if may_nudge else Outputs(written=["out"]))
    (winner,) = tune_with_no_reference(gpu).winners.values()
    assert (winner.knobs["a"], winner.knobs["b"]) == (3, 2)
    assert gpu.nudges == [True, False]


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        (crash, "the untuned call of double failed on Scripted GPU: illegal address"),
        (lambda may_nudge: Outputs(fault="it writes nothing"), "cannot be the reference: it writes nothing"),
        (lambda may_nudge: Outputs(fault="out[3] is wrong: 1"), "its outputs differ from run to run.*wider rtol="),
    ],
)
def test_an_untuned_call_that_cannot_be_the_reference_ends_the_study(home, learn, message):
    gpu = LearningGpu(learn)
    with pytest.raises(RuntimeError, match=message):
        tune_with_no_reference(gpu)
    assert gpu.timed == []


def test_an_untuned_call_that_does_not_build_ends_the_study(home):
    builders = ScriptedBuilders()
    builders.build = lambda recipe, knobs, abandoned: (Trial(knobs=knobs, status="build_failed", reason="a typo"), None)
    with pytest.raises(RuntimeError, match="the untuned call of double could not be built: a typo"):
        tune_with_no_reference(ScriptedGpu(), builders)


def test_inputs_that_cannot_be_uploaded_end_the_study(home):
    gpu = ScriptedGpu()
    gpu.call = crash
    with pytest.raises(RuntimeError, match="the inputs could not be put on Scripted GPU: illegal address"):
        tune_with_no_reference(gpu)


def test_right_outputs_that_cannot_be_uploaded_end_the_study(home):
    class FullGpu(ScriptedGpu):
        def answer(self, function, *args):
            return crash() if function is bench.on_bench and args[1] == "expect" else super().answer(function, *args)

    tuner = Tuner(TARGET, builders=ScriptedBuilders(), gpu=FullGpu())
    workload = doubling()._workload
    with pytest.raises(RuntimeError, match="the right outputs could not be put on Scripted GPU: illegal address"):
        tuner.tune(workload, workload.dtypes[0], 32, Settings(trials=12))


def test_the_gpus_process_keeps_its_state_until_a_call_fails():
    with closing(LocalGpuWorker(0)) as gpu:
        first = gpu.call(os.getpid, timeout=60)
        assert gpu.call(os.getpid, timeout=60) == first
        with pytest.raises(WorkerError, match="invalid literal"):
            gpu.call(int, "x", timeout=60)
        assert gpu.call(os.getpid, timeout=60) != first
