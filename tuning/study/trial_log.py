"""Writes a study to disk trial by trial, so that it can be resumed after a kill."""

import fcntl
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

from optuna.distributions import BaseDistribution

from coopbench.primitives.build.identity import fingerprint
from coopbench.primitives.machine.targets import Target
from coopbench.results import paths
from coopbench.results.entries import Problem
from coopbench.results.records import Study, Trial, file_stem, read_records, record_line
from coopbench.results.writing import naming_the_unwritable
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.measure.runner import versions
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.workload.workload import Workload

from .optuna_storage import OptunaMirror, database, new_journal

_AFTER_A_FAILED_WRITE = "The trials that were written are kept. Mend that, and run the same command without --fresh."


def study_identity(workload: Workload, problem: Problem, case: Case, target: Target, method: object) -> str:
    """A hash that is equal for two studies if one may resume the other. `method` says how they search."""
    callbacks = workload.make, workload.reference, workload.grid, workload.shared_bytes, *workload.constraints
    functions = [callback.function for callback in callbacks if callback]
    inputs = workload.inputs.function if workload.inputs and not workload.call else repr(case.layout)
    task = tuple(problem), functions, inputs, workload.rtol, workload.atol, *workload.call_details
    return fingerprint(task, (target.name, target.arch.name, versions(target)), method)


def open_mirror(
    name: str, study: Study, distributions: Mapping[str, BaseDistribution], database_url: str | None
) -> OptunaMirror:
    """In the database if there is one, and otherwise in a journal."""
    if database_url:
        return OptunaMirror(database(database_url), name, study, distributions)
    journal = paths.studies_dir() / f"{name}.log"
    with naming_the_unwritable(journal, _AFTER_A_FAILED_WRITE):
        return OptunaMirror(new_journal(journal), name, study, distributions)


class TrialLog(AbstractContextManager["TrialLog"]):
    """A study's trial records, with a copy for Optuna's tools. The file is locked while the log is open.

    The log resumes the latest study that has this `identity`. It starts a new one if the settings say `fresh`, if
    another process has that study open, or if it is read-only or has no trial that succeeded.

    Attributes:
        path: The file of trial records.
        resumed: The trials of the study that is resumed, without its finals.
    """

    def __init__(self, workload: str, identity: str, settings: Settings) -> None:
        folder = paths.trials_dir()
        stem = f"{file_stem(workload)}{identity}"
        self.path = folder / f"{stem}-{uuid.uuid4().hex[:6]}.jsonl"
        self.resumed: list[Trial] = []
        self._file: IO[bytes] | None = None
        self._mirror: OptunaMirror | None = None
        self._database_url = settings.storage
        if not settings.fresh and (candidates := list(folder.glob(f"{stem}-*.jsonl"))):
            self._try_to_resume(max(candidates, key=lambda path: path.stat().st_mtime_ns))

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if self._mirror:
                # After an error the records may be incomplete too, and that error is the one to report.
                self._mirror.close(warn=error_type is None)
        finally:
            if self._file:
                self._file.close()

    def ensure_open(self, study: Study, distributions: Mapping[str, BaseDistribution] | None) -> None:
        """Write the header if the study is new, and rebuild the Optuna study. Later calls do nothing.

        The shapes of a span have no `distributions`, and no Optuna study of their own.
        """
        if self._file is None:
            self._start_file(study)
        if distributions is not None and not self._mirror:
            self._mirror = open_mirror(self.path.stem, study, distributions, self._database_url)
            for trial in self.resumed:
                self._mirror.add(trial)

    def add(self, trial: Trial) -> None:
        """Append a trial, after `ensure_open`. Finals stay out of the Optuna study, which has each point once."""
        self._append(trial)
        if self._mirror and not trial.final:
            self._mirror.add(trial)

    def _start_file(self, study: Study) -> None:
        with naming_the_unwritable(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("ab", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            self._append(study)
        except OSError:
            # Every later report would warn of a file that has no header.
            self.path.unlink()
            raise

    def _append(self, record: Study | Trial) -> None:
        """If this fails, part of a line may stay in the file. Readers leave it out, as they do after a kill."""
        assert self._file
        unwritten = record_line(record)
        with naming_the_unwritable(self.path, _AFTER_A_FAILED_WRITE):
            # On a disk that is nearly full, a write takes only some of the bytes and raises nothing.
            while unwritten:
                written = self._file.write(unwritten)
                unwritten = unwritten[written:]

    def _try_to_resume(self, path: Path) -> None:
        try:
            file = path.open("ab", buffering=0)
        except PermissionError:
            return
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _, recorded = read_records(path)
        except (BlockingIOError, ValueError):
            recorded = []
        # A configuration that passed in the search but failed in the finals counts as failed.
        failures = {trial.key: trial for trial in recorded if trial.status != "ok"}
        trials = [failures.get(trial.key, trial) for trial in recorded if not trial.final]
        if not any(trial.status == "ok" for trial in trials):
            file.close()
            return
        # A kill may have cut the last line short, and the next trial must start on a line of its own.
        file.truncate(path.read_bytes().rfind(b"\n") + 1)
        self.path = path
        self.resumed = trials
        self._file = file
