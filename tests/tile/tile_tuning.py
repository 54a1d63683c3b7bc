"""Tunes tile kernels with no GPU: the driver is a stand-in, and NumPy runs each candidate under the real check."""

import ctypes
import functools
import itertools
from types import SimpleNamespace

import numpy as np
from fake_driver import DeviceArray, FakeDriver
from host_gpu import HostBench, HostGpu
from scripted import ScriptedBuilders

from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.snapshots import array_in
from coopbench.results.records import Trial
from coopbench.tile.kernel import TileKernel
from coopbench.tuning.measure import bench
from coopbench.tuning.measure.timing import Timing
from coopbench.tuning.study import fleet, running
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workload.candidate import CandidateProgram, ProgramCandidate

_Fleet = fleet.Fleet


class DriverWithData(FakeDriver):
    """The arrays that `on_gpu` makes have values, which a copy to the host gets."""

    def __init__(self):
        super().__init__()
        self._data = {}

    def on_gpu(self, value):
        if isinstance(value, tuple):
            return tuple(map(self.on_gpu, value))
        if not isinstance(value, np.ndarray):
            return value
        array = DeviceArray(value.shape, value.dtype)
        self._data[array.address] = np.ascontiguousarray(value)
        return array

    def copy(self, target, source, size, stream):
        super().copy(target, source, size, stream)
        if source in self._data:
            ctypes.memmove(target, self._data[source].ctypes.data, size)


class NotingBuilders(ScriptedBuilders):
    """Each plan gets the `knobs` that it is for. Without a `real` pool nothing is compiled."""

    def __init__(self, written, real=None):
        super().__init__(jobs=real.jobs if real else 16)
        self._written, self._real = written, real

    def build(self, recipe, knobs, abandoned):
        if self._real:
            trial, candidate = self._real.build(recipe, knobs, abandoned)
        else:
            (case,) = recipe.cases
            program = _Program(Plan(None, 0), case.arrays)
            program.plan.written = [slot for slot, name in enumerate(case.arrays) if name in self._written]
            trial, candidate = Trial(knobs=knobs), ProgramCandidate(((case, program),))
        if candidate:
            candidate.programs[0][1].plan.knobs = knobs
        return trial, candidate

    def close(self):
        if self._real:
            self._real.close()


class _Program(CandidateProgram):
    reports = ()


class _Bench(HostBench):
    learn = bench.Bench.learn

    def launcher(self, candidate):
        arrays = {}
        for name, buffer in self.buffers.items():
            memory = buffer.memory
            data = np.ctypeslib.as_array((ctypes.c_uint8 * memory.size).from_address(memory.live))
            arrays[name] = array_in(data, buffer.view, buffer.address - memory.live)
        return functools.partial(self._kernels, candidate.plan.knobs, arrays)


class TileGpu(HostGpu):
    """`run(knobs, arrays)` stands for a launch, and `cost(knobs)` for its time. `plans` has each one that was timed."""

    def __init__(self, run, cost):
        super().__init__(run)
        self._cost = cost
        self.plans, self.uploaded = [], []

    def answer(self, function, *args):
        if function is bench.set_up:
            cases, _, kept = args
            self._benches[kept:] = [_Bench(arrays, self._kernels) for arrays in cases]
            self.uploaded = args[0][0].stretches
            return None
        if function is bench.on_bench and args[1] == "time":
            self.plans += [program.plan for program in args[2]]
            return [Timing.of([self._cost(program.plan.knobs)] * 21, None) for program in args[2]]
        return super().answer(function, *args)


def use_stand_ins(monkeypatch, gpu, builders):
    """For the next tunings. Gives a list that gets their outcomes."""
    open_tuner = functools.partial(Tuner, builders=builders, gpu=gpu)
    monkeypatch.setattr(fleet, "Fleet", functools.partial(_Fleet, open_tuner=open_tuner))
    outcomes = []
    summary = running.summary
    monkeypatch.setattr(running, "summary", lambda found, model: (outcomes.extend(found), summary(found, model))[1])
    return outcomes


def tune(monkeypatch, kernel, grid, *arguments, run=None, cost=lambda knobs: 1.0, real=None, written=None, **options):
    """`run(knobs, *arguments)` stands for a launch. By default it is the kernel's interpretation."""
    driver = DriverWithData()
    kernel = TileKernel(kernel._definition, driver.runtime())
    named = dict(zip(kernel._caller.parameters, arguments, strict=False))

    def launch(knobs, arrays):
        def value(name, given):
            if isinstance(given, tuple):
                return tuple(itertools.starmap(value, ((f"{name}[{n}]", each) for n, each in enumerate(given))))
            return arrays.get(name, given)

        (run or (lambda _, *given: kernel[grid].interpret(*given)))(knobs, *itertools.starmap(value, named.items()))

    gpu = TileGpu(launch, cost)
    outcomes = use_stand_ins(monkeypatch, gpu, NotingBuilders(written or ["out"], real))
    copies = {id(each): driver.on_gpu(each) for each in arguments}
    given = [copies[id(each)] for each in arguments]
    policy = kernel[grid].tune_on(*given, **{"trials": 6} | options)

    def launched_cubin():
        kernel[grid](*given)
        return driver.modules[driver.launches[-1].function]

    found = {"policy": policy, "outcome": outcomes[0], "launched_cubin": launched_cubin}
    return SimpleNamespace(kernel=kernel, arguments=given, driver=driver, gpu=gpu, **found)
