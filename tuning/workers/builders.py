"""Builds candidates in parallel processes."""

import functools
import inspect
import math
import os
import pickle
import queue
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle
import numpy as np

from coopbench.primitives import frontends
from coopbench.primitives.build.signatures import ArgumentType, ScalarType
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.primitives.knobs import block_dim
from coopbench.primitives.runtime.views import View
from coopbench.primitives.targets import Arch
from coopbench.results.policy import Knobs, Policy
from coopbench.results.reasons import stored_reason
from coopbench.results.records import Trial
from coopbench.tuning.candidate import Candidate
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
    types: Mapping[str, ArgumentType]
    arch: Arch

    @classmethod
    def of(
        cls, workload: Workload, dtype: ItemType, size: int | None, arguments: Mapping[str, Any], arch: Arch
    ) -> "Recipe":
        try:
            make = cloudpickle.dumps(workload.make)
        except Exception as error:
            raise ValueError(
                f"{workload.name} cannot be sent to the processes that build it: {error}. "
                "Keep open files, streams and GPU arrays out of its globals and closure."
            ) from error
        return cls(make, dtype, size, {name: _argument_type(value) for name, value in arguments.items()}, arch)


_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)


def build(recipe: Recipe, knobs: Knobs) -> tuple[Trial, Candidate]:
    arch = recipe.arch
    kernel = make_kernel(_unpickled(recipe.make), recipe.dtype, recipe.size, Policy(knobs, arch=arch.name))
    parameters = tuple(inspect.signature(kernel.py_func).parameters)
    built = frontends.active().build(kernel, tuple(recipe.types[name] for name in parameters), arch)
    block = built.block.dim if built.block else block_dim(knobs)
    cubin = built.cubin
    trial = Trial(
        knobs=knobs,
        registers=cubin.registers,
        shared_bytes=built.shared_bytes,
        local_bytes=cubin.local_bytes,
        spill_bytes=cubin.spill_bytes,
        occupancy=round(arch.occupancy(math.prod(block), cubin.registers, built.shared_bytes), 4),
    )
    return trial, Candidate(built, parameters, block)


def _build_with_log(recipe: Recipe, knobs: Knobs) -> tuple[Trial, Candidate]:
    """Only an error's message leaves the worker, so the compiler's whole log is added to it."""
    from coopbench.primitives.build.compiler import BuildError

    try:
        return build(recipe, knobs)
    except BuildError as error:
        if error.__cause__:
            raise BuildError(f"{error}\n\n{error.__cause__}") from None
        raise


def _argument_type(value: Any) -> ArgumentType:
    """Of a NumPy array or scalar, as a launch would see it on the GPU."""
    if isinstance(value, np.ndarray):
        return View.of_numpy(value).argument_type(tells_fortran=True)
    return ScalarType(parse_dtype(value.dtype))


def _warm_up(arch: Arch) -> None:
    """Parse CUB, and meanwhile take Numba through its first, slow, build."""
    from coopbench.primitives.build import compiler

    parsing = threading.Thread(target=compiler.precompile_headers, args=(arch,))
    parsing.start()
    try:
        frontends.active().warm_up(arch)
    finally:
        parsing.join()
    os.nice(5)  # The search and the timing are serial, so they must not wait for a core.


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), MAX_DEFAULT_JOBS)


class Pool(Protocol):
    """Processes that build candidates. A pool outlives a study, and threads may share it."""

    jobs: int

    def build(self, recipe: Recipe, knobs: Knobs, abandoned: threading.Event) -> tuple[Trial, Candidate | None]: ...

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

    def build(self, recipe: Recipe, knobs: Knobs, abandoned: threading.Event) -> tuple[Trial, Candidate | None]:
        worker = self._idle.get()
        self._busy.add(worker)
        try:
            if abandoned.is_set():
                raise WorkerError("the search has ended")
            return worker.call(_build_with_log, recipe, knobs, timeout=BUILD_TIMEOUT_S)
        except WorkerError as error:
            return Trial(knobs=knobs, status="build_failed", reason=stored_reason(str(error))), None
        finally:
            self._busy.remove(worker)
            self._idle.put(worker)

    def interrupt(self) -> None:
        for worker in self._busy.copy():
            worker.interrupt()

    def close(self) -> None:
        self._fork_server.close()
