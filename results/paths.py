"""Where tables, trial records and compiled code live."""

import os
from pathlib import Path

import platformdirs

SHIPPED_TABLES = Path(__file__).parent / "tables"
SHIPPED_TRIALS = Path(__file__).parent / "trials"


def _home() -> Path | None:
    home = os.environ.get("COOPBENCH_HOME")
    return Path(home).expanduser().absolute() if home else None


def data_dir() -> Path:
    return _home() or platformdirs.user_data_path("coopbench")


def tables_dir() -> Path:
    return data_dir() / "tables"


def trials_dir() -> Path:
    return data_dir() / "trials"


def studies_dir() -> Path:
    return data_dir() / "studies"


def cache_dir() -> Path:
    home = _home()
    return home / "cache" if home else platformdirs.user_cache_path("coopbench")
