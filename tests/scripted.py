"""A scripted GPU and scripted builders for a tuner, and a small kernel to tune.

As a program it tunes that kernel with real builders, on the real GPU if there is one: scripted.py TABLE SIZE TRIALS
"""

import signal
import sys
import time
from pathlib import Path

import numpy as np
from numba import cuda

import coopbench as cb
from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.machine.targets import Arch, Target, find_target
from coopbench.primitives.policy.knobs import block_dim
from coopbench.results.records import Trial
from coopbench.tuning.measure import bench
from coopbench.tuning.measure.timing import Timing
from coopbench.tuning.measure.untuned_outputs import Outputs
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers.fork_server import WorkerError
from coopbench.tuning.workload.candidate import KernelCandidate


def doubling(**options):
    """Its grid is `(a, b)`, which is how the scripted GPU knows a candidate's knobs."""
    settings = {
        "inputs": lambda dtype: {"x": np.arange(32, dtype=dtype), "out": np.empty(32, dtype)},
        "reference": lambda x: {"out": 2 * x},
        "grid": lambda a, b: (a, b),
        "dtypes": ["int32"],
        "sizes": [32],
        "pin": {"threads_per_block": 32},
        "knobs": {"a": [1, 2, 3, 4], "b": [1, 2, 3]},
    }

    @cb.autotune(**settings | options)
    def double(policy):
        @cuda.jit
        def kernel(x, out):
            out[cuda.threadIdx.x] = 2 * x[cuda.threadIdx.x]

        return kernel

    return double


class ScriptedGpu:
    """`sample(a, b)` gives one time, and `fault(a, b)` what a check finds. Either may raise a WorkerError."""

    def __init__(self, sample=lambda a, b: 1 + abs(a - 3) + abs(b - 2), fault=lambda a, b: None, disturbance=None):
        self.sample, self.fault = sample, fault
        self.disturbance = disturbance
        self.timed, self.is_set_up = [], False

    def close(self):
        self.is_set_up = False

    def point_of(self, program):
        return program.plan.launches[0].grid[:2]

    def call(self, function, *args, timeout, in_turn=False):
        try:
            return self.answer(function, *args)
        except WorkerError:
            # A real worker is replaced, and loses its data.
            self.close()
            raise

    def answer(self, function, *args):
        self.is_set_up |= function is bench.set_up
        if function is not bench.on_bench:
            return 1000.0
        if not self.is_set_up:
            raise WorkerError("no data")
        _, method, *rest = args
        if method == "learn":
            return Outputs(written=["out"])
        if method == "check":
            return self.fault(*self.point_of(rest[0]))
        if method == "time":
            programs, stop_rule, _ = rest
            self.timed.append(points := [self.point_of(program) for program in programs])
            samples = [[self.sample(*point) for _ in range(stop_rule.least)] for point in points]
            return [Timing.of(each, self.disturbance) for each in samples]
        return None


class ScriptedBuilders:
    """A pool that compiles nothing, for tests of what happens after a build. Only a scripted GPU takes its output."""

    def __init__(self, jobs=2):
        self.jobs = jobs

    def build(self, recipe, knobs, abandoned):
        return Trial(knobs=knobs), KernelCandidate(BuiltKernel("nothing", Cubin(b"")), (), block_dim(knobs))

    def build_each(self, orders, abandoned):
        return [self.build(recipe, knobs, abandoned) for recipe, knobs in orders]

    def interrupt(self):
        pass

    close = interrupt


TARGET = Target(Arch(90), "Scripted GPU", driver="13.0")


def tune_doubling(table, size, trials, progress, builders=None):
    """On the real GPU if there is one. Otherwise on a scripted GPU, with `builders` if they are given."""
    real = find_target()
    tuner = Tuner(real, jobs=2) if real else Tuner(TARGET, jobs=2, builders=builders, gpu=ScriptedGpu())
    with tuner:
        workload = doubling(table=table)._workload
        return tuner.tune(workload, workload.dtypes[0], size, Settings(trials=trials), progress)


def main(table, size, trials):
    def progress(trial, share):
        print(trial.knobs["a"], trial.knobs["b"], flush=True)
        time.sleep(0.1)

    tune_doubling(Path(table), int(size), int(trials), progress)


if __name__ == "__main__":
    # A shell's background job passes on that Ctrl-C is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main(*sys.argv[1:])
