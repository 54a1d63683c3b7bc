"""A copy of a study for Optuna's tools: in a journal file, or in a database."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import BaseStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage

from coopbench.results.records import Study, Trial

from .search.loop import as_optuna_trial, quiet_optuna

_CONNECT_S = 10


class _NoLock:
    """The records' lock covers the journal too. Optuna's own would outlive a killed process."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def new_journal(path: Path) -> BaseStorage:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return JournalStorage(JournalFileBackend(str(path), _NoLock()))  # type: ignore[arg-type]


def without_password(url: str) -> str:
    return str(_parsed(url).set(query={}))


@functools.cache
def database(url: str) -> BaseStorage:
    """Connect, and make Optuna's tables if they are not there."""
    parsed, options = _parsed(url), dict[str, Any](pool_pre_ping=True)
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        # SQLAlchemy's own choice of driver depends on its version.
        parsed = parsed if "+" in parsed.drivername else parsed.set(drivername="postgresql+psycopg")
        options["connect_args"] = {"connect_timeout": _CONNECT_S}
    try:
        return RDBStorage(parsed.render_as_string(hide_password=False), options)
    except ImportError:
        raise RuntimeError('--storage needs a driver. For PostgreSQL, install coopbench with ".[postgres]".') from None
    except Exception as error:
        raise RuntimeError(f"cannot use the database at {without_password(url)}: {_cause(error)}") from None


def _parsed(url: str) -> Any:
    from sqlalchemy import exc, make_url

    try:
        return make_url(url)
    except (exc.ArgumentError, ValueError):
        raise ValueError("--storage is not a database's URL. Write it like postgresql://user@host/name.") from None


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0]


class Mirror:
    """Replaces the study of that name. It writes in the background, since a database is slower than the search."""

    def __init__(
        self,
        storage: BaseStorage,
        name: str,
        study: Study,
        distributions: Mapping[str, BaseDistribution],
        earlier: Sequence[Trial],
    ) -> None:
        self._distributions, self._writer = distributions, ThreadPoolExecutor(1)
        self._error: Exception | None = None
        self._write(self._create, storage, name, study)
        for trial in earlier:
            self.add(trial)

    def add(self, trial: Trial) -> None:
        self._write(lambda: self._optuna.add_trial(as_optuna_trial(trial, self._distributions)))

    def close(self) -> None:
        self._writer.shutdown()
        if self._error:
            warnings.warn(
                f"the Optuna study is incomplete: {_cause(self._error)}. The trial records are whole, "
                "and the same command without --fresh completes it.",
                stacklevel=2,
            )

    def _create(self, storage: BaseStorage, name: str, study: Study) -> None:
        with contextlib.suppress(KeyError):
            optuna.delete_study(study_name=name, storage=storage)
        with quiet_optuna():
            self._optuna = optuna.create_study(study_name=name, storage=storage, direction="minimize")
        for key, value in {**study.problem._asdict(), "gpu": study.gpu, "arch": study.arch, "run": study.run}.items():
            self._optuna.set_user_attr(key, value)

    def _write(self, function: Callable[..., None], *args: Any) -> None:
        def attempt() -> None:
            try:
                if not self._error:
                    function(*args)
            except Exception as error:
                self._error = error

        self._writer.submit(attempt)
