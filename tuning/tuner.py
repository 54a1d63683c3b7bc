"""Owns the worker processes, and tunes one workload, dtype and size at a time."""

import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from coopbench.primitives.build import toolchain
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.policies import default_policy
from coopbench.primitives.targets import Target
from coopbench.results.records import Trial, new_run

from .effort import Settings
from .measure.gpu_worker import GpuWorker, LocalGpuWorker
from .outcome import Outcome
from .search.prior import PastStudies
from .space.builder import SpaceBuilder
from .workers.builders import Builders, Pool, default_jobs
from .workers.fork_server import MARK
from .workload import Workload

#: Told of each trial as it ends, with the share of the study that is done.
Progress = Callable[[Trial, float], None]


class Tuner:
    """Measures if `target` has a card, and estimates otherwise.

    Args:
        records: The measurements behind estimates and warm starts. By default the shipped ones and the user's.
        run: The name that its studies get.
        builders: By default, `jobs` processes on this machine. Likewise `gpu`.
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
        if os.environ.get(MARK):
            raise RuntimeError('a module starts tuning when it is imported. Move that under if __name__ == "__main__".')
        self._idle_since: float | None = time.monotonic()
        toolchain.check(target.arch)
        self.target, self.records, self.run = target, records, run or new_run()
        self.builders = builders or Builders(jobs or default_jobs(), target.arch)
        self.gpu = gpu or (LocalGpuWorker(target.ordinal) if target.gpu else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.builders.close()
        if self.gpu:
            self.gpu.close()

    def check(self, studies: Iterable[tuple[Workload, ItemType, int | None]]) -> None:
        """Refuse a dtype or size that cannot work, before any study starts."""
        for workload, dtype, size in studies:
            if workload.collective:
                default_policy(workload.collective(dtype), size, self.target.arch)
            else:
                SpaceBuilder(workload, dtype, size, self.target.arch).nearest({})

    def tune(
        self,
        workload: Workload,
        dtype: ItemType,
        size: int | None = None,
        settings: Settings | None = None,
        progress: Progress = lambda trial, share: None,
    ) -> Outcome:
        # The first study's time includes the workers' start.
        started, self._idle_since = self._idle_since or time.monotonic(), None
        from .study import Tuning  # It loads Numba and Optuna, while the workers get ready.

        threads = ThreadPoolExecutor(2 * self.builders.jobs + 4)
        try:
            return Tuning(self, workload, dtype, size, settings or Settings(), threads).run(started, progress)
        finally:
            # After Ctrl-C the threads end when their workers are closed, so they are not waited for.
            threads.shutdown(wait=False, cancel_futures=True)
