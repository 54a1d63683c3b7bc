"""Runs the studies of spans with no GPU. Times are made up from a call's shape and knobs, and nothing is checked."""

import functools
import math
import zlib
from types import SimpleNamespace

from fake_driver import FakeDriver
from scripted import ScriptedBuilders, ScriptedGpu

from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.runtime.plan import Launch, Plan
from coopbench.results.records import Trial
from coopbench.tuning.measure import bench
from coopbench.tuning.measure.timing import Timing
from coopbench.tuning.study import fleet, running
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers.fork_server import WorkerError
from coopbench.tuning.workload.candidate import CandidateProgram, KernelCandidate, ProgramCandidate

TARGET = FakeDriver().targets[0]
_Fleet = fleet.Fleet


class KnobBuilders(ScriptedBuilders):
    """Compiles nothing. A kernel's image spells its knobs, and `orders` has the count of each build's shapes."""

    def __init__(self, *, has_programs=True):
        super().__init__(jobs=16)
        self._has_programs = has_programs
        self.orders = []

    def build_each(self, orders, abandoned):
        self.orders.append(len(orders))
        return super().build_each(orders, abandoned)

    def build(self, recipe, knobs, abandoned):
        kernel = BuiltKernel("nothing", Cubin(repr(dict(sorted(knobs.items()))).encode()))
        if not self._has_programs:
            return Trial(knobs=knobs), KernelCandidate(kernel, (), (1, 1, 1))
        (case,) = recipe.cases
        plan = Plan(None, 0)
        plan.launches.append(Launch(kernel, (1, 1, 1), (1, 1, 1), ()))
        return Trial(knobs=knobs), ProgramCandidate(((case, CandidateProgram(plan, case.arrays)),))


class ShapesGpu(ScriptedGpu):
    """`cost(knobs, rows, width)` gives a time, and `fault` likewise what a check finds. Either may raise a WorkerError.

    Attributes:
        timings: The knobs and the shape of each.
        checks: Likewise.
    """

    def __init__(self, cost, fault=lambda knobs, rows, width: None):
        super().__init__()
        self._cost, self._fault = cost, fault
        self._shapes = []
        self.timings, self.checks, self.uploads = [], [], []

    def close(self):
        self._shapes.clear()

    def answer(self, function, *args):
        if function is bench.set_up:
            cases, _, kept = args
            assert kept <= len(self._shapes)
            self._shapes[kept:] = [next(iter(arrays.views.values())).shape for arrays in cases]
            self.uploads += cases
            self.is_set_up = True
        if function is not bench.on_bench:
            return super().answer(function, *args)
        number, method, *rest = args
        if number >= len(self._shapes):
            raise WorkerError("no data")
        *others, width = self._shapes[number]
        shape = math.prod(others), width
        if method == "check":
            self.checks.append((knobs_of(rest[0]), *shape))
            return self._fault(knobs_of(rest[0]), *shape)
        if method == "time":
            timed = [(knobs_of(program), *shape) for program in rest[0]]
            self.timings += timed
            return [Timing.of([self._cost(*each)] * 11) for each in timed]
        return {} if method == "right_items" else super().answer(function, *args)


def knobs_of(program):
    return _read_knobs(program.plan.launches[0].kernel.cubin.image)


_read_knobs = functools.cache(eval)


def scripted_fleet(gpu, builders, cards=(TARGET,)):
    return _Fleet(list(cards), open_tuner=functools.partial(Tuner, builders=builders, gpu=gpu, records=[]))


def use_stand_ins(monkeypatch, gpu, builders=None):
    """For the next tunings. Gives them, with a list that gets the outcomes."""
    found = SimpleNamespace(gpu=gpu, builders=builders or KnobBuilders(), outcomes=[])
    monkeypatch.setattr(fleet, "Fleet", lambda cards, jobs: scripted_fleet(gpu, found.builders, cards))
    summary = running.span_summary
    monkeypatch.setattr(running, "span_summary", lambda outcome: (found.outcomes.append(outcome), summary(outcome))[1])
    return found


def row_kernels_time(knobs, rows, width):
    """A toy model of a GPU, in which the untuned knobs are good, and some cache modifiers a little better."""
    team = knobs["threads_per_program"] * knobs["blocks_per_cluster"]
    vector = knobs["vector_items"]
    slots = -(-knobs["items_per_thread"] // vector) * vector
    if "any_width" in knobs and knobs["threads_per_program"] > 32:
        least = 32 * knobs["blocks_per_cluster"]
        team = min(team, least * math.ceil(width / least / slots))
    passes = math.ceil(width / (team * slots))
    while "any_width" not in knobs and slots > vector and width <= team * slots // 2:
        slots //= 2
    steps = passes * slots / vector * (2 if passes > 1 or "in_passes" in knobs.get("any_width", "") else 1)
    latency = 2 + 0.02 * steps + 0.03 * math.log2(team) + 0.3 * (knobs["blocks_per_cluster"] > 1)
    issue = rows * team * (steps + 6) / 1.2e6
    memory = rows * width / 6e5
    gain = 0.96 ** ((knobs["load_modifier"] == "cs") + (knobs["store_modifier"] == "cs"))
    noise = 1 + zlib.crc32(repr((sorted(knobs.items()), rows, width)).encode()) % 100 / 20_000
    return (latency + (issue**3 + memory**3) ** (1 / 3)) * gain * noise / 1000
