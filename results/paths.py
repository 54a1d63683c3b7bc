"""Where tables, trial records and compiled code live."""

import os
from pathlib import Path

import platformdirs

SHIPPED_TABLES = Path(__file__).parent / "tables"
SHIPPED_TRIALS = Path(__file__).parent / "trials"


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


def _default_cache_dir() -> Path:
    home = _from_environment("COOPBENCH_HOME")
    return home / "cache" if home else platformdirs.user_cache_path("coopbench")
