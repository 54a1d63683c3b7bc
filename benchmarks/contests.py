"""Runs a script's cases with `cb.bench`, and holds their times to its targets."""

import importlib.metadata
import multiprocessing
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from common import report

import coopbench as cb
from coopbench.benchmarking.api import Command
from coopbench.benchmarking.peers import with_cub
from coopbench.benchmarking.peers.with_cub import Algorithm
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import current_gpu
from coopbench.results.records import OURS

_MOST_BUILDERS = 16


class Contest(NamedTuple):
    """The arguments of `cb.bench` for one point. Our own entrant comes first."""

    entrants: Mapping[str, Callable[..., Any]]
    inputs: Sequence[Any]
    outputs: Callable[..., Any] | None = None
    cache: str = "warm"
    rounds: int = 11


class Case(Protocol):
    """A named tuple, whose fields are the axes. It may have `algorithms`, which lists those of CUB that it runs."""

    def contest(self) -> Contest: ...


class Times(dict[str, float]):
    """One case's times in µs, by entrant. One that was wrong or failed has NaN, which then misses any target."""

    ceiling_share: float

    def speed_up(self, *peers: str) -> float:
        """Over the fastest entrant whose name starts as one of these does."""
        return min(time for name, time in self.items() if name.startswith(peers)) / self[OURS]


Benchmarks = Mapping[str, Sequence[Case]]
Targets = Callable[[Mapping[Any, Times]], Iterable[tuple[str, bool]]]


def main(benchmarks: Benchmarks, targets: Targets = lambda times: ()) -> None:
    compile_ahead([case for cases in benchmarks.values() for case in cases])
    report(measure(benchmarks, targets))


def measure(benchmarks: Benchmarks, targets: Targets) -> list[tuple[str, bool]]:
    """Prints a table for each benchmark. Gives each target, and whether it is met."""
    times: dict[Case, Times] = {}
    with (command := Command()).running():
        for name, cases in benchmarks.items():
            times |= {case: _times(name, case, point) for case, point in zip(cases, _points(cases), strict=True)}
            command.show(name, command.results[-len(cases) :])
    right = [(f"{case}: {name} is right", time > 0) for case, each in times.items() for name, time in each.items()]
    return [*right, *targets(times)]


def _points(cases: Sequence[Any]) -> list[dict[str, Any]]:
    """A field that has its default in every case is no axis."""
    defaults = cases[0]._field_defaults
    axes = [name for name in cases[0]._fields if any(getattr(each, name) != defaults.get(name, ...) for each in cases)]
    return [{name: getattr(case, name) for name in axes} for case in cases]


def _times(name: str, case: Case, point: Mapping[str, Any]) -> Times:
    torch.manual_seed(0)
    options = case.contest()._asdict()
    entrants, inputs = options.pop("entrants"), options.pop("inputs")
    frame = cb.bench(entrants, lambda **_: inputs, [point], name=name, quiet=True, **options)
    times = Times(zip(frame.entrant, 1000 * frame.time_ms, strict=True))
    times.ceiling_share = frame.ceiling_share[0]
    return times


def compile_ahead(cases: Sequence[Case]) -> None:
    """Fill the compile cache, with a process for each core."""
    algorithms = dict.fromkeys(each for case in cases for each in getattr(case, "algorithms", ()))
    builders = min(len(os.sched_getaffinity(0)), _MOST_BUILDERS)
    with ProcessPoolExecutor(builders, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_compile, [*algorithms, *cases]))


def _compile(subject: Case | Algorithm) -> None:
    if isinstance(subject, Algorithm):
        with_cub.library(subject, current_gpu().arch)
        return
    contest = subject.contest()
    for name, call in contest.entrants.items():
        if name.startswith(OURS):
            call(*contest.inputs)
    torch.cuda.empty_cache()


def newer_cub(name: str, *macros: str) -> Algorithm:
    """From CUB 3.6, on float32. `pip install cuda-cccl==1.2.1` brings its headers."""
    headers = importlib.metadata.distribution("cuda-cccl").locate_file("cuda/cccl/headers/include")
    return Algorithm(name, parse_dtype("float32"), macros, Path(str(headers)))


class Cub:
    """One of CUB's algorithms on tensors, on PyTorch's current stream. It is built when it is first called."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.name = f"CUB {algorithm.name}"
        self._algorithm = algorithm
        self._runner: with_cub.Runner | None = None

    def __call__(self, x: Any, rows: int = 1, k: int = 0, **tensors: Any) -> None:
        self._runner = self._runner or with_cub.Runner(self._algorithm, current_gpu().arch)
        addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
        self._runner(x.numel(), rows, k, torch.cuda.current_stream().cuda_stream, x=x.data_ptr(), **addresses)
