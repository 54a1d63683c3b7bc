"""The memory that it takes to list and search a large space, and the time to refuse a larger one. No GPU is needed.

Candidates are not built: a made-up time stands in. Exits with 1 if a target is missed.
"""

import resource
import sys
import time
from concurrent.futures import Future
from dataclasses import replace

from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import Arch
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.search.effort import Budget
from coopbench.tuning.search.loop import search
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER, find_sampler
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.workloads.kernels import WORKLOADS


def submit(knobs: Knobs) -> Future[Trial]:
    future: Future[Trial] = Future()
    future.set_result(
        Trial(knobs=knobs, time_ms=1 + abs(knobs["threads_per_block"] * knobs["items_per_thread"] - 1000))
    )
    return future


def main() -> None:
    peaks = []
    for copies in (1, 8, 9):
        start = time.perf_counter()
        try:
            space = SpaceBuilder(
                replace(WORKLOADS["scan"], knobs={"copy": range(copies)}), INT32, None, Arch(90)
            ).space()
        except ValueError as error:
            print(f"Refused in {time.perf_counter() - start:.1f} s: {error}")
            break
        trials = list(search(find_sampler(DEFAULT_SAMPLER)(space), submit, Budget(200, 200), parallelism=19))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
        print(f"{len(space):,} points, {len(trials)} trials: {time.perf_counter() - start:.1f} s, {peaks[-1]:.2f} GB")
    sys.exit(0 if peaks[0] < 2 and len(peaks) == 2 else "A target was missed.")


if __name__ == "__main__":
    main()
