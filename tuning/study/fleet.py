"""Spreads studies over several GPUs.

Each model of GPU gets every study, since each model has its own table. Cards of one model share that model's
studies. A study runs on one card at a time, and moves to another if its card is lost.
"""

import contextlib
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Protocol, Self

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.results.records import Trial, new_run
from coopbench.tuning.measure.gpu_worker import CardLostError
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.workers.builders import default_jobs
from coopbench.tuning.workers.fork_server import ClosedError
from coopbench.tuning.workload.counts import check_count
from coopbench.tuning.workload.workload import Workload

from .outcome import Outcome, Progress
from .tuner import Tuner

#: What one study tunes: a workload, a dtype and a size.
Job = tuple[Workload, ItemType, int | None]
#: Gives a study's settings as it is about to start on some model of GPU, or None to leave it out.
Schedule = Callable[[Job, Target], Settings | None]
#: Makes the context that a study runs in, so that the caller can show its progress. The context gives a callback for
#: the trials, and a list to which the fleet appends the study's outcome before it leaves the context. If the context
#: swallows a study's error, the other studies go on.
Watch = Callable[[Job, Target], contextlib.AbstractContextManager[tuple[Progress, list[Outcome]]]]

REJOIN_TIMEOUT_S = 60
MAX_BUILDERS = 256
_POLL_S = 0.2
_MAX_CARD_LOSSES = 8


class TunerFactory(Protocol):
    def __call__(self, target: Target, /, *, jobs: int, run: str) -> Tuner: ...


class Fleet:
    """Runs studies on this machine. Inside a `with` block, call `start` and then `tune`.

    Args:
        cards: The GPUs to measure on, or one target without a GPU to estimate for.
        builders: How many builder processes the cards share. By default one for each core.
        open_tuner: Makes the tuner of a card.
        rejoin_timeout_s: How long a study waits while no card of its model can be reached.
    """

    def __init__(
        self,
        cards: Sequence[Target],
        builders: int | None = None,
        *,
        open_tuner: TunerFactory = Tuner,
        rejoin_timeout_s: float = REJOIN_TIMEOUT_S,
    ) -> None:
        check_count("jobs", builders, 1, MAX_BUILDERS)
        self.cards = cards
        self.run = new_run()
        self._builder_count = builders or default_jobs()
        self._open_tuner = open_tuner
        self._rejoin_timeout_s = rejoin_timeout_s
        self._jobs: Sequence[Job] = ()
        # Each of these cards gets a thread that runs studies. A model needs no more cards than it has studies.
        self._active_cards: list[Target] = []
        self._tuners: dict[Target, Tuner] = {}
        self._busy_uuids: set[str | None] = set()
        self._is_closed = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._is_closed = True
            while self._tuners:
                _, tuner = self._tuners.popitem()
                tuner.close()

    def start(self, jobs: Sequence[Job]) -> None:
        """Start the processes that these studies need, and refuse a dtype or size that cannot work."""
        for model in dict.fromkeys(card.gpu for card in self.cards):
            cards_of_model = [card for card in self.cards if card.gpu == model]
            self._active_cards += cards_of_model[: len(jobs)]
        for card in self._active_cards:
            self._tuners[card] = self._new_tuner(card)
        card_of_arch = {card.arch: card for card in self._active_cards}
        for card in card_of_arch.values():
            self._tuners[card].check(jobs)
        self._jobs = jobs

    def tune(self, settings: Settings | Schedule, watch: Watch) -> list[Outcome]:
        """Run the studies. The outcomes are sorted by model, and then as the jobs were."""
        queue_of_model = {card.gpu: deque(enumerate(self._jobs)) for card in self._active_cards}
        outcomes: dict[tuple[str, int], Outcome] = {}

        def run_queue(model: Target) -> None:
            try:
                for index, job in _drain(queue_of_model[model.gpu]):
                    own_settings = settings if isinstance(settings, Settings) else settings(job, model)
                    if own_settings is None:
                        continue
                    with watch(job, model) as (progress, finished):
                        outcome = self._run_study(model, job, own_settings, progress)
                        finished.append(outcome)
                        outcomes[str(model.gpu), index] = outcome
            except BaseException:
                # After an error, no other thread should start a further study.
                for queue in queue_of_model.values():
                    queue.clear()
                raise

        first_card, *other_cards = self._active_cards
        threads = ThreadPoolExecutor(len(self._active_cards))
        try:
            others = [threads.submit(run_queue, card) for card in other_cards]
            run_queue(first_card)
            for other in others:
                other.result()
        finally:
            # After Ctrl-C the threads end only when `__exit__` closes their processes, so waiting here would hang.
            threads.shutdown(wait=False)
        return [outcomes[key] for key in sorted(outcomes)]

    def _new_tuner(self, card: Target) -> Tuner:
        builders_per_card = max(self._builder_count // len(self._active_cards), 1)
        return self._open_tuner(card, jobs=builders_per_card, run=self.run)

    def _reachable_cards(self) -> Sequence[Target]:
        """The cards that can be used right now. In a cluster they come and go with their workers."""
        return self.cards

    def _run_study(self, model: Target, job: Job, settings: Settings, progress: Progress) -> Outcome:
        """Run one study on a card of that model. If the card is lost, resume the study on another."""

        def on_trial(trial: Trial, share: float) -> None:
            nonlocal settings
            # The study now has records of its own, which a second attempt must resume even under --fresh.
            settings = replace(settings, fresh=False)
            progress(trial, share)

        workload, dtype, size = job
        for _ in range(_MAX_CARD_LOSSES):
            try:
                with self._lease_tuner(model) as tuner:
                    return tuner.tune(workload, dtype, size, settings, on_trial)
            except CardLostError as error:
                warnings.warn(f"{error}. The study goes on from its finished trials.", stacklevel=2)
        raise RuntimeError(f"{workload.name} lost its card {_MAX_CARD_LOSSES} times. Look at the workers' logs.")

    @contextlib.contextmanager
    def _lease_tuner(self, model: Target) -> Iterator[Tuner]:
        card = self._acquire_card(model)
        try:
            yield self._tuners[card]
        except CardLostError:
            with self._lock:
                if tuner := self._tuners.pop(card, None):
                    tuner.close()
            raise
        finally:
            self._busy_uuids.discard(card.uuid)

    def _acquire_card(self, model: Target) -> Target:
        """Wait for an idle card of that model, mark it as busy, and see that it has a tuner."""
        deadline = time.monotonic() + self._rejoin_timeout_s
        while True:
            with self._lock:
                if self._is_closed:
                    raise ClosedError
                reachable = [card for card in self._reachable_cards() if card.gpu == model.gpu]
                if idle := [card for card in reachable if card.uuid not in self._busy_uuids]:
                    # A card that has a tuner already is preferred, since its processes are warm.
                    card = next((card for card in idle if card in self._tuners), idle[0])
                    if card not in self._tuners:
                        self._tuners[card] = self._new_tuner(card)
                    self._busy_uuids.add(card.uuid)
                    return card
            if reachable:
                deadline = time.monotonic() + self._rejoin_timeout_s
            elif time.monotonic() > deadline:
                raise RuntimeError(
                    f"no worker has had a {model.gpu} for {self._rejoin_timeout_s} s. The finished trials are kept: "
                    "start one, and run the same command without --fresh."
                )
            time.sleep(_POLL_S)


def _drain(queue: deque[tuple[int, Job]]) -> Iterator[tuple[int, Job]]:
    """Take jobs from a queue that other threads take from too, until it is empty."""
    while True:
        try:
            numbered_job = queue.popleft()
        except IndexError:
            return
        yield numbered_job
