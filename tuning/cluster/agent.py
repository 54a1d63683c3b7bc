"""The functions that a `Cluster` calls inside Dask workers.

A Dask worker never builds or runs a candidate itself. It starts builders and GPU processes for each run, which is one
`coopbench tune` command, and passes requests on to them. So a candidate that crashes cannot bring the worker down.
"""

import asyncio
import contextlib
import functools
import platform
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata, resources
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

from distributed import get_worker

from coopbench.primitives import frontends
from coopbench.primitives.build import cache, toolchain
from coopbench.primitives.machine.targets import Arch, NoGpuError, Target, all_gpus
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.measure.gpu_worker import CardLostError, GpuWorker, LocalGpuWorker
from coopbench.tuning.workers.builders import Builders, Pool, Recipe
from coopbench.tuning.workload.candidate import Candidate

T = TypeVar("T")
Resource = TypeVar("Resource", Pool, GpuWorker)

# A command that is killed never calls `end_run`, so processes that are idle for this long are closed.
_IDLE_TIMEOUT_S = 900
_HASHED_FOLDERS = "ops", "primitives", "tuning"


@functools.cache
def installed_versions() -> Mapping[str, str]:
    """The versions that must be the same on every machine, since a kernel built on one is timed on another."""
    root = Path(str(resources.files("coopbench")))
    return {
        "Python": platform.python_version().rpartition(".")[0],
        "coopbench": cache.digest_of_sources(*(root / folder for folder in _HASHED_FOLDERS))[:8],
        **_compiler_version(),
        **toolchain.found_versions(),
    }


def _compiler_version() -> dict[str, str]:
    name = frontends.NUMBA_CUDA if frontends.is_installed(frontends.NUMBA_CUDA) else frontends.MLIR
    return {name: metadata.version(name)}


@dataclass(frozen=True)
class Machine:
    """How the agent learns what its machine has, and how it starts processes there."""

    versions: Callable[[], Mapping[str, str]] = installed_versions
    find_gpus: Callable[[], list[Target]] = all_gpus
    open_gpu: Callable[[int], GpuWorker] = LocalGpuWorker
    open_builders: Callable[[int, Arch], Pool] = Builders


@dataclass
class _Entry(Generic[Resource]):
    resource: Resource
    users: int = 0
    last_used: float = field(default_factory=time.monotonic)


class _Registry(Generic[Resource]):
    """The open builder pools or GPU processes, by their run and by their architecture or ordinal."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, Arch | int], _Entry[Resource]] = {}
        self._lock = threading.Lock()
        self._sweeper: threading.Thread | None = None

    @contextlib.contextmanager
    def use(self, run: str, key: Arch | int, open_resource: Callable[[], Resource]) -> Iterator[Resource]:
        """Give the run's resource, opening it if need be. It does not count as idle inside the block."""
        with self._lock:
            if self._sweeper is None:
                self._sweeper = threading.Thread(target=self._close_idle_forever, daemon=True)
                self._sweeper.start()
            if (run, key) not in self._entries:
                self._entries[run, key] = _Entry(open_resource())
            entry = self._entries[run, key]
            entry.users += 1
        try:
            yield entry.resource
        finally:
            with self._lock:
                entry.users -= 1
                entry.last_used = time.monotonic()

    def close_run(self, run: str) -> None:
        with self._lock:
            for owner, key in list(self._entries):
                if owner == run:
                    self._entries.pop((owner, key)).resource.close()

    def _close_idle_forever(self) -> NoReturn:
        while True:
            time.sleep(_IDLE_TIMEOUT_S / 10)
            with self._lock:
                for key, entry in list(self._entries.items()):
                    if not entry.users and time.monotonic() - entry.last_used > _IDLE_TIMEOUT_S:
                        self._entries.pop(key).resource.close()


_machine = Machine()
_builder_pools = _Registry[Pool]()
_gpu_workers = _Registry[GpuWorker]()
# Threads for `aside`. Dask's own threads are all building, and a timing should not wait for one of them.
_threads = ThreadPoolExecutor(64)


def use_machine(machine: Machine) -> None:
    """Serve later runs from `machine`, in place of this process's real GPUs and builders."""
    global _machine
    _machine = machine


# A client's first request is `aside(cards, versions)`. The two keep their names and parameters from release to
# release, so that a worker of another release can still answer that the versions differ.
async def aside(function: Callable[..., T], *args: object) -> T:
    """Call the function in a thread. `Client.run` alone would call it in the worker's event loop, and block that."""
    return await asyncio.wrap_future(_threads.submit(function, *args))


def cards(client_versions: Mapping[str, str]) -> list[Target]:
    """This machine's GPUs, which may be none."""
    _check_versions(client_versions)
    try:
        return _machine.find_gpus()
    except NoGpuError:
        return []


def build(run: str, client_versions: Mapping[str, str], recipe: Recipe, knobs: Knobs) -> tuple[Trial, Candidate | None]:
    """The Dask task that builds one candidate. A run gets a builder for each of the worker's threads."""

    def open_builders() -> Pool:
        return _machine.open_builders(get_worker().state.nthreads, recipe.arch)

    _check_versions(client_versions)
    with _builder_pools.use(run, recipe.arch, open_builders) as builders:
        never_abandoned = threading.Event()
        return builders.build(recipe, knobs, never_abandoned)


def open_gpu(run: str, ordinal: int) -> None:
    """Start the run's process for that GPU."""
    with _gpu_workers.use(run, ordinal, lambda: _machine.open_gpu(ordinal)):
        pass


def call_gpu(
    run: str, ordinal: int, function: Callable[..., T], args: Sequence[object], timeout: float, in_turn: bool
) -> T:
    """`GpuWorker.call`, on the process that `open_gpu` started."""
    with _gpu_workers.use(run, ordinal, _raise_card_lost) as gpu:
        return gpu.call(function, *args, timeout=timeout, in_turn=in_turn)


def stop_gpu(run: str, ordinal: int) -> object:
    """`GpuWorker.stop`, on the process that `open_gpu` started."""
    with _gpu_workers.use(run, ordinal, _raise_card_lost) as gpu:
        return gpu.stop()


def end_run(run: str) -> None:
    """Close all the processes that the run started here."""
    _builder_pools.close_run(run)
    _gpu_workers.close_run(run)


def _raise_card_lost() -> NoReturn:
    """A GPU process that has been closed is not opened again, since the study's inputs went with it."""
    raise CardLostError("a worker has been restarted, or was left idle")


def _check_versions(client_versions: Mapping[str, str]) -> None:
    for name, wanted in client_versions.items():
        found = _machine.versions().get(name)
        if found != wanted:
            raise RuntimeError(
                f"a worker on {platform.node()} has {name} {found}, and this command has {wanted}. "
                "Install the same everywhere."
            )
