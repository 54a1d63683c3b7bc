"""Checks and times a benchmark's entrants side by side, and keeps the records."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.results import paths
from coopbench.results.reasons import stored_reason
from coopbench.results.records import MEMCPY, Study, Trial, file_stem, new_run, record_line
from coopbench.results.writing import replace_file
from coopbench.tuning.measure.bench import Bench, memcpy
from coopbench.tuning.measure.gpu_lock import turn
from coopbench.tuning.measure.gpu_runner import timed_items
from coopbench.tuning.measure.instruments import download
from coopbench.tuning.measure.runner import versions
from coopbench.tuning.measure.timing import StopRule
from coopbench.tuning.workload.workload import Workload

from . import peers
from .benchmark import Benchmark, make_benchmark
from .entrants import Assignment, Entrant, UnsuitedError

_PROBE = StopRule(3, 3, 0, 0)
# An entrant that is this many times slower than ours keeps the time of its first few runs.
_FAR_BEHIND = 10


@dataclass
class RaceResult:
    """Ours is the first trial. `absent` says why each other peer did not run."""

    study: Study
    trials: list[Trial] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)

    def time_of(self, entrant: str) -> float | None:
        return next((trial.time_ms for trial in self.trials if trial.entrant == entrant), None)

    def save(self) -> None:
        problem = self.study.problem
        name = f"bench+{file_stem(problem.workload)}{file_stem(problem.dtype)}{problem.size or 'any'}-{self.study.run}"
        path = paths.trials_dir() / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, record_line(self.study) + b"".join(map(record_line, self.trials)))


def run_benchmarks(
    asked: Iterable[tuple[Workload, ItemType, int | None]],
    target: Target,
    peer_names: Sequence[str],
    rounds: int,
    items: int | None = None,
    ahead: int = 2,
) -> Iterator[RaceResult]:
    """Run them one after another. Each result is saved before it is given.

    The data of `ahead` benchmarks is made at once. Each holds a few copies of it in the host's memory.
    """
    run = new_run()
    waiting = deque(asked)
    making: deque[Future[Benchmark]] = deque()
    with ThreadPoolExecutor(ahead) as threads:
        while waiting or making:
            while waiting and len(making) <= ahead:
                workload, dtype, size = waiting.popleft()
                count = items or timed_items(dtype, target)
                making.append(threads.submit(make_benchmark, workload, dtype, size, count, target))
            result = race(making.popleft().result(), peer_names, rounds, run)
            result.save()
            yield result


def race(benchmark: Benchmark, peer_names: Iterable[str], rounds: int, run: str) -> RaceResult:
    case = benchmark.case
    target = benchmark.target
    moved = case.bytes_moved(case, benchmark.knobs)
    study = Study(
        problem=benchmark.workload.problem(benchmark.dtype, benchmark.size),
        source="measured",
        arch=target.arch.name,
        gpu=target.gpu,
        versions=versions(target),
        items=case.items,
        work=benchmark.workload.describe_work(case.arguments),
        bytes_moved=moved,
        run=run,
    )
    with (
        turn(target.ordinal),
        contextlib.closing(Bench(case.for_gpu(case.expected(benchmark.knobs)), target.ordinal)) as bench,
        memcpy(moved // 2) as copy,
    ):
        result = RaceResult(study)
        assignment = benchmark.assignment(bench)
        entrants = benchmark.entrants(bench)
        own = len(entrants)
        if assignment:
            for name in peer_names:
                entrants += _of_peer(name, assignment, result)
        checked = [_checked(entrant, benchmark, bench, is_own=at < own) for at, entrant in enumerate(entrants)]
        entrants.insert(own, Entrant(MEMCPY, copy))
        checked.insert(own, Trial(knobs={}, entrant=MEMCPY))
        result.trials[:0] = _timed(entrants, checked, bench, rounds)
    ceiling = round(moved / (result.time_of(MEMCPY) or np.inf) / 1e6, 1)
    return replace(result, study=replace(result.study, memcpy_gb_per_s=ceiling or None))


def _of_peer(name: str, assignment: Assignment, result: RaceResult) -> list[Entrant]:
    try:
        version, entrants = peers.enter(name, assignment)
    except UnsuitedError as error:
        result.absent[peers.PEERS[name]] = str(error)
    except Exception as error:  # One library's trouble must not cost the others' figures.
        result.trials.append(Trial(knobs={}, entrant=peers.PEERS[name], status="build_failed", reason=_reason(error)))
    else:
        result.study = replace(result.study, versions={**result.study.versions, **version})
        return entrants
    return []


def _checked(entrant: Entrant, benchmark: Benchmark, bench: Bench, *, is_own: bool) -> Trial:
    expected = benchmark.case.expected(entrant.knobs if is_own else benchmark.knobs)
    bench.expect({name: each for name, each in expected.items() if entrant.keeps_ties or name != "indices"})
    try:
        fault = bench.check_action(lambda: entrant.deliver(entrant.run()))
    except Exception as error:
        if is_own:
            raise
        return Trial(knobs={}, entrant=entrant.name, status="run_failed", reason=_reason(error))
    if not fault and not entrant.keeps_ties:
        keys = expected["keys"].values
        indices = download(bench.buffers["indices"].address, keys.size, np.int64)
        fault = misplaced(benchmark.case.arrays["x"], keys, indices.reshape(keys.shape))
    return Trial(knobs=entrant.knobs, entrant=entrant.name, status="wrong_output" if fault else "ok", reason=fault)


def misplaced(x: np.ndarray, keys: np.ndarray, indices: np.ndarray) -> str | None:
    """What is wrong with indices that may choose freely among equal keys, or None."""
    are_in_range = ((indices >= 0) & (indices < x.shape[1])).all()
    if not are_in_range or (np.take_along_axis(x, indices, 1) != keys).any():
        return "the indices do not lead to the keys"
    return None if np.diff(np.sort(indices)).all() else "an index is given twice"


def _timed(entrants: Sequence[Entrant], trials: list[Trial], bench: Bench, rounds: int) -> list[Trial]:
    """One trial for each name, in the order of the entrants."""

    def time(chosen: Sequence[int], stop_rule: StopRule) -> None:
        for at, timing in zip(chosen, bench.time_actions([entrants[at].run for at in chosen], stop_rule), strict=True):
            trials[at] = replace(trials[at], **asdict(timing))

    time([at for at, trial in enumerate(trials) if trial.status == "ok"], _PROBE)
    best: dict[str, int] = {}
    for at, entrant in enumerate(entrants):
        best[entrant.name] = min(best.get(entrant.name, at), at, key=lambda at: trials[at].cost)
    near = [at for at in best.values() if trials[at].cost < _FAR_BEHIND * trials[0].cost]
    time(near, StopRule(rounds, rounds, 0, 0))
    return [trials[at] for at in best.values()]


def _reason(error: Exception) -> str:
    return stored_reason(f"{type(error).__name__}: {error}")
