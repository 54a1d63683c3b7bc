"""Sends builds to any Dask worker, and a study's checks and timings to the one that has its card."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, TypeVar

from distributed import Client, KilledWorker
from distributed.comm import get_address_host_port

from coopbench.primitives.targets import Arch, Target
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning import fleet
from coopbench.tuning.candidate import Candidate
from coopbench.tuning.measure.gpu_worker import CardLostError
from coopbench.tuning.tuner import Tuner
from coopbench.tuning.workers.builders import Recipe
from coopbench.tuning.workers.fork_server import ClosedError

from . import agent

T = TypeVar("T")

_CONNECT_S, _POLL_S = 10, 0.25
#: A search learns little from more trials under way than this.
_MOST_JOBS = 64


class Cluster(fleet.Fleet):
    """The workers' cards, or those of `arch`. With none of those, it estimates for `arch`."""

    def __init__(self, address: str, arch: Arch | None, jobs: int | None, *, require_gpu: bool = False) -> None:
        try:
            # A client that is given a malformed address hangs when it is deleted.
            get_address_host_port(address)
            self._client = Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError, NotImplementedError) as error:
            raise RuntimeError(
                f"cannot reach a Dask scheduler at {address}: {error}. Give the address that `dask scheduler` prints."
            ) from None
        self._of_worker: dict[str, list[Target]] = {}
        try:
            threads = sum(self._await_workers().values())
            cards = [card for card in self._cards() if arch is None or card.arch.number == arch.number]
            if not cards and (require_gpu or not arch):
                kind = f"an {arch.name}" if arch else "a"
                raise RuntimeError(
                    f"no worker of {address} has {kind} GPU. Start one that has, or estimate for an --arch."
                )
        except BaseException:
            self._client.close()
            raise
        super().__init__(cards or [Target(arch)] if arch else cards, jobs or min(threads, fleet.MAX_JOBS))

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        with contextlib.suppress(Exception):
            self._client.run(agent.aside, agent.end, self.run, on_error="ignore")
        self._client.close()

    def _open(self, card: Target) -> Tuner:
        builders = _Builders(self, min(self._share, _MOST_JOBS))
        return Tuner(card, run=self.run, builders=builders, gpu=_Gpu(self, card) if card.gpu else None)

    def _reachable(self) -> Sequence[Target]:
        return self._cards() if self.cards[0].gpu else self.cards

    def _cards(self) -> list[Target]:
        """Several workers on one machine see the same cards, and the first that is alive speaks for them."""
        alive = self._workers()
        for worker in sorted(alive.keys() - self._of_worker):
            with contextlib.suppress(CardLostError):
                cards = self._on(worker, agent.cards, agent.installation())
                self._of_worker[worker] = [replace(card, worker=worker) for card in cards]
        found: dict[str | None, Target] = {}
        for card in (card for worker, cards in self._of_worker.items() if worker in alive for card in cards):
            found.setdefault(card.uuid, card)
        return list(found.values())

    def _workers(self) -> dict[str, int]:
        """Their threads, by address."""
        try:
            workers: dict[str, int] = self._client.nthreads()
        except Exception as error:
            raise RuntimeError(f"the scheduler is gone ({error}). The finished trials are kept.") from None
        return workers

    def _await_workers(self) -> dict[str, int]:
        deadline = time.monotonic() + fleet.REJOIN_S
        while not (workers := self._workers()):
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"the scheduler has had no worker for {fleet.REJOIN_S} s. Start one with `dask worker`."
                )
            time.sleep(_POLL_S)
        return workers

    def _on(self, worker: str | None, function: Callable[..., T], *args: Any) -> T:
        try:
            # Dask would try for half a minute to reach a worker that has left.
            if worker not in self._workers():
                raise KeyError(worker)
            reply: T = self._client.run(agent.aside, function, *args, workers=[worker])[worker]
        except ModuleNotFoundError as error:
            raise RuntimeError(f"the worker {worker} lacks {error.name}. Install the same everywhere.") from None
        except (OSError, CancelledError, KeyError, ClosedError):
            raise CardLostError(f"the worker {worker} is gone") from None
        return reply


class _Builders:
    def __init__(self, cluster: Cluster, jobs: int) -> None:
        self._cluster, self.jobs = cluster, jobs

    def build(self, recipe: Recipe, knobs: Knobs, abandoned: threading.Event) -> tuple[Trial, Candidate | None]:
        """If its worker dies, Dask gives the build to another."""
        cluster, ended = self._cluster, threading.Event()
        task = functools.partial(agent.build, cluster.run, agent.installation(), recipe, knobs)
        future = cluster._client.submit(task, pure=False)
        # Not result(timeout), which can fail if the result comes just as the time is up.
        future.add_done_callback(lambda _: ended.set())
        while not ended.wait(_POLL_S):
            if abandoned.is_set():
                future.cancel()
                return Trial(knobs=knobs, status="build_failed", reason="the search has ended"), None
            cluster._await_workers()
        try:
            built: tuple[Trial, Candidate | None] = future.result()
        except KilledWorker:
            return Trial(knobs=knobs, status="build_failed", reason="every worker that tried to build it died"), None
        except CancelledError:
            raise RuntimeError("the scheduler is gone. The finished trials are kept.") from None
        return built

    def interrupt(self) -> None:
        """Each build sees for itself that it is abandoned."""

    def close(self) -> None:
        """The cluster ends what its run holds."""


class _Gpu:
    def __init__(self, cluster: Cluster, card: Target) -> None:
        self._on = functools.partial(cluster._on, card.worker)
        self._which, self._is_open = (cluster.run, card.ordinal), False

    def call(self, function: Callable[..., T], *args: Any, timeout: float, in_turn: bool = False) -> T:
        if not self._is_open:
            self._on(agent.open_card, *self._which)
            self._is_open = True
        options = {"timeout": timeout, "in_turn": in_turn}
        result: T = self._on(agent.on_card, *self._which, "call", (function, *args), options)
        return result

    def stop(self) -> object:
        return self._on(agent.on_card, *self._which, "stop", (), {})

    def close(self) -> None:
        """The cluster ends what its run holds."""
