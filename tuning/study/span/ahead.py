"""Compiles what some calls run now into the cache, in parallel, so that this process need only load it."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from coopbench.primitives.machine.targets import Target
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.workers.builders import Builders, Recipe, default_jobs
from coopbench.tuning.workload.span import Sample


@contextlib.contextmanager
def building_ahead(target: Target, jobs: int | None) -> Iterator[Callable[[Sequence[Sample]], None]]:
    """Gives the function that does so. A build that fails is left for the call itself to report."""
    builders = Builders(jobs or default_jobs(), target.arch)
    threads = ThreadPoolExecutor(builders.jobs)
    context = StudyContext(target, builders, None, threads, "", None)

    def build(samples: Sequence[Sample]) -> None:
        builds = []
        for sample in samples:
            space, case = context.space_and_case(sample.workload, sample.dtype, sample.size)
            recipe = Recipe.of(space.workload, sample.dtype, sample.size, [case.layout], target)
            knobs = context.policy(space, sample.size).knobs
            builds.append(threads.submit(builders.build, recipe, knobs, threading.Event()))
        for each in builds:
            each.result()

    try:
        yield build
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        builders.close()
