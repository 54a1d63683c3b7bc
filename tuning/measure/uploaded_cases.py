"""Keeps a study's inputs and right outputs in the GPU's worker, and uploads them again after a fault."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from coopbench.primitives.targets import Target
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.candidate import Candidate
from coopbench.tuning.workers.fork_server import WorkerError

from . import bench
from .cases import Case
from .gpu_worker import GpuWorker
from .untuned_outputs import Outputs

T = TypeVar("T")
Build = Callable[[Knobs], tuple[Trial, Candidate | None]]

#: Until a study has a best time to go by, a kernel counts as hung after this.
FIRST_TIMEOUT_S = 30
UPLOAD_TIMEOUT_S = 300


class UntunedCall(NamedTuple):
    """The configuration whose outputs are the right ones, for a workload that has no reference."""

    workload_name: str
    knobs: Knobs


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
        self._may_nudge = True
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
        if self._untuned:
            self._learn_outputs(list(cases), self._untuned, build)

    def ensure_reference(self, case: Case, knobs: Knobs) -> None:
        """Upload the case's right output for these knobs, unless the worker has it. It may depend on the tile."""
        if self._untuned:
            return
        name = self.name_of(case)
        key = case.reference_key(knobs)
        if name not in self._reference_keys or self._reference_keys[name] != key:
            self.call(bench.on_bench, name, "expect", case.expected(knobs), timeout=UPLOAD_TIMEOUT_S)
            self._reference_keys[name] = key

    def _learn_outputs(self, cases: Sequence[Case], untuned: UntunedCall, build: Build) -> None:
        """Have the worker take the untuned call's outputs as the right ones. If that fails, the study ends."""
        call = f"the untuned call of {untuned.workload_name}"
        # Until this has succeeded, no thread may take the worker to be ready.
        self._has_inputs = False
        trial, candidate = build(untuned.knobs)
        if candidate is None:
            raise RuntimeError(f"{call} could not be built: {trial.reason}")
        for case in cases:
            program = case.program(candidate, untuned.knobs)
            arguments = self.name_of(case), "learn", program, case.tolerance, self._may_nudge
            try:
                self.untuned_outputs = self.call(bench.on_bench, *arguments, timeout=FIRST_TIMEOUT_S, in_turn=True)
            except WorkerError as error:
                if not self._may_nudge:
                    raise RuntimeError(f"{call} failed on {self._target.gpu}: {error}") from None
                # The nudge may be to blame, as when it is to a lock or an index that the kernel reads.
                self._may_nudge = False
                self.ensure_inputs(build)
                return
            if fault := self.untuned_outputs.fault:
                raise RuntimeError(f"{call} cannot be the reference: {_explained(fault)}")
        self._has_inputs = True


def _explained(fault: str) -> str:
    if " is wrong: " not in fault:
        return f"{fault}."
    return (
        f"its outputs differ from run to run. In a second run, {fault}. "
        "Give autotune a wider rtol= or atol=, or a reference= for the outputs that do not vary."
    )
