"""Builds candidates in parallel processes."""

import contextlib
import gc
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.knobs import thread_count, tile_size
from coopbench.primitives.targets import Arch
from coopbench.results.policy import Knobs, Policy
from coopbench.results.records import Trial

from .worker import Worker, WorkerError
from .workload import Workload

BUILD_TIMEOUT_S = 180
# Each process holds about half a gigabyte of precompiled headers.
MAX_DEFAULT_JOBS = 32


@dataclass(frozen=True)
class Binary:
    """What it takes to launch a candidate."""

    cubin: bytes = field(repr=False)
    name: str
    threads: int
    tile: int
    dynamic_shared_bytes: int = 0


def build(workload: Workload, dtype: ItemType, knobs: Knobs, arch: Arch) -> tuple[Trial, Binary]:
    from coopbench.primitives.frontend import compile_kernel  # Only the workers need Numba.

    kernel = workload.kernel(dtype, Policy(knobs, arch=arch.name))
    built = compile_kernel(kernel, f"void({dtype}[::1], {dtype}[::1])", arch)
    threads = thread_count(knobs)
    trial = Trial(
        knobs=knobs,
        registers=built.registers,
        shared_bytes=built.shared_bytes,
        local_bytes=built.local_bytes,
        spill_bytes=built.spill_bytes,
        occupancy=round(arch.occupancy(threads, built.registers, built.shared_bytes), 4),
    )
    return trial, Binary(built.cubin, built.name, threads, tile_size(knobs), built.dynamic_shared_bytes)


def _warm_up(arch: Arch) -> None:
    from coopbench.primitives import compiler
    from coopbench.primitives.frontend.offline import load_registries

    if hasattr(os, "nice"):
        os.nice(5)  # The search and the timing are serial, so they must not wait for a core.
    load_registries()
    compiler.precompile_headers(arch)
    gc.freeze()  # Otherwise each build pays for collections that walk all of Numba.


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_DEFAULT_JOBS)


class Builders:
    """A pool that outlives a study, since a worker's first build is its slowest. Threads may share it."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self._workers = [Worker({"CUDA_VISIBLE_DEVICES": ""}) for _ in range(jobs)]
        self._unstarted = list(self._workers)
        self._starting = threading.Lock()
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def warm_up(self, arch: Arch, count: int) -> None:
        """Start workers until there are `count`. They load Numba and parse CUB while the caller gets ready."""

        def warm(worker: Worker) -> None:
            # If this fails, so will the worker's builds, and they report why.
            with contextlib.suppress(WorkerError):
                worker.call(_warm_up, arch, timeout=BUILD_TIMEOUT_S)
            self._idle.put(worker)

        with self._starting:
            while len(self._unstarted) > max(self.jobs - count, 0):
                threading.Thread(target=warm, args=(self._unstarted.pop(),), daemon=True).start()

    def build(self, workload: Workload, dtype: ItemType, knobs: Knobs, arch: Arch) -> tuple[Trial, Binary | None]:
        self.warm_up(arch, 1)
        worker = self._idle.get()
        try:
            return worker.call(build, workload, dtype, knobs, arch, timeout=BUILD_TIMEOUT_S)
        except WorkerError as error:
            return Trial(knobs=knobs, status="build_failed", reason=str(error)), None
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        with ThreadPoolExecutor(self.jobs) as threads:
            list(threads.map(Worker.close, self._workers))
