"""Runs studies on a Dask cluster. The search and its records stay in this process.

Any worker may build a candidate. A study's checks and timings all go to the one worker that has the study's card.
If that worker is lost, the study moves to another card of the same model.
"""

import contextlib
import functools
import operator
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import TypeVar

from distributed import Client, KilledWorker
from distributed.comm import get_address_host_port

from coopbench.primitives.machine.targets import Target
from coopbench.results.records import Trial
from coopbench.tuning.measure.gpu_worker import CardLostError
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.fleet import MAX_BUILDERS, Fleet, Job
from coopbench.tuning.study.outcome import Progress
from coopbench.tuning.study.tuner import AnyOutcome, Tuner
from coopbench.tuning.workers.builders import Order, Pool, failed_build
from coopbench.tuning.workers.fork_server import ClosedError
from coopbench.tuning.workload.candidate import Built

from . import agent

T = TypeVar("T")

_CONNECT_TIMEOUT_S = 10
_REJOIN_TIMEOUT_S = 60
_POLL_S = 0.25
_MAX_CARD_LOSSES = 8
# A search learns little from having more trials under way than this.
_MAX_BUILDS_PER_STUDY = 64


class DaskFleet(Fleet):
    """A fleet of the cards that a scheduler's workers have.

    Args:
        address: The scheduler's address.
        asked: Use only cards of this architecture, or of this model. If there are none, estimate for it.
        jobs: How many builds may be under way at once. By default one for each of the workers' threads.
        require_gpu: Fail rather than estimate.
    """

    def __init__(self, address: str, asked: Target | None, jobs: int | None, *, require_gpu: bool = False) -> None:
        self._scheduler = _Scheduler(address)
        self._cards_of_worker: dict[str, list[Target]] = {}
        self._busy_uuids: set[str | None] = set()
        self._is_closed = False
        self._lock = threading.Lock()
        try:
            threads = sum(self._scheduler.wait_for_workers().values())
            cards = [card for card in self._find_cards() if asked is None or asked.is_met_by(card)]
            if not cards:
                if require_gpu or asked is None:
                    kind = f"an {asked.name}" if asked else "a"
                    raise RuntimeError(
                        f"no worker of {address} has {kind} GPU. Start one that has, or estimate for an --arch."
                    )
                cards = [asked]
        except BaseException:
            self._scheduler.client.close()
            raise
        super().__init__(cards, jobs or min(threads, MAX_BUILDERS), open_tuner=self._remote_tuner)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._is_closed = True
        client = self._scheduler.client
        # A worker that misses this request closes the run's processes once they have been idle for long.
        with contextlib.suppress(Exception):
            client.run(agent.aside, agent.end_run, self.run, on_error="ignore")
        client.close()

    def run_study(self, job: Job, card: Target, settings: Settings, progress: Progress) -> AnyOutcome:
        """On that card if it can be had, and otherwise on another of its model."""
        if not card.gpu:
            return super().run_study(job, card, settings, progress)

        def on_trial(trial: Trial, share: float) -> None:
            nonlocal settings
            # The study now has records of its own, which a second attempt must resume even under --fresh.
            settings = replace(settings, fresh=False)
            progress(trial, share)

        for _ in range(_MAX_CARD_LOSSES):
            taken = self._take_card(card)
            try:
                tuner = self._remote_tuner(taken, jobs=self._tuners[card].builders.jobs, run=self.run)
                return tuner.tune(*job, settings, on_trial)
            except CardLostError as error:
                warnings.warn(f"{error}. The study goes on from its finished trials.", stacklevel=2)
            finally:
                self._busy_uuids.discard(taken.uuid)
        raise RuntimeError(f"{job[0].name} lost its card {_MAX_CARD_LOSSES} times. Look at the workers' logs.")

    def _remote_tuner(self, card: Target, *, jobs: int, run: str) -> Tuner:
        remote = _RemoteProcesses(self._scheduler, run, card, min(jobs, _MAX_BUILDS_PER_STUDY))
        return Tuner(card, run=run, builders=remote, gpu=remote if card.gpu else None)

    def _take_card(self, preferred: Target) -> Target:
        """Wait for an idle card of the preferred one's model, and mark it as busy."""
        deadline = time.monotonic() + _REJOIN_TIMEOUT_S
        while True:
            with self._lock:
                if self._is_closed:
                    raise ClosedError
                reachable = [card for card in self._find_cards() if card.gpu == preferred.gpu]
                if idle := [card for card in reachable if card.uuid not in self._busy_uuids]:
                    card = preferred if preferred in idle else idle[0]
                    self._busy_uuids.add(card.uuid)
                    return card
            if reachable:
                deadline = time.monotonic() + _REJOIN_TIMEOUT_S
            elif time.monotonic() > deadline:
                raise RuntimeError(
                    f"no worker has had a {preferred.gpu} for {_REJOIN_TIMEOUT_S} s. The finished trials are kept: "
                    "start one, and run the same command without --fresh."
                )
            time.sleep(_POLL_S)

    def _find_cards(self) -> list[Target]:
        """The live workers' cards. A card that several workers on one machine see is listed once, with the first."""
        live_workers = self._scheduler.threads_by_worker().keys()
        for worker in sorted(live_workers - self._cards_of_worker):
            with contextlib.suppress(CardLostError):
                cards = self._scheduler.call(worker, agent.cards, agent.installed_versions())
                self._cards_of_worker[worker] = [replace(card, worker=worker) for card in cards]
        card_of_uuid: dict[str | None, Target] = {}
        for worker, cards in self._cards_of_worker.items():
            if worker in live_workers:
                for card in cards:
                    card_of_uuid.setdefault(card.uuid, card)
        return list(card_of_uuid.values())


class _Scheduler:
    """A connection to a Dask scheduler, which turns Dask's errors into ones that say what to do."""

    def __init__(self, address: str) -> None:
        try:
            # The address is parsed first, since a client that was given a malformed one hangs when it is deleted.
            get_address_host_port(address)
            self.client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError, NotImplementedError) as error:
            raise RuntimeError(
                f"cannot reach a Dask scheduler at {address}: {error}. Give the address that `dask scheduler` prints."
            ) from None

    def threads_by_worker(self) -> dict[str, int]:
        """The address of each live worker, with its number of threads."""
        try:
            threads: dict[str, int] = self.client.nthreads()
        except Exception as error:
            raise RuntimeError(f"the scheduler is gone ({error}). The finished trials are kept.") from None
        return threads

    def wait_for_workers(self) -> dict[str, int]:
        """`threads_by_worker`, as soon as there is a worker."""
        deadline = time.monotonic() + _REJOIN_TIMEOUT_S
        while not (threads := self.threads_by_worker()):
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"the scheduler has had no worker for {_REJOIN_TIMEOUT_S} s. Start one with `dask worker`."
                )
            time.sleep(_POLL_S)
        return threads

    def call(self, worker: str | None, function: Callable[..., T], *args: object) -> T:
        """Call one of the agent's functions in that worker."""
        worker_gone = CardLostError(f"the worker {worker} is gone")
        # Dask would try for half a minute to reach a worker that has left.
        if worker not in self.threads_by_worker():
            raise worker_gone
        try:
            reply: T = self.client.run(agent.aside, function, *args, workers=[worker])[worker]
        except ModuleNotFoundError as error:
            raise RuntimeError(f"the worker {worker} lacks {error.name}. Install the same everywhere.") from None
        except (OSError, CancelledError, KeyError, ClosedError):
            raise worker_gone from None
        return reply


class _RemoteProcesses(Pool):
    """A `Pool` whose builds are Dask tasks, and a `GpuWorker` whose process is on the Dask worker that has the card.

    If a worker dies, Dask gives its builds to another.
    """

    def __init__(self, scheduler: _Scheduler, run: str, card: Target, jobs: int) -> None:
        self.jobs = jobs
        self._scheduler = scheduler
        self._run = run
        self._card = card
        self._has_called = False

    def build_each(self, orders: Sequence[Order], abandoned: threading.Event) -> list[Built]:
        task = functools.partial(agent.build, self._run, agent.installed_versions(), orders)
        future = self._scheduler.client.submit(task, pure=False)
        # An event is polled, since `future.result(timeout)` can fail if the result comes just as the time is up.
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        while not done.wait(_POLL_S):
            if abandoned.is_set():
                future.cancel()
                return [failed_build(knobs, "the search has ended") for _, knobs in orders]
            self._scheduler.wait_for_workers()
        try:
            built: list[Built] = future.result()
        except KilledWorker:
            return [failed_build(knobs, "every worker that tried to build it died") for _, knobs in orders]
        except CancelledError:
            raise RuntimeError("the scheduler is gone. The finished trials are kept.") from None
        return built

    def call(self, function: Callable[..., T], *args: object, timeout: float, in_turn: bool = False) -> T:
        request = operator.methodcaller("call", function, *args, timeout=timeout, in_turn=in_turn)
        is_first = not self._has_called
        self._has_called = True
        card = self._card
        reply: T = self._scheduler.call(card.worker, agent.call_gpu, self._run, card.ordinal, request, is_first)
        return reply

    def interrupt(self) -> None:
        """Does nothing, since each build polls its `abandoned` event and cancels its own task."""

    def close(self) -> None:
        """Does nothing, since the `DaskFleet` closes all of its run's processes when it exits."""
