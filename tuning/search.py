"""Runs one Optuna study, with as many trials under way as the runner can take."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import optuna

from coopbench.results.policy import Knobs
from coopbench.results.records import Trial

from .sampler import SpaceSampler
from .space import Rows, Space


def search(
    space: Space,
    evaluate: Callable[[Knobs], Trial],
    *,
    plan: Sequence[Rows | None],
    first: Sequence[int] = (),
    parallelism: int = 1,
    seed: int = 0,
) -> Iterator[Trial]:
    """Yield each trial as it ends.

    Args:
        plan: For each trial, the rows that it should come from, or None for any. The search ends
            early if the space is smaller.
        first: Rows to try before all others.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = SpaceSampler(space, first=first, seed=seed)
    study = optuna.create_study(direction="minimize", sampler=sampler)
    waiting = list(reversed(plan[: len(space)]))
    running: dict[Future[Trial], optuna.Trial] = {}
    threads = ThreadPoolExecutor(parallelism)
    try:
        while waiting or running:
            while waiting and len(running) < parallelism:
                sampler.focus = waiting.pop()
                asked = study.ask(sampler.distributions)
                running[threads.submit(evaluate, asked.params)] = asked
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                trial, asked = future.result(), running.pop(future)
                if trial.status == "ok":
                    study.tell(asked, trial.cost)
                else:
                    study.tell(asked, state=optuna.trial.TrialState.FAIL)
                yield trial
    finally:
        # After Ctrl-C the threads end when their workers are closed, so they are not waited for.
        threads.shutdown(wait=False, cancel_futures=True)
