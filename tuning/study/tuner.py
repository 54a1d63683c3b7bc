"""Owns the processes that build and run candidates for one target, and lends them to one study at a time."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from coopbench.primitives.build import toolchain
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.results.records import new_run
from coopbench.tuning.measure.gpu_worker import GpuWorker, LocalGpuWorker
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.prior import PastStudies
from coopbench.tuning.workers.builders import Builders, Pool, default_jobs
from coopbench.tuning.workers.fork_server import is_worker_process
from coopbench.tuning.workload.workload import Workload

from .outcome import Outcome, Progress
from .span.outcome import SpanOutcome

AnyOutcome = Outcome | SpanOutcome


class Tuner(AbstractContextManager["Tuner"]):
    """Measures candidates if `target` has a GPU, and estimates otherwise. Close it, or use it in a `with` block.

    Args:
        jobs: How many builder processes to start. By default one for each core.
        records: The measurements behind estimates and warm starts. By default the shipped ones and the user's.
        run: The name under which its studies are recorded. By default a new one.
        builders: Builds the candidates. By default `jobs` processes on this machine.
        gpu: Checks and times the candidates. By default a process on this machine, if the target has a GPU.
    """

    def __init__(
        self,
        target: Target,
        *,
        jobs: int | None = None,
        records: PastStudies | None = None,
        run: str | None = None,
        builders: Pool | None = None,
        gpu: GpuWorker | None = None,
    ) -> None:
        if is_worker_process():
            raise RuntimeError('a module starts tuning when it is imported. Move that under if __name__ == "__main__".')
        # The first study's clock starts now, so that its time includes the start of the processes.
        self._first_study_start: float | None = time.monotonic()
        toolchain.check(target.arch)
        self.target = target
        self.records = records
        self.run = run or new_run()
        self.builders = builders or Builders(jobs or default_jobs(), target.arch)
        self.gpu = gpu or (LocalGpuWorker(target.ordinal) if target.gpu else None)

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.builders.close()
        if self.gpu:
            self.gpu.close()

    def tune(
        self,
        workload: Workload,
        dtype: ItemType,
        size: int | None = None,
        settings: Settings | None = None,
        progress: Progress = lambda trial, share: None,
    ) -> AnyOutcome:
        """Run one study, and store its winners or its rule in a table."""
        started = self._first_study_start or time.monotonic()
        self._first_study_start = None
        # This import loads Numba and Optuna, which takes seconds. Here it overlaps with the builders' warm-up.
        from .span.driver import RuleStudy
        from .winner import WinnerStudy

        # Each trial under way has a thread, and a few more prepare the study's inputs.
        threads = ThreadPoolExecutor(2 * self.builders.jobs + 4)
        try:
            context = StudyContext(self.target, self.builders, self.gpu, threads, self.run, self.records)
            if workload.call and workload.call.span:
                return RuleStudy(context, workload.call.span, settings or Settings(), started).run(progress)
            return WinnerStudy(context, workload, dtype, size, settings or Settings(), started).run(progress)
        finally:
            # After Ctrl-C the threads end only when `close` kills their processes, so waiting here would hang.
            threads.shutdown(wait=False, cancel_futures=True)
