"""Spreads studies over cards. Each model of GPU gets every study, and a study has one card at a time."""

import contextlib
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import Target
from coopbench.results.records import Trial, new_run

from .effort import Settings, check_count
from .measure.gpu_worker import CardLostError
from .outcome import Outcome
from .tuner import Progress, Tuner
from .workers.builders import default_jobs
from .workers.fork_server import ClosedError
from .workload import Workload

#: One study: its workload, dtype and size.
Job = tuple[Workload, ItemType, int | None]
#: Is entered for each study. It gives what to tell of the trials, and a list to put the outcome in.
Watch = Callable[[Job, Target], contextlib.AbstractContextManager[tuple[Progress, list[Outcome]]]]

#: How long studies wait for a worker to come back.
REJOIN_S = 60
MAX_JOBS = 256
_POLL_S = 0.2
_MOST_LOSSES = 8


class Fleet:
    """Cards of this machine, or an architecture to estimate for. They share that many `builders`."""

    def __init__(self, cards: Sequence[Target], builders: int | None = None) -> None:
        check_count("jobs", builders, 1, MAX_JOBS)
        self.cards, self._builders, self.run = cards, builders or default_jobs(), new_run()
        self._tuners: dict[Target, Tuner] = {}
        self._taken: set[str | None] = set()
        self._lock = threading.Lock()
        self._is_closed = False
        self._lanes: list[Target] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._is_closed = True
            while self._tuners:
                self._tuners.popitem()[1].close()

    def start(self, jobs: Sequence[Job]) -> None:
        """Start the workers that these will need, and refuse a dtype or size that cannot work."""
        for model in dict.fromkeys(card.gpu for card in self.cards):
            self._lanes += [card for card in self.cards if card.gpu == model][: len(jobs)]
        self._share = max(self._builders // len(self._lanes), 1)
        for card in self._lanes:
            self._tuners[card] = self._open(card)
        for card in {card.arch: card for card in self._lanes}.values():
            self._tuners[card].check(jobs)
        self._jobs = jobs

    def tune(self, settings: Settings, watch: Watch) -> list[Outcome]:
        """The outcomes by model, and then in the order of the jobs."""
        lanes, waiting = self._lanes, {card.gpu: deque(enumerate(self._jobs)) for card in self._lanes}
        outcomes: dict[tuple[str, int], Outcome] = {}

        def work_through(model: Target) -> None:
            try:
                while next_job := _taken_from(waiting[model.gpu]):
                    with watch(next_job[1], model) as (progress, results):
                        results.append(self._tune(model, next_job[1], settings, progress))
                    outcomes[str(model.gpu), next_job[0]] = results[0]
            except BaseException:
                for queue in waiting.values():
                    queue.clear()
                raise

        threads = ThreadPoolExecutor(len(lanes))
        try:
            others = [threads.submit(work_through, card) for card in lanes[1:]]
            work_through(lanes[0])
            for lane in others:
                lane.result()
        finally:
            # After Ctrl-C the lanes end when their workers are closed, so they are not waited for.
            threads.shutdown(wait=False)
        return [outcomes[key] for key in sorted(outcomes)]

    def _open(self, card: Target) -> Tuner:
        return Tuner(card, jobs=self._share, run=self.run)

    def _reachable(self) -> Sequence[Target]:
        return self.cards

    def _tune(self, model: Target, job: Job, settings: Settings, progress: Progress) -> Outcome:
        def noting(trial: Trial, share: float) -> None:
            nonlocal settings
            # From now on there are records to go on from.
            settings = replace(settings, fresh=False)
            progress(trial, share)

        for _ in range(_MOST_LOSSES):
            try:
                with self._lease(model) as tuner:
                    return tuner.tune(*job, settings, noting)
            except CardLostError as error:
                warnings.warn(f"{error}. The study goes on from its finished trials.", stacklevel=2)
        raise RuntimeError(f"{job[0].name} lost its card {_MOST_LOSSES} times. Look at the workers' logs.")

    @contextlib.contextmanager
    def _lease(self, model: Target) -> Iterator[Tuner]:
        card = self._take(model)
        try:
            yield self._tuners[card]
        except CardLostError:
            with self._lock:
                if tuner := self._tuners.pop(card, None):
                    tuner.close()
            raise
        finally:
            self._taken.discard(card.uuid)

    def _take(self, model: Target) -> Target:
        """A free card of that model, as soon as there is one."""
        deadline = time.monotonic() + REJOIN_S
        while True:
            with self._lock:
                if self._is_closed:
                    raise ClosedError
                cards = [card for card in self._reachable() if card.gpu == model.gpu]
                if free := [card for card in cards if card.uuid not in self._taken]:
                    card = max(free, key=self._tuners.__contains__)
                    self._tuners[card] = self._tuners.get(card) or self._open(card)
                    self._taken.add(card.uuid)
                    return card
            if cards:
                deadline = time.monotonic() + REJOIN_S
            elif time.monotonic() > deadline:
                raise RuntimeError(
                    f"no worker has had a {model.gpu} for {REJOIN_S} s. The finished trials are kept: "
                    "start one, and run the same command without --fresh."
                )
            time.sleep(_POLL_S)


def _taken_from(queue: deque[tuple[int, Job]]) -> tuple[int, Job] | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
