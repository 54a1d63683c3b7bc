"""The benchmark of a workload: its data and right answers, our own two entrants, memcpy and the peers."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.ops import registry
from coopbench.ops.core.work import TritonStep, Work, find_work
from coopbench.ops.workloads.samples import random_rows
from coopbench.primitives import frontends
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.shapes import DEFAULT_TILE
from coopbench.primitives.runtime.views import View
from coopbench.results.entries import CallSize
from coopbench.results.policy import Knobs, Policy
from coopbench.results.records import DEFAULTS, MEMCPY, OURS, Study
from coopbench.tuning.measure.bench import Bench, memcpy
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.measure.gpu_runner import timed_items
from coopbench.tuning.measure.instruments import download
from coopbench.tuning.measure.runner import versions
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.policy_choice import ChoosePolicy, choose_policy
from coopbench.tuning.workers.builders import Recipe, build
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import Workload

from . import peers
from .arrays import GpuArray, as_numbas
from .comparing import misplaced
from .entrants import Assignment, Entrant, Finding, Memory, UnsuitedError
from .race import RaceResult, Rules, failure, race

frontends.require(frontends.NUMBA_CUDA, "coopbench bench")


def _as_it_is(tile: "Any") -> "Any":
    return tile


_COPY = Work(
    block_workloads=["copy"], torch=lambda x: [x.clone()], cupy=lambda x: [x.copy()], triton=TritonStep(_as_it_is)
)


def run_workloads(
    asked: Iterable[tuple[Workload, ItemType, int | None]],
    target: Target,
    peer_names: Sequence[str],
    rules: Rules,
    run: str,
    items: int | None = None,
    ahead: int = 2,
) -> Iterator[RaceResult]:
    """Run them one after another. The data of `ahead` is made at once, and each has a few copies of it on the host."""
    waiting = deque(asked)
    making: deque[Future[Benchmark]] = deque()
    with ThreadPoolExecutor(ahead) as threads:
        while waiting or making:
            while waiting and len(making) <= ahead:
                workload, dtype, size = waiting.popleft()
                count = items or timed_items(dtype, target)
                making.append(threads.submit(make_benchmark, workload, dtype, size, count, target))
            yield race_workload(making.popleft().result(), peer_names, rules, run)


def race_workload(benchmark: "Benchmark", peer_names: Iterable[str], rules: Rules, run: str) -> RaceResult:
    case = benchmark.case
    target = benchmark.target
    found_versions = versions(target)
    absent = {}
    unbuilt = []
    with contextlib.closing(Bench(case.for_gpu(case.expected(benchmark.knobs)), target.ordinal)) as bench:
        judge = _Reference(benchmark, bench)
        with memcpy(judge.bytes_moved // 2) as copy:
            entrants = [*benchmark.entrants(bench), Entrant(MEMCPY, copy)]
            assignment = benchmark.assignment(bench)
            for name in peer_names if assignment else ():
                try:
                    assert assignment
                    version, entered = peers.enter(name, assignment)
                    found_versions |= version
                    entrants += entered
                except UnsuitedError as error:
                    absent[peers.PEERS[name]] = str(error)
                except Exception as error:  # One library's trouble must not cost the others' figures.
                    unbuilt.append(replace(failure(peers.PEERS[name], error), status="build_failed"))
            study = Study(
                problem=benchmark.workload.problem(benchmark.dtype, benchmark.size),
                source="measured",
                arch=target.arch.name,
                gpu=target.gpu,
                versions=found_versions,
                items=case.items,
                work=benchmark.workload.describe_work(case.arguments),
                run=run,
            )
            result = race(study, entrants, judge, target, replace(rules, cache=rules.cache or "cold"))
    ceiling = round(judge.bytes_moved / (result.time_of(MEMCPY) or np.inf) / 1e6, 1)
    return RaceResult(replace(result.study, memcpy_gb_per_s=ceiling or None), result.trials + unbuilt, absent)


class _Reference:
    """The judge of a workload's entrants, by the workload's own reference and the tuner's check."""

    can_capture = False

    def __init__(self, benchmark: "Benchmark", bench: Bench) -> None:
        self._benchmark = benchmark
        self._bench = bench
        self.bytes_moved = benchmark.case.bytes_moved(benchmark.case, benchmark.knobs)
        self.preload = bench.preload

    def check(self, entrant: Entrant) -> Finding:
        if entrant.name == MEMCPY:
            entrant.run()
            return Finding(None)
        bench = self._bench
        case = self._benchmark.case
        expected = case.expected(entrant.knobs if entrant.name in (OURS, DEFAULTS) else self._benchmark.knobs)
        bench.expect({name: each for name, each in expected.items() if entrant.keeps_ties or name != "indices"})
        fault = bench.check_action(lambda: entrant.deliver(entrant.run()))
        if not fault and not entrant.keeps_ties:
            keys = expected["keys"].values
            indices = download(bench.buffers["indices"].address, keys.size, np.int64)
            fault = misplaced(case.arrays["x"], keys, indices.reshape(keys.shape))
        return Finding(fault, list(bench.changed_inputs([entrant.run])))


def make_benchmark(workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> "Benchmark":
    """Making the data takes seconds, but needs no GPU."""
    kind = Benchmark
    if workload.code == "ops" and registry.workloads()[workload.name].benchmarked:
        kind = OperationBenchmark
    elif workload.collective and workload.name in _work_on_tiles():
        kind = TileBenchmark
    return kind(workload, dtype, size, items, target)


def _work_on_tiles() -> dict[str, tuple[str, Work]]:
    """For each block workload that has peers, the name and the work of the operation that does the same to rows."""
    works = {"copy": _COPY} | {name: find_work(name) for name in registry.operations()}
    return {workload: (name, work) for name, work in works.items() for workload in work.block_workloads}


class Benchmark:
    """A kernel that has no peers, such as a user's."""

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> None:
        self.workload = workload
        self.dtype = dtype
        self.size = size
        self.target = target
        if workload.reference is None:
            raise ValueError(f"a benchmark checks its entrants, so {workload.name} needs inputs= and reference=.")
        self.case = Case(workload, dtype, size, items)
        self.knobs = self._tuned()
        self.case.expected(self.knobs)

    def entrants(self, bench: Bench) -> list[Entrant]:
        recipe = Recipe.of(self.workload, self.dtype, self.size, [self.case.layout], self.target)
        defaults = _defaults(self.workload, self.dtype, self.size, self.target).knobs
        return [
            Entrant(name, bench.launcher(self.case.program(build(recipe, knobs)[1], knobs)), knobs=knobs)
            for name, knobs in ((OURS, self.knobs), (DEFAULTS, defaults))
        ]

    def assignment(self, bench: Bench) -> Assignment | None:
        """What the peers are asked to do."""
        return None

    def _tuned(self) -> Knobs:
        return choose_policy(self.workload, self.dtype, self.size, self.target).knobs


class TileBenchmark(Benchmark):
    """A block workload. Its tile is fixed, so that all do the same work: to a peer, each tile is a row."""

    size: int

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> None:
        size = size or DEFAULT_TILE
        super().__init__(workload, dtype, size, max(items // size, 1) * size, target)

    def assignment(self, bench: Bench) -> Assignment:
        name, work = _work_on_tiles()[self.workload.name]
        count = self.case.arrays["src"].size // self.size
        results_per_tile = self.case.expected(self.knobs)["dst"].values.size // count
        x = Memory(bench.buffers["src"].address, View.dense(self.dtype, (count, self.size)))
        out = Memory(bench.buffers["dst"].address, View.dense(self.dtype, (count, results_per_tile)))
        return Assignment(name, work, x, [out], self.target)


class OperationBenchmark(Benchmark):
    """A whole call of `cb.ops` on rows of any width, whichever kernels that takes."""

    size: int

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> None:
        self._operation = registry.operation_of(workload.name)
        call = registry.workloads()[workload.name].benchmarked
        assert call
        self._call = call
        size = min(size or items, items)
        x = random_rows(np.random.default_rng(0), dtype.numpy, size, items, has_exact_sums=self._call.has_exact_sums)
        right = self._call.reference(x)
        self._outputs = list(right)
        inputs = Callback("inputs", lambda: {"x": x, **{name: np.empty_like(each) for name, each in right.items()}})
        # The outputs are not among the reference's parameters, so they are poisoned before each check.
        benchmarked = replace(workload, inputs=inputs, reference=Callback("reference", lambda: right))
        super().__init__(benchmarked, dtype, size, items, target)

    def entrants(self, bench: Bench) -> list[Entrant]:
        assignment = self.assignment(bench)
        x, *out = map(_as_numba, (assignment.x, *assignment.outputs))
        return [self._entrant(OURS, choose_policy, x, out), self._entrant(DEFAULTS, _defaults, x, out)]

    def assignment(self, bench: Bench) -> Assignment:
        buffers = (bench.buffers[name] for name in ("x", *self._outputs))
        x, *outputs = (Memory(buffer.address, buffer.view) for buffer in buffers)
        return Assignment(self._call.work, find_work(self._call.work), x, outputs, self.target)

    def _entrant(self, name: str, choose: ChoosePolicy, x: Any, out: list[Any]) -> Entrant:
        """The entrant's knobs are those of the call's first kernel, and are filled in when it first runs."""
        knobs: dict[str, Any] = {}

        def choose_and_note(*problem: Any) -> Policy:
            policy = choose(*problem)
            if not knobs:
                knobs.update(policy.knobs)
            return policy

        function = registry.new_caller(replace(self._operation, choose_policy=choose_and_note)).function
        return Entrant(name, lambda: self._call.run(function, x, out), knobs=knobs)

    def _tuned(self) -> Knobs:
        return {}


def _defaults(
    workload: Workload, dtype: ItemType, size: int | None, target: Target | None, call: CallSize | None = None
) -> Policy:
    assert target
    return Policy(SpaceBuilder(workload, dtype, size, target.arch).nearest({}), arch=target.arch.name)


def _as_numba(memory: Memory) -> Any:
    array = GpuArray(memory.address, memory.item.numpy, memory.shape, tuple(map(int, memory.view.strides)))
    return as_numbas(array, None, frontends.load(frontends.NUMBA_CUDA).cuda)
