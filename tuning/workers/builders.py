"""Builds candidates in parallel processes."""

import functools
import inspect
import os
import pickle
import queue
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.knobs import block_dim
from coopbench.primitives.targets import Arch
from coopbench.results.policy import Knobs, Policy
from coopbench.results.records import Trial
from coopbench.tuning.measure.instruments import Binary
from coopbench.tuning.workload import Workload, make_kernel

from .fork_server import ForkServer, Worker, WorkerError

BUILD_TIMEOUT_S = 180
MAX_DEFAULT_JOBS = 64


@dataclass(frozen=True)
class Recipe:
    """All that a builder needs but the knobs. `make` is pickled by value, since it may be from a notebook."""

    make: bytes
    dtype: ItemType
    size: int | None
    types: Mapping[str, Any]
    arch: Arch

    @classmethod
    def of(
        cls, workload: Workload, dtype: ItemType, size: int | None, arguments: Mapping[str, Any], arch: Arch
    ) -> "Recipe":
        from coopbench.primitives.frontends.numba_cuda.offline import argument_type

        try:
            make = cloudpickle.dumps(workload.make)
        except Exception as error:
            raise ValueError(
                f"{workload.name} cannot be sent to the processes that build it: {error}. "
                "Keep open files, streams and GPU arrays out of its globals and closure."
            ) from error
        return cls(make, dtype, size, {name: argument_type(value) for name, value in arguments.items()}, arch)


_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)


def build(recipe: Recipe, knobs: Knobs) -> tuple[Trial, Binary]:
    from coopbench.primitives.frontends import compile_kernel

    arch = recipe.arch
    kernel = make_kernel(_unpickled(recipe.make), recipe.dtype, recipe.size, Policy(knobs, arch=arch.name))
    parameters = tuple(inspect.signature(kernel.py_func).parameters)
    built = compile_kernel(kernel, tuple(recipe.types[name] for name in parameters), arch)
    x, y, z = built._block or block_dim(knobs)
    trial = Trial(
        knobs=knobs,
        registers=built.registers,
        shared_bytes=built.shared_bytes,
        local_bytes=built.local_bytes,
        spill_bytes=built.spill_bytes,
        occupancy=round(arch.occupancy(x * y * z, built.registers, built.shared_bytes), 4),
    )
    return trial, Binary(built.cubin, built.name, parameters, (x, y, z), built.dynamic_shared_bytes)


def _warm_up(arch: Arch) -> None:
    """Parse CUB, and meanwhile take Numba through its first, slow, build."""
    from coopbench.primitives.build import compiler

    parsing = threading.Thread(target=compiler.precompile_headers, args=(arch,))
    parsing.start()
    try:
        from coopbench.primitives.frontends import compile_kernel

        def kernel(array: Any) -> None:
            array[1:][0] = 1

        compile_kernel(kernel, "void(int32[::1])", arch)
    finally:
        parsing.join()
    os.nice(5)  # The search and the timing are serial, so they must not wait for a core.


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), MAX_DEFAULT_JOBS)


class Pool(Protocol):
    """It outlives a study. Threads may share it."""

    jobs: int

    def build(self, recipe: Recipe, knobs: Knobs, abandoned: threading.Event) -> tuple[Trial, Binary | None]: ...

    def interrupt(self) -> None:
        """Cut short the builds that are under way."""

    def close(self) -> None: ...


class Builders:
    """A `Pool` on this machine."""

    def __init__(self, jobs: int, arch: Arch) -> None:
        self.jobs = jobs
        self._fork_server = ForkServer(_warm_up, arch, environment={"CUDA_VISIBLE_DEVICES": ""})
        self._workers = [Worker(self._fork_server) for _ in range(jobs)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._busy: set[Worker] = set()
        for worker in self._workers:
            self._idle.put(worker)

    def build(self, recipe: Recipe, knobs: Knobs, abandoned: threading.Event) -> tuple[Trial, Binary | None]:
        self._busy.add(worker := self._idle.get())
        try:
            if abandoned.is_set():
                raise WorkerError("the search has ended")
            return worker.call(build, recipe, knobs, timeout=BUILD_TIMEOUT_S)
        except WorkerError as error:
            return Trial(knobs=knobs, status="build_failed", reason=str(error)), None
        finally:
            self._busy.remove(worker)
            self._idle.put(worker)

    def interrupt(self) -> None:
        for worker in self._busy.copy():
            worker.interrupt()

    def close(self) -> None:
        self._fork_server.close()
