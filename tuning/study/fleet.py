"""Spreads studies over several GPUs.

Each model of GPU gets every study, since each model has its own table. Cards of one model share that model's
studies.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.wrappers.policies import default_policy
from coopbench.results.records import new_run
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workers.builders import default_jobs
from coopbench.tuning.workload.counts import check_count
from coopbench.tuning.workload.workload import Workload

from .outcome import Progress
from .tuner import AnyOutcome, Tuner

#: What one study tunes: a workload, a dtype and a size.
Job = tuple[Workload, ItemType, int | None]

MAX_BUILDERS = 256


class Fleet(AbstractContextManager["Fleet"]):
    """Runs studies on this machine. Inside a `with` block, call `start` and then `spread`.

    Args:
        cards: The GPUs to measure on, or one target without a GPU to estimate for.
        builders: How many builder processes the cards share. By default one for each core.
        open_tuner: Makes the tuner of a card, as `Tuner` does.
    """

    def __init__(
        self, cards: Sequence[Target], builders: int | None = None, *, open_tuner: Callable[..., Tuner] = Tuner
    ) -> None:
        check_count("jobs", builders, 1, MAX_BUILDERS)
        self.cards = cards
        self.run = new_run()
        self._builder_count = builders or default_jobs()
        self._open_tuner = open_tuner
        self._jobs: Sequence[Job] = ()
        self._tuners: dict[Target, Tuner] = {}

    def __exit__(self, *error: object) -> None:
        for tuner in self._tuners.values():
            tuner.close()

    def start(self, jobs: Sequence[Job]) -> None:
        """Start the processes that these studies need, and refuse a dtype or size that cannot work."""
        used_cards = []
        for model in dict.fromkeys(card.gpu for card in self.cards):
            # A model needs no more cards than it has studies.
            used_cards += [card for card in self.cards if card.gpu == model][: len(jobs)]
        for card in used_cards:
            builders_per_card = max(self._builder_count // len(used_cards), 1)
            self._tuners[card] = self._open_tuner(card, jobs=builders_per_card, run=self.run)
        for arch in dict.fromkeys(card.arch for card in used_cards):
            for job in jobs:
                _check_job(*job, arch)
        self._jobs = jobs

    def spread(self, run_job: Callable[[Job, Target], AnyOutcome | None]) -> list[AnyOutcome]:
        """Call the function for each job and model, with a thread for each card. It should use `run_study`.

        The outcomes are sorted by model, and then as the jobs were.
        """
        # The cards of one model take their jobs from the same iterator.
        jobs_of_model = {card.gpu: enumerate(self._jobs) for card in self._tuners}
        outcomes: dict[tuple[str, int], AnyOutcome] = {}
        failed = threading.Event()

        def run_jobs(card: Target) -> None:
            try:
                for index, job in jobs_of_model[card.gpu]:
                    if not failed.is_set() and (outcome := run_job(job, card)):
                        outcomes[str(card.gpu), index] = outcome
            except BaseException:
                failed.set()
                raise

        first_card, *other_cards = self._tuners
        threads = ThreadPoolExecutor(len(self._tuners))
        try:
            others = [threads.submit(run_jobs, card) for card in other_cards]
            run_jobs(first_card)
            for other in others:
                other.result()
        finally:
            # After Ctrl-C the threads end only when `__exit__` closes their processes, so waiting here would hang.
            threads.shutdown(wait=False)
        return [outcomes[key] for key in sorted(outcomes)]

    def run_study(self, job: Job, card: Target, settings: Settings, progress: Progress) -> AnyOutcome:
        return self._tuners[card].tune(*job, settings, progress)


def _check_job(workload: Workload, dtype: ItemType, size: int | None, arch: Arch) -> None:
    if workload.collective:
        default_policy(workload.collective(dtype), size, arch)
    elif not workload.call:
        # A real call has run as it is, so some configuration suits it.
        SpaceBuilder(workload, dtype, size, arch).nearest({})
