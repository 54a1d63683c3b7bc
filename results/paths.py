"""Where tables, trial records and compiled code live."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

SHIPPED_TABLES = Path(__file__).parent / "tables"
SHIPPED_TRIALS = Path(__file__).parent / "trials.tar.xz"
UNWRITABLE_HOME_ADVICE = "Tuning keeps its files there. Set COOPBENCH_HOME to a folder that you can write to."


def _from_environment(variable: str) -> Path | None:
    folder = os.environ.get(variable)
    return Path(folder).expanduser().absolute() if folder else None


def data_dir() -> Path:
    return _from_environment("COOPBENCH_HOME") or platformdirs.user_data_path("coopbench")


def tables_dir() -> Path:
    return data_dir() / "tables"


def trials_dir() -> Path:
    return data_dir() / "trials"


def studies_dir() -> Path:
    return data_dir() / "studies"


def cache_dir() -> Path:
    """The compile cache. It may be read-only, or shared by several homes."""
    return _from_environment("COOPBENCH_CACHE") or _default_cache_dir()


def locks_dir() -> Path:
    """The GPUs' lock files. They ignore `COOPBENCH_CACHE`, since that folder may be read-only."""
    return _default_cache_dir()


def calls_file() -> Path | None:
    """Where the program's calls are to be noted, if anywhere."""
    return _from_environment("COOPBENCH_RECORD")


@contextlib.contextmanager
def not_recording() -> Iterator[None]:
    """Within this, new kernels and processes do not note their calls."""
    saved = os.environ.pop("COOPBENCH_RECORD", None)
    try:
        yield
    finally:
        if saved is not None:
            os.environ["COOPBENCH_RECORD"] = saved


def _default_cache_dir() -> Path:
    home = _from_environment("COOPBENCH_HOME")
    return home / "cache" if home else platformdirs.user_cache_path("coopbench")
