"""A built kernel as its author sees it: its code, its resources, and what is likely to make it slow."""

import functools
import math
from collections.abc import Iterator

from coopbench.primitives.machine.targets import Arch

from .diagnosis.evidence import Evidence, Finding
from .diagnosis.float64 import find_float64
from .diagnosis.narrow_accesses import find_narrow_accesses
from .diagnosis.resources import Occupancy, find_local_arrays, find_low_occupancy, find_spills
from .kernels import BuiltKernel

# The block that the occupancy is for, if the kernel has no wrapper and no launch is known.
_USUAL_THREADS = 256


class CompiledKernel:
    """A kernel's code and the resources that it uses, as ``cb.compile`` returns them. Print it to see a report.

    Attributes:
        name: The entry point's symbol in the cubin, which is what a profiler shows.
        cubin: The machine code.
        registers: The registers of each thread.
        shared_bytes: The shared memory of each block, including `dynamic_shared_bytes`, which a launch must ask for.
        local_bytes: Each thread's stack, including `spill_bytes`.
        occupancy: How full a multiprocessor can be, and what limits that. With no wrapper and no ``launch_bounds``,
            this is for blocks of 256 threads.
    """

    def __init__(self, built: BuiltKernel, arch: Arch, threads: int | None = None, shared_bytes: int = 0) -> None:
        # `threads` and `shared_bytes` are a launch's. They count only where the kernel's wrappers have not set them.
        self._built = built
        self._arch = arch
        self.name = built.name
        self.cubin = built.cubin.image
        self.registers = built.cubin.registers
        self.dynamic_shared_bytes = built.scratch_bytes or shared_bytes
        self.shared_bytes = built.cubin.static_shared_bytes + self.dynamic_shared_bytes
        self.local_bytes = built.cubin.local_bytes
        self.spill_bytes = built.cubin.spill_bytes
        threads = math.prod(built.block.dim) if built.block else threads or _USUAL_THREADS
        self.occupancy = Occupancy.of(arch, threads, self.registers, self.shared_bytes)

    @property
    def ptx(self) -> str:
        """The PTX after link-time optimisation. It takes a second link, so it is made on first use."""
        return self._evidence.ptx

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What its code shows that is likely to make it slow, each with a remedy. They are read from `ptx`."""
        return tuple(self._find())

    def __repr__(self) -> str:
        return f"<{self._resources()}>"

    def __str__(self) -> str:
        others = (finding for finding in self.findings if finding.kind != "occupancy")
        occupancy = f"{self.occupancy} {self.occupancy.remedy}".rstrip()
        return "\n".join([self._resources(), *(f"- {each}" for each in (*others, occupancy))])

    def _resources(self) -> str:
        memory = f"{self.shared_bytes:,} bytes of shared memory, {self.local_bytes:,} of local memory"
        return f"{self.name} for {self._arch}: {self.registers} registers, {memory}"

    @functools.cached_property
    def _evidence(self) -> Evidence:
        assert self._built.gather_evidence, "only the process that asked for a kernel can lower it again"
        evidence: Evidence = self._built.gather_evidence()
        return evidence

    def _find(self) -> Iterator[Finding]:
        evidence, cubin = self._evidence, self._built.cubin
        yield from find_float64(evidence)
        yield from find_spills(cubin, self.occupancy.threads, evidence.register_limit)
        # The rest of a built-in kernel is not the user's to change, and its loads and its block have won a search.
        if evidence.is_built_in:
            return
        if evidence.is_optimised:
            yield from find_local_arrays(cubin, evidence)
            yield from find_narrow_accesses(evidence, self.name)
        yield from find_low_occupancy(self.occupancy)
