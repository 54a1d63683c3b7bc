"""GPU architectures, their limits, and which one this process builds for."""

import contextlib
import functools
import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import gpu_models, toolkit

STATIC_SHARED_BYTES = 48 * 1024
REGISTERS_PER_SM = 65536
MAX_REGISTERS = 255


class _Limits(NamedTuple):
    threads: int
    blocks: int
    shared_kib: int


# For each multiprocessor, as in libcu++'s arch_traits. An architecture not listed has the limits of the one before.
_LIMITS = {
    75: _Limits(1024, 16, 64),
    80: _Limits(2048, 32, 164),
    86: _Limits(1536, 16, 100),
    87: _Limits(1536, 16, 164),
    88: _Limits(1536, 16, 100),
    89: _Limits(1536, 24, 100),
    90: _Limits(2048, 32, 228),
    107: _Limits(1024, 16, 228),
    110: _Limits(1536, 24, 228),
    120: _Limits(1536, 24, 100),
}


@dataclass(frozen=True)
class Arch:
    """A compute capability: `number` is 90 for sm_90, and `suffix` is the "a" of sm_90a."""

    number: int
    suffix: str = ""

    def __post_init__(self) -> None:
        if self.number < min(_LIMITS):
            raise ValueError(f"sm_{self.number} is too old. Use sm_{min(_LIMITS)} or later.")

    def __str__(self) -> str:
        return self.name + self.suffix

    @property
    def name(self) -> str:
        return f"sm_{self.number}"

    @property
    def has_clusters(self) -> bool:
        return self.number >= 90

    @functools.cached_property
    def limits(self) -> _Limits:
        return _LIMITS[max(known for known in _LIMITS if known <= self.number)]

    @property
    def shared_bytes_per_block(self) -> int:
        return self.limits.shared_kib * 1024 - self._reserved_shared_bytes

    @property
    def _reserved_shared_bytes(self) -> int:
        return 1024 if self.number >= 80 else 0

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """How many such blocks fit on one multiprocessor at a time."""
        warps = -(-threads // 32)
        # Each quarter of the register file hands out 256 registers at a time, to whole warps.
        warps_by_registers = REGISTERS_PER_SM // 4 // round_up(32 * max(registers, 1), 256) * 4
        shared = round_up(shared_bytes + self._reserved_shared_bytes, 128 if self.number >= 80 else 256)
        by_shared = self.limits.shared_kib * 1024 // max(shared, 1)
        return min(self.limits.blocks, min(self.limits.threads // 32, warps_by_registers) // warps, by_shared)

    def occupancy(self, threads: int, registers: int, shared_bytes: int) -> float:
        """Resident warps, as a share of the most that a multiprocessor holds."""
        return self.resident_blocks(threads, registers, shared_bytes) * round_up(threads, 32) / self.limits.threads


OLDEST = Arch(min(_LIMITS))


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def register_cap(threads: int, blocks: int) -> int:
    """The most registers that a thread can have under these launch bounds."""
    warps_per_quarter = round_up(round_up(threads, 32) // 32 * max(blocks, 1), 4) // 4
    return min(REGISTERS_PER_SM // 4 // warps_per_quarter // 256 * 8, MAX_REGISTERS)


def parse_arch(spelling: Any, origin: str = "arch") -> Arch:
    found = re.fullmatch(r"sm_(\d{2,3})([af]?)", str(spelling).strip().lower())
    if not found:
        raise ValueError(f"{origin}={spelling!r} is not an architecture. Write it like 'sm_80'.")
    return Arch(int(found[1]), found[2])


@dataclass(frozen=True)
class Target:
    """An architecture, and the card if there is one of that architecture.

    Attributes:
        gpu: The card's model.
        driver: The newest CUDA that its driver supports.
        worker: The address of the Dask worker that has it, unless this machine does.
        absent_card: The card that was asked for by its name, if there is none such to run on.
    """

    arch: Arch
    gpu: str | None = None
    ordinal: int = 0
    uuid: str | None = None
    memory_bytes: int = 0
    driver: str = ""
    worker: str | None = None
    multiprocessors: int = 0
    l2_bytes: int = 0
    absent_card: gpu_models.Card | None = None

    @property
    def name(self) -> str:
        return self.gpu or (self.absent_card.name if self.absent_card else self.arch.name)

    @property
    def card(self) -> gpu_models.Card | None:
        """The listed card that it is, whether present or not."""
        return gpu_models.listed_card(self.gpu) if self.gpu else self.absent_card

    @property
    def aliases(self) -> tuple[str, ...]:
        """All the names that a table may have for its card."""
        return (self.card.name, *self.card.driver_names) if self.card else ()

    def is_met_by(self, gpu: "Target") -> bool:
        """For what `parse_target` gave: whether a real GPU has that architecture, and is that card if one was named."""
        return gpu.arch.number == self.arch.number and self.absent_card in (None, gpu.card)


def parse_target(spelling: Any, origin: str = "arch") -> Target:
    """From an architecture, such as "sm_89", or a card's name, such as "L4"."""
    if str(spelling).strip().lower().startswith("sm_"):
        return Target(parse_arch(spelling, origin))
    cards = gpu_models.cards_named(str(spelling))
    if len(cards) == 1:
        return Target(Arch(cards[0].capability), absent_card=cards[0])
    names = ", ".join(repr(card.name) for card in cards or gpu_models.CARDS)
    if cards:
        raise ValueError(f"{origin}={spelling!r} could be any of {names}. Name one of them.")
    raise ValueError(
        f"{origin}={spelling!r} is not an architecture or a known card. Write it like 'sm_80', or name one of {names}."
    )


class NoGpuError(RuntimeError):
    """This machine has no GPU that can be used."""


def checked(result: tuple[Any, ...]) -> Any:
    """The value from a call to cuda.bindings, which puts a status first."""
    status, *values = result
    if status:
        raise RuntimeError(status.name)
    return values[0] if len(values) == 1 else values


@functools.cache
def _driver_problem() -> str | None:
    """Starts the driver."""
    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return "no NVIDIA driver is installed"
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        return (
            "this process was forked from one that had started CUDA, which does not survive a fork. "
            'Start processes with multiprocessing.get_context("spawn"), or fork before the first use of the GPU'
        )
    return f"the driver reports {status.name}" if status else None


os.register_at_fork(after_in_child=_driver_problem.cache_clear)


def _has_driver_started() -> bool:
    """Whether any library has started it in this process. Asking does not."""
    if _driver_problem.cache_info().currsize:
        return not _driver_problem()
    from cuda.bindings import driver

    try:
        status, _ = driver.cuDeviceGetCount()
    except RuntimeError:
        return False
    return bool(status == driver.CUresult.CUDA_SUCCESS)


def start_driver() -> None:
    """Raises `NoGpuError` if there is no GPU, and `ToolchainError` if its driver is too old for the toolkit."""
    if problem := _driver_problem():
        raise NoGpuError(problem)
    _check_driver()


@functools.cache
def _check_driver() -> None:
    toolkit.check_driver(driver_version())


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    from cuda.bindings import driver

    number = checked(driver.cuDriverGetVersion())
    return number // 1000, number % 1000 // 10


def current_gpu() -> Target:
    """The GPU of this thread's context, or else the first. No context is created."""
    start_driver()
    from cuda.bindings import driver

    # Asking for the device with no context is an error, which compute-sanitizer would report.
    has_context = int(checked(driver.cuCtxGetCurrent())) != 0
    return describe_gpu(int(checked(driver.cuCtxGetDevice())) if has_context else 0)


@functools.cache
def describe_gpu(ordinal: int) -> Target:
    from cuda.bindings import driver
    from cuda.core import Device

    device = Device(ordinal)
    memory = int(checked(driver.cuDeviceTotalMem(ordinal)))
    major, minor = driver_version()
    try:
        arch = Arch(int(device.arch))
    except ValueError as error:
        raise NoGpuError(f"{device.name}: {error}") from None
    sizes = {"multiprocessors": device.properties.multiprocessor_count, "l2_bytes": device.properties.l2_cache_size}
    return Target(arch, device.name, ordinal, device.uuid, memory, f"{major}.{minor}", **sizes)


def gpu_count() -> int:
    start_driver()
    from cuda.bindings import driver

    return int(checked(driver.cuDeviceGetCount()))


def all_gpus() -> list[Target]:
    """This machine's cards, but for any that are too old."""
    found = []
    for ordinal in range(gpu_count()):
        with contextlib.suppress(NoGpuError):
            found.append(describe_gpu(ordinal))
    return found


_assumed_gpu: Target | None = None


def assume_gpu(card: Target) -> None:
    """Make this process look policies up, and build, as if it had that card."""
    global _assumed_gpu
    _assumed_gpu = card


def find_target(arch: Any = None) -> Target | None:
    """`arch` if given, else this machine's GPU, else `COOPBENCH_ARCH`, else nothing. Either may name a card."""
    if isinstance(arch, Target):
        return arch
    asked = None if arch is None else parse_target(arch)
    try:
        gpu = _assumed_gpu or current_gpu()
    except NoGpuError:
        if asked is None and (named := os.environ.get("COOPBENCH_ARCH")):
            return parse_target(named, "COOPBENCH_ARCH")
        return asked
    return gpu if asked is None or asked.is_met_by(gpu) else asked


def lookup_target(arch: Any = None) -> Target | None:
    """`find_target` for a policy lookup, which needs only the model and architecture.

    It avoids starting the driver, so that a module can build wrappers and the process can still fork.
    """
    model = None if isinstance(arch, Target) or _assumed_gpu or _has_driver_started() else gpu_models.only_model()
    if model is not None and model.capability >= OLDEST.number:
        gpu = Target(Arch(model.capability), model.name)
        return gpu if arch is None or (asked := parse_target(arch)).is_met_by(gpu) else asked
    try:
        return find_target(arch)
    except toolkit.ToolchainError:
        # A machine whose own driver is too old can still build for a target that is named.
        if arch is None:
            raise
        return parse_target(arch)
