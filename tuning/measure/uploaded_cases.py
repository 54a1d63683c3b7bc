"""Keeps a study's inputs and right outputs in the GPU's worker, and uploads them again after a fault."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from coopbench.primitives.machine.targets import Target
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.workers.fork_server import WorkerError
from coopbench.tuning.workload.candidate import Candidate, CandidateProgram

from . import bench
from .cases import Case
from .checker import Flips
from .gpu_worker import GpuWorker
from .probes import PROBES
from .untuned_outputs import Outputs

T = TypeVar("T")
Build = Callable[[Knobs], tuple[Trial, Candidate | None]]

#: Until a study has a best time to go by, a kernel counts as hung after this.
FIRST_TIMEOUT_S = 30
UPLOAD_TIMEOUT_S = 300


class UntunedCall(NamedTuple):
    """The configuration that shows what rounding does to the outputs. With no reference, its outputs are right."""

    workload_name: str
    knobs: Knobs
    is_reference: bool


class UploadedCases:
    """The small case and the large one, as the worker holds them. The two may be the same.

    Attributes:
        lock: Hold it from `ensure_inputs` to the end of the call that needs them, since any call may end the worker.
        untuned_outputs: What the untuned call reads and writes, once the inputs have been uploaded.
    """

    def __init__(
        self,
        gpu: GpuWorker,
        target: Target,
        small_case: Case,
        large_case: Future[Case],
        outputs: Mapping[str, Any],
        untuned: UntunedCall | None,
    ) -> None:
        self._gpu = gpu
        self._target = target
        self._small_case = small_case
        self._large_case = large_case
        self._outputs = outputs
        self._untuned = untuned
        self.lock = threading.RLock()
        self.untuned_outputs = Outputs()
        self._untuned_candidate: Candidate | None = None
        # This is false once the untuned call has faulted on other values than the given ones.
        self._may_alter = True
        # For each case, whether the reference has confirmed that the untuned call's flips come from rounding.
        self._trusts_flips: dict[str, bool] = {}
        # What the worker holds: the inputs, and for each case the right output that has this `reference_key`.
        self._has_inputs = False
        self._reference_keys: dict[str, object] = {}

    def name_of(self, case: Case) -> str:
        """The name under which the worker keeps a case. If one case serves as both, that is "large"."""
        return "large" if case is self._large_case.result() else "small"

    def call(self, function: Callable[..., T], *args: object, timeout: float, in_turn: bool = False) -> T:
        with self.lock:
            try:
                return self._gpu.call(function, *args, timeout=timeout, in_turn=in_turn)
            except WorkerError:
                # After a fault, a CUDA context refuses all further work.
                self._gpu.stop()
                self._has_inputs = False
                raise

    def ensure_inputs(self, build: Build) -> None:
        """Upload the inputs unless the worker has them. If that fails, no candidate is to blame, and the study ends.

        `build` makes the untuned call's candidate. It is not kept, since a cycle of references with its runner would
        hold the cases' arrays in memory after the study.
        """
        if self._has_inputs:
            return
        cases = dict.fromkeys((self._small_case, self._large_case.result()))
        inputs = {self.name_of(case): case.for_gpu(self._outputs) for case in cases}
        try:
            self.call(bench.set_up, inputs, self._target.ordinal, timeout=UPLOAD_TIMEOUT_S)
        except WorkerError as error:
            raise RuntimeError(f"the inputs could not be put on {self._target.gpu}: {error}") from None
        self._has_inputs = True
        self._reference_keys = {}
        if untuned := self._untuned:
            trial, self._untuned_candidate = build(untuned.knobs)
            if untuned.is_reference:
                self._learn_outputs(list(cases), untuned, trial, build)

    def ensure_reference(self, case: Case, knobs: Knobs, build: Build) -> None:
        """Upload the case's right output for these knobs, unless the worker has it. It may depend on the tile."""
        self.ensure_inputs(build)
        if self._untuned and self._untuned.is_reference:
            return
        name = self.name_of(case)
        key = case.reference_key(knobs)
        if name in self._reference_keys and self._reference_keys[name] == key:
            return
        self.call(bench.on_bench, name, "expect", case.expected(knobs), timeout=UPLOAD_TIMEOUT_S)
        self._reference_keys[name] = key
        if untuned := self._program_to_probe(case):
            try:
                flips = self.call(bench.on_bench, name, "rehearse", untuned, timeout=FIRST_TIMEOUT_S, in_turn=True)
                if name not in self._trusts_flips:
                    self._trusts_flips[name] = flips is not None and self._reference_confirms(case, flips)
            except WorkerError:
                self._may_alter = False
                self.ensure_reference(case, knobs, build)

    def check(self, case: Case, program: CandidateProgram, timeout: float) -> str | None:
        """What is wrong with a candidate's outputs, or None. Call `ensure_reference` first."""
        name = self.name_of(case)
        untuned = self._program_to_probe(case)
        arguments = name, "check", program, untuned, self._trusts_flips.get(name, False)
        # The probes may run the untuned call as often as the candidate.
        fault: str | None = self.call(bench.on_bench, *arguments, timeout=timeout * (2 if untuned else 1), in_turn=True)
        return fault

    def _program_to_probe(self, case: Case) -> CandidateProgram | None:
        if self._untuned and self._untuned_candidate and self._may_alter:
            return case.program(self._untuned_candidate, self._untuned.knobs)
        return None

    def _reference_confirms(self, case: Case, flips: Sequence[Flips]) -> bool:
        """Whether the untuned call agrees with the reference in each of those items, in at least one probe.

        A count that is off by one is so in every probe, while a code leaves the edge at which it flipped.
        """
        for probe in PROBES:
            if not flips:
                break
            arguments = self.name_of(case), "perturbed_inputs", probe
            inputs = self.call(bench.on_bench, *arguments, timeout=UPLOAD_TIMEOUT_S)
            try:
                outputs = case.expected_for(inputs)
                flips = [rest for each in flips if (rest := each.unconfirmed_by(probe, outputs)).indices.size]
            except Exception:  # A reference may refuse any inputs but the user's own.
                return False
        return not flips

    def _learn_outputs(self, cases: Sequence[Case], untuned: UntunedCall, built: Trial, build: Build) -> None:
        """Have the worker take the untuned call's outputs as the right ones. If that fails, the study ends."""
        call = f"the untuned call of {untuned.workload_name}"
        # Until this has succeeded, no thread may take the worker to be ready.
        self._has_inputs = False
        if self._untuned_candidate is None:
            raise RuntimeError(f"{call} could not be built: {built.reason}")
        for case in cases:
            program = case.program(self._untuned_candidate, untuned.knobs)
            arguments = self.name_of(case), "learn", program, case.tolerance, self._may_alter
            try:
                self.untuned_outputs = self.call(bench.on_bench, *arguments, timeout=FIRST_TIMEOUT_S, in_turn=True)
            except WorkerError as error:
                if not self._may_alter:
                    raise RuntimeError(f"{call} failed on {self._target.gpu}: {error}") from None
                # The altered values may be to blame, as when one is a lock or an index that the kernel reads.
                self._may_alter = False
                self.ensure_inputs(build)
                return
            written, _, fault = self.untuned_outputs
            if written:
                case.tolerance.check_names(written, "arrays that the kernel writes")
            if fault:
                raise RuntimeError(f"{call} cannot be the reference: {_explained(fault)}")
        self._has_inputs = True


def _explained(fault: str) -> str:
    if " is wrong: " not in fault:
        return f"{fault}."
    return (
        f"its outputs differ from run to run. In a second run, {fault}. "
        "Give autotune a wider rtol= or atol= for that output by name, or a reference= for those that do not vary."
    )
