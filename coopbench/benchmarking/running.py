"""Runs benchmarks one after another, while the next ones' data is being made."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.results.records import new_run
from coopbench.tuning.measure.gpu_runner import timed_items
from coopbench.tuning.workload.workload import Workload

from .benchmark import Benchmark, make_benchmark
from .race import RaceResult, race


def run_benchmarks(
    asked: Iterable[tuple[Workload, ItemType, int | None]],
    target: Target,
    peers: Sequence[str],
    rounds: int,
    items: int | None = None,
    ahead: int = 2,
) -> Iterator[RaceResult]:
    """Each result is saved before it is given.

    The data of `ahead` benchmarks is made at once. Each holds a few copies of it in the host's memory.
    """
    run = new_run()
    waiting = deque(asked)
    making: deque[Future[Benchmark]] = deque()
    with ThreadPoolExecutor(ahead) as threads:
        while waiting or making:
            while waiting and len(making) <= ahead:
                workload, dtype, size = waiting.popleft()
                making.append(
                    threads.submit(make_benchmark, workload, dtype, size, items or timed_items(dtype, target), target)
                )
            result = race(making.popleft().result(), peers, rounds, run)
            result.save()
            yield result
