"""Finds what a kernel keeps outside its registers, and what limits how many of its blocks run at once."""

import bisect
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from coopbench.primitives.build.kernels import Cubin
from coopbench.primitives.machine.targets import MAX_REGISTERS, Arch, register_cap, round_up

from .evidence import Evidence, Finding
from .float64 import LARGE_ANGLE_FACTOR

#: Many of the fastest kernels fill only a third of a multiprocessor, so only this much or less is a finding.
LOW_OCCUPANCY = 0.25
# A sine or cosine leaves one of these marks in the PTX. It has a small local array, which only huge angles reach.
_ANGLE_MARKS = LARGE_ANGLE_FACTOR, "__cudart_i2opi"
_ANGLE_STACK_BYTES = 64

Limit = Literal["registers", "shared memory", "block size"]


@dataclass(frozen=True)
class Occupancy:
    """How much of a multiprocessor a kernel's blocks can fill.

    Attributes:
        threads: Those of each block.
        blocks: How many blocks fit at a time.
        share: Their warps, as a share of the most that a multiprocessor holds.
        limits: What keeps one more block out: ``"registers"``, ``"shared memory"`` or ``"block size"``.
        remedy: What would raise it. It is empty, as `limits` is, if the multiprocessor is full.
    """

    threads: int
    blocks: int
    share: float
    limits: tuple[Limit, ...]
    remedy: str

    @classmethod
    def of(cls, arch: Arch, threads: int, registers: int, shared_bytes: int) -> "Occupancy":
        blocks = arch.resident_blocks(threads, registers, shared_bytes)
        share = arch.occupancy(threads, registers, shared_bytes)
        if blocks == arch.resident_blocks(threads, 0, 0):
            if share == 1:
                return cls(threads, blocks, share, (), "")
            filling = [size for size in (64, 128, 256, 512) if arch.occupancy(size, 0, 0) == 1]
            nearest = min(filling, key=lambda size: abs(math.log(size / round_up(threads, 32))))
            return cls(threads, blocks, share, ("block size",), f"Blocks of {nearest} threads could fill it.")
        needs: dict[Limit, str] = {}
        if arch.resident_blocks(threads, registers, 0) == blocks:
            needs["registers"] = f"{register_cap(threads, blocks + 1)} registers a thread, not {registers}"
        if arch.resident_blocks(threads, 0, shared_bytes) == blocks:
            sizes = range(shared_bytes + 1)
            too_much = bisect.bisect(sizes, False, key=lambda size: arch.resident_blocks(threads, 0, size) <= blocks)
            needs["shared memory"] = f"{too_much - 1:,} bytes of shared memory a block, not {shared_bytes:,}"
        if "shared memory" in needs:
            how = "Use a smaller tile, smaller shared arrays, or algorithms that do not transpose."
        else:
            how = f"Use fewer items per thread, or min_blocks_per_sm={blocks + 1}, which may spill."
        remedy = f"One more block would fit with {', and '.join(needs.values())}. {how}"
        return cls(threads, blocks, share, tuple(needs), remedy)

    def __str__(self) -> str:
        limits = f", limited by {' and '.join(self.limits)}" if self.limits else ""
        blocks = f"{self.blocks} block{'s' * (self.blocks != 1)} of {self.threads} threads"
        return f"Occupancy is {self.share:.0%}{limits}: {blocks} on each multiprocessor."


def find_low_occupancy(occupancy: Occupancy) -> Iterator[Finding]:
    if occupancy.share <= LOW_OCCUPANCY:
        yield Finding("occupancy", str(occupancy), occupancy.remedy)


def find_spills(cubin: Cubin, threads: int, register_limit: str | None) -> Iterator[Finding]:
    if not cubin.spill_bytes:
        return
    problem = f"Each thread spills {cubin.spill_bytes:,} bytes to local memory, beyond its {cubin.registers} registers."
    most = register_cap(threads, 1)
    if cubin.registers >= MAX_REGISTERS - 1:
        remedy = "No thread can have more, so use fewer items per thread, or keep fewer tiles at a time."
    elif cubin.registers >= most:
        remedy = f"A block of {threads} threads can have no more, so use fewer threads, or fewer items per thread."
    elif register_limit:
        remedy = f"{register_limit} caps the registers. Loosen that, or use fewer items per thread."
    else:
        remedy = f"Use fewer items per thread, or min_blocks_per_sm=1, which lets the compiler take up to {most}."
    yield Finding("spills", problem, remedy)


def find_local_arrays(cubin: Cubin, evidence: Evidence) -> Iterator[Finding]:
    """The arguments of `print` are on the stack too, but the kernel itself never loads those."""
    ptx = evidence.ptx
    size = min(max(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", ptx)), default=0), cubin.local_bytes)
    if "ld.local" in ptx and size > (_ANGLE_STACK_BYTES if any(mark in ptx for mark in _ANGLE_MARKS) else 0):
        problem = f"Each thread keeps {size:,} bytes of arrays in local memory, and not in registers."
        remedy = "Index a local array only with constants, or in a short loop whose length is a constant."
        yield Finding("local_array", problem, remedy)
