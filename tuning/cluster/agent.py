"""The functions that a `DaskFleet` calls inside Dask workers.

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
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from distributed import get_worker

from coopbench.primitives import frontends
from coopbench.primitives.build import cache, toolchain
from coopbench.primitives.machine.targets import Arch, NoGpuError, Target, all_gpus
from coopbench.tuning.measure.gpu_worker import CardLostError, GpuWorker, LocalGpuWorker
from coopbench.tuning.workers.builders import Builders, Order
from coopbench.tuning.workload.candidate import Built

T = TypeVar("T")

# A command that is killed never calls `end_run`, so processes that are idle for this long are closed.
_IDLE_TIMEOUT_S = 900
_HASHED_FOLDERS = "ops", "primitives", "tuning"


@functools.cache
def installed_versions() -> Mapping[str, str]:
    """The versions that must be the same on every machine, since a kernel built on one is timed on another."""
    root = Path(str(resources.files("coopbench")))
    compiler = frontends.NUMBA_CUDA if frontends.is_installed(frontends.NUMBA_CUDA) else frontends.MLIR
    return {
        "Python": platform.python_version().rpartition(".")[0],
        "coopbench": cache.digest_of_sources(*(root / folder for folder in _HASHED_FOLDERS))[:8],
        compiler: metadata.version(compiler),
        **toolchain.found_versions(),
    }


@dataclass
class _Service:
    """A run's builders for one architecture, or its process for one GPU."""

    processes: Builders | LocalGpuWorker
    users: int = 0
    last_used: float = 0


# The services that are open, by their run and by their architecture or ordinal.
_services: dict[tuple[str, Arch | int], _Service] = {}
_lock = threading.Lock()
# Threads for `aside`. Dask's own threads are all building, and a timing should not wait for one of them.
_threads = ThreadPoolExecutor(64)


# A client's first request is `aside(cards, versions)`. The two keep their names and parameters from release to
# release, so that a worker of another release can still answer that the versions differ.
async def aside(function: Callable[..., T], *args: object) -> T:
    """Call the function in a thread. `Client.run` alone would call it in the worker's event loop, and block that."""
    return await asyncio.wrap_future(_threads.submit(function, *args))


def cards(client_versions: Mapping[str, str]) -> list[Target]:
    """This machine's GPUs, which may be none."""
    _check_versions(client_versions)
    try:
        return all_gpus()
    except NoGpuError:
        return []


def build(run: str, client_versions: Mapping[str, str], orders: Sequence[Order]) -> list[Built]:
    """The Dask task that builds one configuration. A run gets a builder for each of the worker's threads."""
    _check_versions(client_versions)
    arch = orders[0][0].target.arch
    with _using(run, arch, lambda: Builders(get_worker().state.nthreads, arch)) as builders:
        built: list[Built] = builders.build_each(orders, abandoned=threading.Event())
    return built


def call_gpu(run: str, ordinal: int, request: Callable[[GpuWorker], T], is_first: bool) -> T:
    """Give the run's process for that GPU to `request`. Only a study's first request may start that process."""

    def start() -> LocalGpuWorker:
        if not is_first:
            # The study's inputs went with the process that was closed.
            raise CardLostError("a worker has been restarted, or was left idle")
        return LocalGpuWorker(ordinal)

    with _using(run, ordinal, start) as gpu:
        return request(gpu)


def end_run(run: str) -> None:
    """Close all the processes that the run started here."""
    with _lock:
        for key in [key for key in _services if key[0] == run]:
            _services.pop(key).processes.close()


@contextlib.contextmanager
def _using(run: str, purpose: Arch | int, start: Callable[[], Builders | LocalGpuWorker]) -> Iterator[Any]:
    """Give a service's processes, after starting them if need be. They do not count as idle inside the block."""
    with _lock:
        if _sweeper.ident is None:
            _sweeper.start()
        if (run, purpose) not in _services:
            _services[run, purpose] = _Service(start())
        service = _services[run, purpose]
        service.users += 1
    try:
        yield service.processes
    finally:
        with _lock:
            service.users -= 1
            service.last_used = time.monotonic()


def _close_idle_services() -> NoReturn:
    while True:
        time.sleep(_IDLE_TIMEOUT_S / 10)
        with _lock:
            for key, service in list(_services.items()):
                if not service.users and time.monotonic() - service.last_used > _IDLE_TIMEOUT_S:
                    _services.pop(key).processes.close()


_sweeper = threading.Thread(target=_close_idle_services, daemon=True)


def _check_versions(client_versions: Mapping[str, str]) -> None:
    for name, wanted in client_versions.items():
        found = installed_versions().get(name)
        if found != wanted:
            raise RuntimeError(
                f"a worker on {platform.node()} has {name} {found}, and this command has {wanted}. "
                "Install the same everywhere."
            )
