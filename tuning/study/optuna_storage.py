"""Keeps a copy of a study for Optuna's tools, in a journal file or in a database.

The tuner never reads the copy. It resumes from the trial records, and builds the copy again from them.
"""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import BaseStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from coopbench.results.records import Study, Trial
from coopbench.tuning.search.samplers.base import create_study

if TYPE_CHECKING:
    from sqlalchemy import URL

_CONNECT_TIMEOUT_S = 10
_QUERY_START = re.compile(r"\?\w+=")


class OptunaMirror:
    """An Optuna study that follows the trial records, and replaces any study of that name in the storage.

    A thread does the writing, since a database is slower than the search. After a write has failed, the later ones
    are skipped and `close` warns.
    """

    def __init__(
        self, storage: BaseStorage, name: str, study: Study, distributions: Mapping[str, BaseDistribution]
    ) -> None:
        self._distributions = dict(distributions)
        self._writer = ThreadPoolExecutor(1)
        self._error: Exception | None = None
        self._writer.submit(self._attempt, self._create, storage, name, study)

    def add(self, trial: Trial) -> None:
        self._writer.submit(self._attempt, self._add, trial)

    def close(self, *, warn: bool = True) -> None:
        """Wait for the writes that are queued. With `warn`, say so if one of them failed."""
        self._writer.shutdown()
        if self._error and warn:
            warnings.warn(
                f"the Optuna study is incomplete: {_root_cause(self._error)}. The trial records are whole, "
                "and the same command without --fresh completes it.",
                stacklevel=2,
            )

    def _create(self, storage: BaseStorage, name: str, study: Study) -> None:
        with contextlib.suppress(KeyError):
            optuna.delete_study(study_name=name, storage=storage)
        self._optuna_study = create_study(study_name=name, storage=storage)
        attributes = {**study.problem._asdict(), "gpu": study.gpu, "arch": study.arch, "run": study.run}
        for key, value in attributes.items():
            self._optuna_study.set_user_attr(key, value)

    def _add(self, trial: Trial) -> None:
        """The knobs become its parameters, and the trial's other fields its user attributes."""
        succeeded = trial.status == "ok"
        copy = optuna.create_trial(
            state=TrialState.COMPLETE if succeeded else TrialState.FAIL,
            value=trial.cost if succeeded else None,
            params=dict(trial.knobs),
            distributions={name: self._distributions[name] for name in trial.knobs},
            user_attrs={name: value for name, value in asdict(trial).items() if value is not None and name != "knobs"},
        )
        self._optuna_study.add_trial(copy)

    def _attempt(self, write: Callable[..., None], *args: object) -> None:
        try:
            if not self._error:
                write(*args)
        except Exception as error:
            self._error = error


class _NoLock:
    """Stands in for the journal's lock file, which a killed process would leave behind.

    The lock on the trial records already keeps other writers away from the journal.
    """

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def new_journal(path: Path) -> BaseStorage:
    """An empty journal, in place of any file at that path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return JournalStorage(JournalFileBackend(str(path), _NoLock()))  # type: ignore[arg-type]


@functools.cache
def database(url: str) -> BaseStorage:
    """Connect, and make Optuna's tables if they are not there."""
    parsed = _parse_url(url)
    engine_options: dict[str, object] = {"pool_pre_ping": True}
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        if "+" not in parsed.drivername:
            # The driver is named, since SQLAlchemy's own choice depends on its version.
            parsed = parsed.set(drivername="postgresql+psycopg")
        engine_options["connect_args"] = {"connect_timeout": _CONNECT_TIMEOUT_S}
    try:
        return RDBStorage(parsed.render_as_string(hide_password=False), engine_options)
    except ImportError:
        raise RuntimeError('--storage needs a driver. For PostgreSQL, install coopbench with ".[postgres]".') from None
    except Exception as error:
        cause = _root_cause(error)
    # A password in the query ends at an `&`, and a driver may quote the rest of it as an option that it does not know.
    for word in re.findall(r"\w+", url.partition("password=")[2]):
        cause = re.sub(rf"\b{word}\b", "***", cause)
    raise RuntimeError(f"cannot use the database at {without_password(url)}: {cause}")


def without_password(url: str) -> str:
    """The URL as it may be printed. SQLAlchemy masks its password, and its query is dropped since that may hold one."""
    return str(_parse_url(url).set(query={}))


def _parse_url(url: str) -> "URL":
    # SQLAlchemy is slow to import, and most studies go into a journal.
    from sqlalchemy import exc, make_url

    escaped = _with_escaped_at_signs(url)
    try:
        return make_url(escaped)
    except (exc.ArgumentError, ValueError):
        raise ValueError("--storage is not a database's URL. Write it like postgresql://user@host/name.") from None


def _with_escaped_at_signs(url: str) -> str:
    """SQLAlchemy ends a password at its first `@`, and would take the rest of it for the host."""
    scheme, separator, rest = url.partition("://")
    before, _, address = rest.rpartition("@")
    user, colon, password = before.partition(":")
    if query := _QUERY_START.search(user):
        rest = rest[: query.start()] + rest[query.start() :].replace("@", "%40")
    elif _QUERY_START.search(password):
        raise ValueError(
            "--storage has an @ after a ?, so it is not clear where its password ends. "
            "Write a ? in the password as %3F, or an @ in the query as %40."
        )
    elif colon and "/" not in user:
        rest = f"{user}:{password.replace('@', '%40')}@{address}"
    return scheme + separator + rest


def _root_cause(error: BaseException) -> str:
    """The first line of the error that led to this one."""
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0]
