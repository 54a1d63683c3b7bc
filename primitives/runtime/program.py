"""A plan, built and loaded on a GPU."""

import ctypes
import functools
from collections.abc import Callable
from typing import Protocol

from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.needs import cluster_grid_error

from .clearing import clearing_launch
from .device import RESERVED_BYTES, Context, Device
from .driver import DEFAULT_STREAM
from .launcher import ELSEWHERE, Frame, Launcher
from .library_pools import LibraryPool
from .plan import Launch, Plan
from .symbols import Symbol, formula

#: The reserved state is cleared after this many calls, long before the stamps come round again.
STAMPS_PER_CLEARING = 1 << 20
# The status of a call that has queued a kernel with debug=True.
_MAY_HAVE_RAISED = -2

#: Queues a plan's launches, from a call's addresses and numbers, its sizes and its stream. It gives a status.
Queue = Callable[[list[int], tuple[int, ...], int], int]


class Runnable(Protocol):
    """A `Program`, or its twin on the simulator. A call that succeeds needs only `queue`, which may be machine code."""

    @property
    def queue(self) -> Queue: ...

    def finish(self, status: int, words: list[int], sizes: tuple[int, ...], stream: int) -> None:
        """Must follow a `queue` whose status is not zero."""


class Program:
    """`pool` is that of the library whose arrays it runs on, and supplies its workspace.

    Attributes:
        compute_sizes: Takes the values that the plan's symbols stand for, and gives the sizes for a run.
    """

    def __init__(self, plan: Plan, device: Device, pool: LibraryPool | None = None) -> None:
        self._pool = pool
        self._plan = plan
        self._device = device
        self._debug_kernels = [each.kernel for each in plan.launches if each.kernel.debug_errors is not None]
        with device.current() as context:
            frame = self._load(context)
        self.compute_sizes = formula(frame.sizes)

    def run(self, words: list[int], sizes: tuple[int, ...], stream: int) -> None:
        if status := self.queue(words, sizes, stream):
            self.finish(status, words, sizes, stream)

    def finish(self, status: int, words: list[int], sizes: tuple[int, ...], stream: int) -> None:
        if status == ELSEWHERE:
            with self._device.current() as context:
                if context is not self._context:
                    self._load(context)
                self.run(words, sizes, stream)
        elif status == _MAY_HAVE_RAISED:
            for kernel in self._debug_kernels:
                _raise_debug_error(kernel, self._context, stream)
        else:
            raise self._error_for(status)

    def _error_for(self, status: int) -> Exception:
        name = self._device.driver.error_name(status)
        if name == "CUDA_ERROR_INVALID_CLUSTER_SIZE":
            return cluster_grid_error(max(launch.kernel.blocks_per_cluster for launch in self._plan.launches))
        return RuntimeError(name)

    def _load(self, context: Context) -> Frame:
        plan = self._plan
        functions = [context.function(launch.kernel, self._most_shared_bytes(launch)) for launch in plan.launches]
        frame = Frame(plan, functions, context.driver)
        launcher = Launcher(frame, context.id, context.driver)

        @functools.cache
        def clearing_launcher() -> Launcher:
            """Most calls on the default stream never clear their state, so they do not wait for that kernel to load."""
            clear = context.function(clearing_launch(plan).kernel, 0)
            return Launcher(Frame(plan, functions, context.driver, clear), context.id, context.driver)

        needs_memory = plan.has_state or isinstance(plan.workspace_bytes, Symbol) or plan.workspace_bytes
        queue = _with_memory(context, self._pool, launcher, clearing_launcher) if needs_memory else launcher.run
        self.queue: Queue = (lambda *call: queue(*call) or _MAY_HAVE_RAISED) if self._debug_kernels else queue
        self._context = context
        return frame

    def _most_shared_bytes(self, launch: Launch) -> int:
        if isinstance(launch.shared_bytes, int):
            return launch.shared_bytes
        return int(self._device.target.arch.shared_bytes_per_block - launch.kernel.cubin.static_shared_bytes)


def _with_memory(
    context: Context, pool: LibraryPool | None, launcher: Launcher, clearing_launcher: Callable[[], Launcher]
) -> Queue:
    """The launcher's `run`, for a plan that needs workspace or look-back state.

    Blocks tag each word of the state with a stamp that is new for each call. So on the default stream, the words that
    earlier calls left in the reserved state need no clearing.
    """
    run = launcher.run
    stamps = context.stamps
    lease = context.workspaces.lease

    def launch(words: list[int], sizes: tuple[int, ...], stream: int) -> int:
        workspace_bytes = sizes[0]
        state_bytes = sizes[1]
        fits_reserved = stream == DEFAULT_STREAM and workspace_bytes <= RESERVED_BYTES and state_bytes <= RESERVED_BYTES
        if fits_reserved and context.reserved_workspace:
            stamp = next(stamps)
            if not stamp % STAMPS_PER_CLEARING:
                context.clear_reserved_state()
            if not workspace_bytes:
                return run(words, sizes, stream, stamp, context.reserved_state)
            with context.workspace_lock:
                return run(words, sizes, stream, stamp, context.reserved_state, context.reserved_workspace)
        if context.driver.context_id() != context.id:
            return ELSEWHERE
        if fits_reserved and context.reserve():
            return launch(words, sizes, stream)
        # A captured call is replayed with the same stamp, so its state is cleared each time.
        clear_and_run = clearing_launcher().clear_and_run if state_bytes else run
        workspace, give_back = lease(workspace_bytes + state_bytes or 1, stream, pool)
        try:
            return clear_and_run(words, sizes, stream, 0, workspace + workspace_bytes, workspace)
        finally:
            give_back()

    return launch


def _raise_debug_error(kernel: BuiltKernel, context: Context, stream: int) -> None:
    """Wait for a kernel with debug=True, and raise the exception that one of its threads met, if any."""
    if context.events.is_capturing(stream):
        return
    driver = context.driver
    module = context.module(kernel)

    def read(name: str) -> int:
        value = ctypes.c_int32()
        driver.copy(ctypes.addressof(value), driver.get_global(module, f"{kernel.name}__{name}__"), 4, stream)
        driver.synchronize(stream)
        return value.value

    if not (code := read("errcode")):
        return
    driver.fill(driver.get_global(module, f"{kernel.name}__errcode__"), 0, 4, stream)
    thread, block = (tuple(read(name + axis) for axis in "xyz") for name in ("tid", "ctaid"))
    culprit = f"thread {thread} of block {block}"
    if not (error := (kernel.debug_errors or {}).get(code)):
        raise RuntimeError(f"{culprit} raised an exception in a device function.")
    raise error.kind(": ".join([f"{culprit}, {error.place}", *map(str, error.args[:1])]), *error.args[1:])
