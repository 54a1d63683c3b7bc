"""Spreads an order over processes, one card after another."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any

from coopbench.primitives.build import cache, toolchain
from coopbench.primitives.machine.targets import Target
from coopbench.tuning.workers.fork_server import ForkServer, WorkerError, WorkerPool

from . import builder
from .orders import Order

_TIMEOUT_S = 1800
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0", "COOPBENCH_RECORD": ""}


@dataclass
class BuildReport:
    """What a build has done so far. Each dict stands for an ordered set of sentences.

    Attributes:
        kernels: The key of each cubin, and whether it had to be compiled.
    """

    kernels: dict[str, bool] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    failures: dict[str, None] = field(default_factory=dict)


#: Takes a card, the stage of its build, and how many of that stage's tasks are done, out of how many.
ShowProgress = Callable[[Target, str, int, int], None]


def build_order(order: Order, targets: Sequence[Target], jobs: int, show_progress: ShowProgress) -> BuildReport:
    """A target with no `gpu` stands for every card of its architecture."""
    for target in targets:
        toolchain.check(target.arch)
    if cache.is_read_only():
        raise RuntimeError(f"the cache {cache.built_dir().parent} is read-only. Name another in COOPBENCH_CACHE.")
    report = BuildReport()
    for target in targets:
        with contextlib.ExitStack() as stack:
            first = stack.enter_context(contextlib.closing(_CardBuilders(order, target, jobs)))
            models = [] if target.gpu else first.overview().models
            # The others start now, so that they are ready by their turn.
            others = [
                stack.enter_context(contextlib.closing(_CardBuilders(order, Target(target.arch, model), jobs)))
                for model in models
            ]
            for builders in (first, *others):
                builders.build_all(report, show_progress)
                builders.close()
    return report


class _CardBuilders:
    def __init__(self, order: Order, card: Target, jobs: int) -> None:
        self._card = card
        self._workers = WorkerPool(ForkServer(builder.set_up, order, card, environment=_ENVIRONMENT), jobs)
        self._threads = ThreadPoolExecutor(jobs)

    def overview(self) -> builder.Overview:
        overview: builder.Overview = self._call(builder.overview)
        if overview.error:
            raise ValueError(overview.error)
        return overview

    def build_all(self, report: BuildReport, show_progress: ShowProgress) -> None:
        descriptions, notes, _, _ = self.overview()
        report.notes |= dict.fromkeys(notes)

        def run(stage: str, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
            """Each task's subject, which is its first argument, and its result."""
            futures = {self._threads.submit(self._call, function, *task): task[0] for task in tasks}
            show_progress(self._card, stage, 0, len(tasks))
            for done, future in enumerate(as_completed(futures), 1):
                subject = futures[future]
                try:
                    yield subject, future.result()
                except WorkerError as error:
                    report.failures[f"{descriptions[subject]}, for {self._card.arch}: {error}"] = None
                show_progress(self._card, stage, done, len(tasks))

        tasks: dict[str, tuple[int, Any]] = {}
        for subject, pieces in run("planning", builder.pieces, [(each,) for each in range(len(descriptions))]):
            tasks |= {key: (subject, piece) for key, piece in pieces.items()}
        for subject, kept in run("building", builder.build, list(tasks.values())):
            cubins = [key for key in kept if cache.kind_of(key) == "cubin"]
            for key in cubins:
                report.kernels[key] = report.kernels.get(key, False) or kept[key]
            if len(cubins) > sum(cache.kind_of(key) == "kernel" for key in kept):
                note = "will still compile in each process, since it depends on more than its Python code shows"
                report.notes[f"{descriptions[subject]} {note}."] = None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._workers.close()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._workers.idle_worker() as worker:
            return worker.call(function, *arguments, timeout=_TIMEOUT_S)
