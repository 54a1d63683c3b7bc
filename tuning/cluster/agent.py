"""What runs in a Dask worker. It only starts builders and GPU processes, so no candidate can bring it down."""

import asyncio
import contextlib
import functools
import hashlib
import platform
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from distributed import get_worker

import coopbench
from coopbench.primitives.build import toolchain
from coopbench.primitives.targets import NoGpuError, Target, all_gpus
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.candidate import Candidate
from coopbench.tuning.measure.gpu_worker import CardLostError, LocalGpuWorker
from coopbench.tuning.workers.builders import Builders, Recipe

# A command that was killed never says that it has ended.
_IDLE_S = 900


@dataclass
class _Held:
    """The builders or the GPU process of one command."""

    resource: Any
    users: int = 0
    used: float = field(default_factory=time.monotonic)


_held: dict[tuple[str, object], _Held] = {}
_lock = threading.Lock()
# Dask's own threads are all building, and a timing should not wait for them.
_threads = ThreadPoolExecutor(64)


@functools.cache
def installation() -> dict[str, str]:
    """What must be the same everywhere, since any worker's build may be recorded and timed."""
    root = Path(coopbench.__file__).parent
    sources = (path for folder in ("ops", "primitives", "tuning") for path in sorted((root / folder).rglob("*.*")))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources if path.suffix in (".py", ".cu", ".cuh")))
    own = {"Python": platform.python_version().rpartition(".")[0], "coopbench": code.hexdigest()[:8]}
    return own | {"numba-cuda": metadata.version("numba-cuda")} | toolchain.found_versions()


def _check(wanted: Mapping[str, str]) -> None:
    for name, version in wanted.items():
        if (found := installation().get(name)) != version:
            raise RuntimeError(
                f"a worker on {platform.node()} has {name} {found}, and this command has {version}. "
                "Install the same everywhere."
            )


async def aside(function: Callable[..., Any], *args: Any) -> Any:
    """For `Client.run`, which would otherwise hold up the worker's event loop."""
    return await asyncio.wrap_future(_threads.submit(function, *args))


def cards(wanted: Mapping[str, str]) -> list[Target]:
    _check(wanted)
    try:
        return all_gpus()
    except NoGpuError:
        return []


def build(run: str, wanted: Mapping[str, str], recipe: Recipe, knobs: Knobs) -> tuple[Trial, Candidate | None]:
    _check(wanted)
    with _using((run, recipe.arch), lambda: Builders(get_worker().state.nthreads, recipe.arch)) as builders:
        built: tuple[Trial, Candidate | None] = builders.build(recipe, knobs, threading.Event())
        return built


def open_card(run: str, ordinal: int) -> None:
    with _using((run, ordinal), lambda: LocalGpuWorker(ordinal)):
        pass


def on_card(run: str, ordinal: int, method: str, args: Any, options: Mapping[str, Any]) -> Any:
    def gone() -> None:
        raise CardLostError("a worker has been restarted, or was left idle")

    with _using((run, ordinal), gone) as gpu:
        return getattr(gpu, method)(*args, **options)


def release(is_over: Callable[[str, _Held], bool]) -> None:
    with _lock:
        for key in [key for key, held in _held.items() if is_over(key[0], held)]:
            _held.pop(key).resource.close()


def end(run: str) -> None:
    release(lambda owner, _: owner == run)


@contextlib.contextmanager
def _using(key: tuple[str, object], start: Callable[[], Any]) -> Iterator[Any]:
    with _lock:
        _start_sweeping()
        held = _held[key] = _held.get(key) or _Held(start())
        held.users += 1
    try:
        yield held.resource
    finally:
        with _lock:
            held.users, held.used = held.users - 1, time.monotonic()


@functools.cache
def _start_sweeping() -> None:
    def sweep() -> None:
        while True:
            time.sleep(_IDLE_S / 10)
            release(lambda _, held: not held.users and time.monotonic() - held.used > _IDLE_S)

    threading.Thread(target=sweep, daemon=True).start()
