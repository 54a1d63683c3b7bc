"""A configuration's kernels, as they go from a builder to the process that has the GPU."""

from collections.abc import Mapping
from typing import NamedTuple

from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.plan import Argument, Plan
from coopbench.results.records import Trial


class CaseLayout(NamedTuple):
    """A case's arguments with no data. `arrays` has the name of the array in each slot."""

    arguments: Mapping[str, Argument]
    arrays: tuple[str, ...]


class CandidateProgram(NamedTuple):
    """A plan for one case, whose sizes are all known. Among its `words`, an array's name stands for its address.

    Attributes:
        to_check: If the order of its outputs is unspecified: its launches, and then some that fix that order.
    """

    plan: Plan
    words: tuple[str | int, ...]
    to_check: "CandidateProgram | None" = None

    @property
    def written(self) -> list[str]:
        """The arrays that its kernels are known to write."""
        return [str(self.words[slot]) for slot in self.plan.written]


class KernelCandidate(NamedTuple):
    """One kernel, which still needs a grid. `parameters` are its own, by name."""

    kernel: BuiltKernel
    parameters: tuple[str, ...]
    block: Dim


class ProgramCandidate(NamedTuple):
    """A whole call, with a program for each of the study's cases."""

    programs: tuple[tuple[CaseLayout, CandidateProgram], ...]


Candidate = KernelCandidate | ProgramCandidate
#: What came of a build. If it failed, there is no candidate.
Built = tuple[Trial, Candidate | None]
