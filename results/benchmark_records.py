"""Writes the records of a benchmark: a file for each point, with a trial for each entrant. It needs no GPU."""

import math
import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import paths
from .entries import Problem
from .records import Study, Trial, file_stem, record_line
from .writing import replace_file

#: The `code` of a problem that `cb.bench` timed. Its entrants are any callables, which have no fingerprint.
BENCH = "bench"
#: The entrants at each shape of a span: what ran before its study, what runs now, and the best that was timed there.
BEFORE, AFTER, BEST = "before", "after", "best candidate"


def point_text(point: Mapping[str, Any]) -> str:
    """As in "rows=64, width=1000"."""
    return ", ".join(f"{axis}={value}" for axis, value in point.items())


def recordable_point(point: Mapping[str, Any]) -> dict[str, Any]:
    return {axis: _recordable(value) for axis, value in point.items()}


def _recordable(value: Any) -> Any:
    """An axis's value as a record holds it. Text must be the same in every run, so it has no address."""
    if type(value) in (bool, str) or (type(value) in (int, float) and math.isfinite(value) and abs(value) < 2**63):
        return value
    return getattr(value, "__name__", None) or re.sub(r"\Atorch\.| at 0x[\da-f]+", "", str(value))


def problem_at(name: str, point: Mapping[str, Any], dtype: str, item_bytes: int) -> Problem:
    """Each point is a problem of its own, so its `arguments` spell the point. The dtype is the first array's."""
    return Problem(name, dtype, item_bytes, code=BENCH, arguments=point_text(point) or None)


def save_point(study: Study, trials: Sequence[Trial], folder: Path | None = None) -> Path:
    """Write one point's file, by default among this machine's records. The first entrant's trial comes first.

    Example:
        >>> point = {"rows": 64, "width": 1000}
        >>> study = Study(
        ...     problem=problem_at("softmax", point, "float32", 4), point=point, first_entrant="mine", cache="cold",
        ...     source="measured", arch="sm_90", gpu="NVIDIA H200", versions={}, items=64_000, run=new_run(),
        ... )
        >>> save_point(study, [Trial(knobs={}, entrant="mine", time_ms=0.004, spread=0.01, samples=21)])
    """
    name = f"bench+{file_stem(study.problem.workload)}{study.run}-{uuid.uuid4().hex[:8]}.jsonl"
    path = (folder or paths.trials_dir()) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, record_line(study) + b"".join(map(record_line, trials)))
    return path
