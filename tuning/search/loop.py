"""A study's ask-and-tell loop, with several trials under way at once and a budget of trials and time."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from coopbench.results.policy import Knobs
from coopbench.results.records import Trial

from .effort import Budget


class Searcher(Protocol):
    """The sampler of one shape's space, or what asks the samplers of a span's shapes in turns."""

    @property
    def size(self) -> int:
        """How many configurations it has to offer, at most."""

    def resume(self, trials: Sequence[Trial]) -> None:
        """Enter the trials of an earlier run."""

    def ask(self) -> Knobs | None:
        """The next configuration to try. None if it has none, for now."""

    def tell(self, knobs: Knobs, result: Trial) -> None: ...


def search(
    searcher: Searcher,
    submit: Callable[[Knobs], Future[Trial]],
    budget: Budget,
    *,
    parallelism: int = 1,
    resumed: Sequence[Trial] = (),
    required: int = 0,
    elapsed_s: Callable[[], float] = lambda: 0,
) -> Iterator[Trial]:
    """Yield each new trial as it ends. When time runs out, the caller must cancel those that are still under way.

    Args:
        submit: Starts the evaluation of a configuration.
        parallelism: How many trials may be under way at once.
        resumed: The trials of an earlier run. They count towards the budget.
        required: This many of the first new trials are run and waited for, whatever the budget.
        elapsed_s: Gives the study's time so far.
    """
    searcher.resume(resumed)
    asked = finished = len(resumed)
    first_optional = asked + required
    max_trials = min(max(budget.max_trials, first_optional), searcher.size)
    min_trials = min(max(budget.min_trials, first_optional), max_trials)
    # Each trial that is under way has its number and its knobs.
    running: dict[Future[Trial], tuple[int, Knobs]] = {}
    while finished < max_trials:
        required_are_done = asked >= first_optional and all(number >= first_optional for number, _ in running.values())
        may_stop = required_are_done and finished >= budget.min_trials
        is_late = elapsed_s() >= budget.seconds
        if may_stop and is_late:
            return
        # Once the time is up, trials beyond the minimum would only delay those that are needed.
        ask_limit = min_trials if is_late else max_trials
        while asked < ask_limit and len(running) < parallelism and (knobs := searcher.ask()) is not None:
            running[submit(knobs)] = asked, knobs
            asked += 1
        if not running:
            return
        timeout = max(budget.seconds - elapsed_s(), 0) if may_stop and budget.seconds < math.inf else None
        if future := _next_finished(list(running), timeout):
            result = future.result()
            searcher.tell(running.pop(future)[1], result)
            finished += 1
            yield result


def _next_finished(futures: Sequence[Future[Trial]], timeout: float | None) -> Future[Trial] | None:
    """Wait for a future to finish. Of several, the first listed is taken, so that a replay is the same every time.

    A future that raised will end the search, so it comes after all those that have a result to record.
    """
    done = wait(futures, timeout, FIRST_COMPLETED).done
    finished = [future for future in futures if future in done]
    with_results = [future for future in finished if future.exception() is None]
    return next(iter(with_results or finished), None)
