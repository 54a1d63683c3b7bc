"""Builds candidates in parallel processes."""

import functools
import inspect
import math
import os
import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cloudpickle

from coopbench.primitives import frontends
from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.policy.knobs import block_dim
from coopbench.primitives.runtime.clearing import is_zeroing
from coopbench.primitives.runtime.plan import signature_of
from coopbench.results.policy import Knobs, Policy
from coopbench.results.reasons import stored_reason
from coopbench.results.records import Trial
from coopbench.tuning.workload.candidate import Built, Candidate, CaseLayout, KernelCandidate, ProgramCandidate
from coopbench.tuning.workload.workload import Workload, make_kernel

from .fork_server import ForkServer, WorkerError, WorkerPool, meanwhile

_BUILD_TIMEOUT_S = 180
_MAX_DEFAULT_JOBS = 64


@dataclass(frozen=True)
class Recipe:
    """All that a builder needs but the knobs.

    Attributes:
        code: The workload's `make` and `program`, pickled by value, since they may be from a notebook.
        cases: A program is planned for each. A kernel is built for the first one's types.
    """

    code: bytes
    dtype: ItemType
    size: int | None
    cases: tuple[CaseLayout, ...]
    target: Target

    @classmethod
    def of(
        cls, workload: Workload, dtype: ItemType, size: int | None, cases: Sequence[CaseLayout], target: Target
    ) -> "Recipe":
        try:
            code = cloudpickle.dumps((workload.make, workload.program))
        except Exception as error:
            raise ValueError(
                f"{workload.name} cannot be sent to the processes that build it: {error}. "
                "Keep open files, streams and GPU arrays out of its globals and closure."
            ) from error
        return cls(code, dtype, size, tuple(cases), target)


#: A configuration, and the call to build it for.
Order = tuple[Recipe, Knobs]

# A span has a recipe for each of its shapes.
_unpickled = functools.lru_cache(maxsize=256)(pickle.loads)


def build(recipe: Recipe, knobs: Knobs) -> tuple[Trial, Candidate]:
    make, plan_call = _unpickled(recipe.code)
    arch = recipe.target.arch
    policy = Policy(knobs, arch=arch.name)
    if plan_call:
        programs = [plan_call(policy, recipe.dtype, recipe.size, case, recipe.target) for case in recipe.cases]
        launches = [launch for launch in programs[-1].plan.launches if not is_zeroing(launch)]
        if not launches:
            raise ValueError("the call launches no kernel on these arguments, so there is nothing to time.")
        # A trial has room for one kernel's resources. The one with the most registers is likeliest to matter.
        main = max(launches, key=lambda launch: launch.kernel.cubin.registers)
        trial = _built_trial(knobs, main.kernel, main.block, arch)
        return trial, ProgramCandidate(tuple(zip(recipe.cases, programs, strict=True)))
    kernel = make_kernel(make, recipe.dtype, recipe.size, policy)
    parameters = tuple(inspect.signature(kernel.py_func).parameters)
    signature = signature_of([recipe.cases[0].arguments[name] for name in parameters], tells_fortran=True)
    built = frontends.of(kernel).build(kernel, signature, arch)
    block = built.block.dim if built.block else block_dim(knobs)
    return _built_trial(knobs, built, block, arch), KernelCandidate(built, parameters, block)


def _built_trial(knobs: Knobs, kernel: BuiltKernel, block: Dim, arch: Arch) -> Trial:
    cubin = kernel.cubin
    return Trial(
        knobs=knobs,
        registers=cubin.registers,
        shared_bytes=kernel.shared_bytes,
        local_bytes=cubin.local_bytes,
        spill_bytes=cubin.spill_bytes,
        occupancy=round(arch.occupancy(math.prod(block), cubin.registers, kernel.shared_bytes), 4),
    )


def _build_with_log(recipe: Recipe, knobs: Knobs) -> tuple[Trial, Candidate]:
    """Only an error's message leaves the worker, so the compiler's whole log is added to it."""
    from coopbench.primitives.build.compiler import BuildError

    try:
        return build(recipe, knobs)
    except BuildError as error:
        if error.__cause__:
            raise BuildError(f"{error}\n\n{error.__cause__}") from None
        raise


def build_each(orders: Sequence[Order]) -> list[Built]:
    """Orders that come to the same kernel compile it once, and share it on their way back."""
    built: list[Built] = []
    for recipe, knobs in orders:
        try:
            built.append(_build_with_log(recipe, knobs))
        except Exception as error:
            built.append(failed_build(knobs, f"{type(error).__name__}: {error}"))
            if len(built) == 1:
                return built * len(orders)
    return built


def failed_build(knobs: Knobs, reason: str) -> Built:
    return Trial(knobs=knobs, status="build_failed", reason=stored_reason(reason)), None


def _warm_up(arch: Arch, compilers: list[str]) -> None:
    """Parse CUB, and meanwhile take Numba through its first, slow, build."""
    from coopbench.primitives.build import compiler

    with meanwhile(compiler.precompile_headers, arch):
        for front_end in [*map(frontends.load, compilers)] or [frontends.active()]:
            front_end.warm_up(arch)
    os.nice(5)  # The search and the timing are serial, so they must not wait for a core.


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_JOBS)


class Pool(Protocol):
    """Processes that build candidates. A pool outlives a study, and threads may share it."""

    jobs: int

    def build_each(self, orders: Sequence[Order], abandoned: threading.Event) -> list[Built]:
        """In one process. If the first fails, so do the others."""

    def build(self, recipe: Recipe, knobs: Knobs, abandoned: threading.Event) -> Built:
        return self.build_each([(recipe, knobs)], abandoned)[0]

    def interrupt(self) -> None:
        """Cut short the builds that are under way."""

    def close(self) -> None: ...


class Builders(WorkerPool, Pool):
    """A `Pool` on this machine."""

    def __init__(self, jobs: int, arch: Arch) -> None:
        fork_server = ForkServer(_warm_up, arch, frontends.imported(), environment={"CUDA_VISIBLE_DEVICES": ""})
        super().__init__(fork_server, jobs)

    def build_each(self, orders: Sequence[Order], abandoned: threading.Event) -> list[Built]:
        try:
            with self.idle_worker() as worker:
                if abandoned.is_set():
                    raise WorkerError("the search has ended")
                return worker.call(build_each, orders, timeout=_BUILD_TIMEOUT_S + len(orders) - 1)
        except WorkerError as error:
            return [failed_build(knobs, str(error)) for _, knobs in orders]
