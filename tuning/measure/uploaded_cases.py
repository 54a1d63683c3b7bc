"""Keeps a study's inputs and right outputs in the GPU's worker, and uploads them again after a fault."""

import threading
from collections.abc import Callable, Sequence, Set
from concurrent.futures import Future
from typing import Any, TypeVar

from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.workers.fork_server import WorkerError
from coopbench.tuning.workload.candidate import Built, Candidate, CandidateProgram

from . import bench
from .cases import Case
from .checker import Flips
from .probes import PROBES
from .runner import StudyContext
from .untuned_outputs import Outputs

T = TypeVar("T")

#: Until a study has a best time to go by, a kernel counts as hung after this.
FIRST_TIMEOUT_S = 30
UPLOAD_TIMEOUT_S = 300


# On the GPU, an array has a copy to restore it from, and an output has its right values too.
_COPIES = 3
# The guard zones and the tools of one array, as an upper bound.
_SPARE_BYTES = 6 << 20


class Residents:
    """The cases that the worker holds. The shapes of a span stay there together, as far as the GPU has room.

    Attributes:
        cases: In the order of their benches.
        ready: Those of them that may be used.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.cases: list[Case] = []
        self.ready: set[Case] = set()

    def clear(self) -> None:
        self.cases.clear()
        self.ready.clear()

    def make_room(self, cases: Sequence[Case], memory_bytes: int) -> None:
        """A quarter of the memory is left to the user's program, and to the calls' temporaries."""
        arrays = [array for case in (*self.cases, *cases) for array in case.arrays.values()]
        is_full = sum(_COPIES * array.nbytes + _SPARE_BYTES for array in arrays) > memory_bytes * 3 / 4
        if is_full or any(case in self.cases for case in cases):
            self.clear()


class UploadedCases:
    """The small case and the large one, as the worker holds them. The two may be the same.

    If the worker cannot be given what it needs, no candidate is to blame, and a plain `RuntimeError` ends the study.

    Args:
        untuned: The untuned call, which shows what rounding does to the outputs. With no reference, they are right.
        residents: Are shared by all the shapes of a span.

    Attributes:
        lock: Is held from an upload to the end of the call that needs it, since any call may end the worker.
        untuned_outputs: What the untuned call reads and writes, once the inputs have been uploaded.
    """

    def __init__(
        self,
        context: StudyContext,
        small: Case,
        large: Future[Case],
        outputs: Set[str],
        untuned: Future[Built] | None,
        residents: Residents,
    ) -> None:
        self._context = context
        self._small_case = small
        self._large_case = large
        self._outputs = outputs
        self._untuned = untuned
        self._residents = residents
        self.lock = residents.lock
        self.untuned_outputs = Outputs()
        # Calls may be run on other values than the given ones, until the untuned call faults on such values.
        self._may_alter = True
        # For each case, whether the reference has confirmed that the untuned call's flips come from rounding.
        self._trusts_flips: dict[Case, bool] = {}
        # For each case, the worker holds the right output that has this `reference_key`.
        self._reference_keys: dict[Case, object] = {}

    def call(self, function: Callable[..., T], *args: object, timeout: float, in_turn: bool = False) -> T:
        assert self._context.gpu
        with self.lock:
            try:
                return self._context.gpu.call(function, *args, timeout=timeout, in_turn=in_turn)
            except WorkerError:
                self._residents.clear()
                raise

    def on_large_case(self, method: str, *args: object, timeout: float | None = None) -> Any:
        """Call a method of the large case's `Bench`. Give a `timeout` if the method runs candidates."""
        with self.lock:
            self._ensure_inputs()
            return self._on_bench(self._large_case.result(), method, *args, timeout=timeout)

    def check(self, case: Case, knobs: Knobs, program: CandidateProgram, timeout: float) -> str | None:
        """What is wrong with a candidate's outputs, or None."""
        with self.lock:
            self._ensure_reference(case, knobs)
            untuned = self._program_to_probe(case)
            if untuned:
                # The probes may run the untuned call as often as the candidate.
                timeout *= 2
            trusts_flips = self._trusts_flips.get(case, False)
            fault: str | None = self._on_bench(case, "check", program, untuned, trusts_flips, timeout=timeout)
        return fault

    @property
    def _cases(self) -> list[Case]:
        return list(dict.fromkeys((self._small_case, self._large_case.result())))

    def _on_bench(self, case: Case, method: str, *args: object, timeout: float | None = None) -> Any:
        """A method that runs a candidate has a `timeout`, which counts from the start of its turn on the GPU."""
        arguments = self._residents.cases.index(case), method, *args
        return self.call(bench.on_bench, *arguments, timeout=timeout or UPLOAD_TIMEOUT_S, in_turn=timeout is not None)

    def _ensure_inputs(self) -> None:
        residents = self._residents
        if self._small_case in residents.ready:
            return
        target = self._context.target
        inputs = [case.for_gpu(self._outputs) for case in self._cases]
        residents.make_room(self._cases, target.memory_bytes)
        try:
            self.call(bench.set_up, inputs, target.ordinal, len(residents.cases), timeout=UPLOAD_TIMEOUT_S)
        except WorkerError as error:
            raise RuntimeError(f"the inputs could not be put on {target.gpu}: {error}") from None
        residents.cases += self._cases
        self._reference_keys = {}
        if self._untuned:
            # Even a resumed study that runs no trial waits for this build, since the search's end would cut it short.
            built, candidate = self._untuned.result()
            if self._small_case.workload.reference is None:
                self._learn_outputs(built, candidate)
        residents.ready.add(self._small_case)

    def _ensure_reference(self, case: Case, knobs: Knobs) -> None:
        """Upload the case's right output for these knobs, unless the worker has it. It may depend on the tile."""
        self._ensure_inputs()
        key = case.reference_key(knobs)
        if case.workload.reference is None or self._reference_keys.get(case) == key:
            return
        try:
            self._on_bench(case, "expect", case.expected(knobs))
        except WorkerError as error:
            raise RuntimeError(f"the right outputs could not be put on {self._context.target.gpu}: {error}") from None
        self._reference_keys[case] = key
        if untuned := self._program_to_probe(case):
            try:
                flips = self._on_bench(case, "try_untuned", untuned, timeout=FIRST_TIMEOUT_S)
                if case not in self._trusts_flips:
                    self._trusts_flips[case] = flips is not None and self._reference_confirms(case, flips)
            except WorkerError:
                self._may_alter = False
                self._ensure_reference(case, knobs)

    def _program_to_probe(self, case: Case) -> CandidateProgram | None:
        if not (self._untuned and self._may_alter):
            return None
        built, candidate = self._untuned.result()
        return case.program(candidate, built.knobs) if candidate else None

    def _reference_confirms(self, case: Case, flips: Sequence[Flips]) -> bool:
        """Whether the untuned call agrees with the reference in each of those items, in at least one probe.

        A count that is off by one is so in every probe, while a code leaves the edge at which it flipped.
        """
        for probe in PROBES:
            if not flips:
                break
            inputs = self._on_bench(case, "perturbed_inputs", probe)
            try:
                outputs = case.expected_for(inputs)
                flips = [rest for each in flips if (rest := each.unconfirmed_by(probe, outputs)).indices.size]
            except Exception:  # A reference may refuse any inputs but the user's own.
                return False
        return not flips

    def _learn_outputs(self, built: Trial, candidate: Candidate | None) -> None:
        """Have the worker take the untuned call's outputs as the right ones."""
        call = f"the untuned call of {self._small_case.workload.name}"
        if candidate is None:
            raise RuntimeError(f"{call} could not be built: {built.reason}")
        for case in self._cases:
            arguments = case.program(candidate, built.knobs), case.tolerance, self._may_alter
            try:
                self.untuned_outputs = self._on_bench(case, "learn", *arguments, timeout=FIRST_TIMEOUT_S)
            except WorkerError as error:
                if not self._may_alter:
                    raise RuntimeError(f"{call} failed on {self._context.target.gpu}: {error}") from None
                # The altered values may be to blame, as when one is a lock or an index that the kernel reads.
                self._may_alter = False
                self._ensure_inputs()
                return
            written, _, fault = self.untuned_outputs
            if written:
                case.tolerance.check_names(written, "arrays that the kernel writes")
            if fault:
                raise RuntimeError(
                    f"{call} cannot be the reference: {_explained(fault, case.workload.advice_on_varying)}"
                )


def _explained(fault: str, advice: str) -> str:
    if " is wrong: " not in fault:
        return f"{fault}."
    return f"its outputs differ from run to run. In a second run, {fault}. {advice}"
