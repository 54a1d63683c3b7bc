"""The shipped records of benchmarks, and the ways in which figures.py writes their numbers."""

import ast
import functools
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from coopbench.results.archive import shipped_files
from coopbench.results.records import OURS, Study, Trial, read_records
from coopbench.results.reports.noise import SLOWER, verdict_on

H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
WHOLE = 1 << 26
NAMES = {"argsort": "Sort with indices", "sort": "Sort of keys", "topk": "Top-k", "softmax": "Softmax"}
NAMES |= {"scan": "Scan", "reduce": "Sum", "kth": "Median"}
LIBRARIES = ("CUB", "PyTorch", "CuPy", "Triton", "torch.compile")
ABSENT = "\N{EN DASH}"


class Point:
    """One record. Its axes are its attributes. A peer's name stands for the fastest entrant whose name starts so."""

    def __init__(self, study: Study, trials: Sequence[Trial]) -> None:
        problem = study.problem
        self.study = study
        self._axes = study.point or {"operation": problem.workload[4:], "dtype": problem.dtype, "size": problem.size}
        self._trials = sorted((trial for trial in trials if trial.time_ms), key=lambda trial: trial.cost)
        self.ours = next(trial for trial in self._trials if trial.entrant == OURS)
        self.us = 1000 * self.ours.cost

    @property
    def share(self) -> float:
        """Of memcpy's speed."""
        return self.study.bytes_moved / self.us / 1000 / self.study.memcpy_gb_per_s

    def __getattr__(self, axis: str) -> Any:
        return self._axes[axis]

    def peer(self, *names: str) -> Trial | None:
        return next((trial for trial in self._trials if trial.entrant.startswith(names)), None)

    def speed_up(self, *names: str) -> float:
        return self.peer(*names).cost / self.ours.cost

    def loses_to(self, name: str) -> bool:
        return bool(peer := self.peer(name)) and verdict_on(vars(self.ours), vars(peer)) == SLOWER

    def cell(self, name: str, format_ms: Callable[[float], str] = lambda ms: number(1000 * ms)) -> str:
        """A peer's time, which is bold if we lose to it."""
        text = format_ms(peer.cost) if (peer := self.peer(name)) else ABSENT
        return f"**{text}**" if name in LIBRARIES and self.loses_to(name) else text

    def __str__(self) -> str:
        """The axes in words, but for those that say nothing."""
        usual = {"k": 0, "is_sorted": True, "pattern": "random", "axis": -1, "permutation": "None", "flag": "bool"}
        wording = {
            "operation": lambda value: NAMES.get(value, value),
            "shape": lambda value: " × ".join(map("{:,}".format, ast.literal_eval(value))),
            "size": lambda value: "whole" if value == WHOLE else f"rows of {value:,}",
            "is_sorted": lambda value: "unsorted",
            "permutation": lambda value: f"permuted {value}",
            "axis": lambda value: "all axes" if value == "None" else f"axis {value}",
        }

        def worded(axis: str, value: Any) -> str:
            plain = value if isinstance(value, str) else f"{axis.replace('_', ' ')} = {value:,}"
            return wording[axis](value) if axis in wording else plain

        return ", ".join(worded(axis, value) for axis, value in self._axes.items() if usual.get(axis) != value)


@functools.cache
def _shipped() -> list[Point]:
    records = map(read_records, shipped_files("bench+*"))
    return sorted((Point(*each) for each in records), key=lambda point: _in_natural_order(str(point._axes)))


def _in_natural_order(text: str) -> list[Any]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def points(benchmark: str, gpu: str = H200, **axes: Any) -> list[Point]:
    """Those of the benchmarks whose names start so."""
    found = [each for each in _shipped() if each.study.gpu == gpu and each.study.problem.workload.startswith(benchmark)]
    return [point for point in found if all(getattr(point, axis) == value for axis, value in axes.items())]


def grouped(items: Iterable[Point], key: Callable[[Point], Any]) -> dict[Any, list[Point]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in (headings, *rows))
    return "\n".join([head, "|" + "---|" * len(headings), *body])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def span(values: Iterable[float], show: Callable[[float], str] = number) -> str:
    ends = sorted(values)
    return " to ".join(dict.fromkeys([show(ends[0]), show(ends[-1])]))


def mean_speed_up(among: Iterable[Point], *peers: str) -> str:
    return number(statistics.geometric_mean(point.speed_up(*peers) for point in among))
