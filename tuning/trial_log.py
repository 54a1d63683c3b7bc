"""Keeps a study on disk as it goes, as trial records and as an Optuna study, so that it can be continued."""

import fcntl
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Self

from optuna.distributions import BaseDistribution

from coopbench.results import paths
from coopbench.results.records import Study, Trial, file_stem, read_records, record_line

from .effort import Settings
from .optuna_storage import Mirror, database, new_journal


class TrialLog:
    """Continues the latest study with this `identity`, unless another process has it or none of it worked.

    Attributes:
        earlier: The trials that it had.
    """

    def __init__(self, workload: str, identity: str, settings: Settings) -> None:
        folder, stem = paths.trials_dir(), f"{file_stem(workload)}{identity}"
        self.earlier: list[Trial] = []
        self._file: IO[bytes] | None = None
        self._mirror: Mirror | None = None
        self._database = settings.storage
        self.path = folder / f"{stem}-{uuid.uuid4().hex[:6]}.jsonl"
        if not settings.fresh and (found := list(folder.glob(f"{stem}-*.jsonl"))):
            self._reopen(max(found, key=lambda path: path.stat().st_mtime_ns))

    @property
    def journal(self) -> Path:
        return paths.studies_dir() / f"{self.path.stem}.log"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._mirror:
            self._mirror.close()
        if self._file:
            self._file.close()

    def begin(self, study: Study, distributions: Mapping[str, BaseDistribution]) -> None:
        """Write the header if the study is new, and make the Optuna study afresh from the records. Only once."""
        if self._mirror:
            return
        if self._file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("ab", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(record_line(study))
        storage = database(self._database) if self._database else new_journal(self.journal)
        self._mirror = Mirror(storage, self.path.stem, study, distributions, self.earlier)

    def add(self, trial: Trial) -> None:
        assert self._file
        assert self._mirror
        self._file.write(record_line(trial))
        if not trial.final:
            self._mirror.add(trial)

    def _reopen(self, path: Path) -> None:
        file = path.open("ab", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _, trials = read_records(path)
        except (BlockingIOError, ValueError):
            trials = []
        # A finalist that failed its last check stays failed.
        failed = {trial.key: trial for trial in trials if trial.status != "ok"}
        trials = [failed.get(trial.key, trial) for trial in trials if not trial.final]
        if not any(trial.status == "ok" for trial in trials):
            file.close()
            return
        file.truncate(path.read_bytes().rfind(b"\n") + 1)  # A kill may have cut the last line short.
        self.path, self._file, self.earlier = path, file, trials
