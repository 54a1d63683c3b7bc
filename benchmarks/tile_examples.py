"""Times three examples as tile kernels, beside their twins on the wrappers. Needs a GPU and PyTorch.

With `--tune`, each side that can be tuned first gets a short `tune_on`.
"""

import argparse
import ast
import atexit
import functools
import runpy
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from common import report
from contests import OURS, Contest, Times, compile_ahead, measure

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
WRAPPERS = f"{OURS}, wrappers"
MOST_TIME_RATIO = 1.05
#: An example's functions that only try out its kernel.
CHECKS = "inputs", "reference", "main"


@functools.cache
def example(name: str) -> dict[str, Any]:
    """It is run from a copy, since tuning writes to an example's own table."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    shutil.copy(EXAMPLES / "tuned.json", folder)
    return runpy.run_path(str(shutil.copy(EXAMPLES / f"{name}.py", folder)))


class Sampling(NamedTuple):
    rows: int
    width: int

    def contest(self) -> Contest:
        ours, theirs = (example(name)["sample"][self.rows] for name in ("tile_sampler", "sampler"))
        logits = (3 * torch.randn(self, device="cuda")).bfloat16()
        uniforms = torch.rand(self.rows, device="cuda")
        return Contest({OURS: ours, WRAPPERS: theirs}, [logits, 50, 0.9, 0.8, uniforms, uniforms.int()])


class Recurrence(NamedTuple):
    rows: int
    width: int

    def contest(self) -> Contest:
        ours = example("tile_linear_recurrence")["linear_recurrence"][self.rows]
        theirs = example("linear_recurrence")["linear_recurrence"]
        a, b = 1 - torch.rand(self, device="cuda") / 10, torch.randn(self, device="cuda")
        return Contest({OURS: ours, WRAPPERS: theirs}, [a, b, torch.zeros_like(a)])


class Quantising(NamedTuple):
    groups: int

    def contest(self) -> Contest:
        tiles, wrappers = example("tile_quantize"), example("quantize")
        load = wrappers["load"]
        blocks = -(-self.groups * load.threads_per_warp // load.threads_per_block)
        entrants = {OURS: tiles["quantize"][self.groups], WRAPPERS: wrappers["quantize"][blocks]}
        x = torch.randn(self.groups * tiles["GROUP"], device="cuda")
        return Contest(entrants, [x, torch.zeros_like(x, dtype=torch.int8), x.new_zeros(self.groups)])


#: By the name of the example on the wrappers. That of its twin starts with "tile_".
BENCHMARKS: dict[str, list[Any]] = {
    "sampler": [Sampling(64, 128_256), Sampling(256, 151_936)],
    "linear_recurrence": [Recurrence(8192, 8192)],
    "quantize": [Quantising(1 << 19)],
}


def kernel_lines(name: str) -> int:
    """The lines of an example's kernel and of what sets it up, without blank lines, comments and docstrings."""
    source = (EXAMPLES / f"{name}.py").read_text()
    numbers: set[int] = set()
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Assign):
            numbers |= _line_numbers(statement)
        elif isinstance(statement, ast.FunctionDef) and statement.name not in CHECKS:
            numbers = numbers.union(*map(_line_numbers, [statement, *statement.decorator_list]))
            if ast.get_docstring(statement):
                numbers -= _line_numbers(statement.body[0])
    texts = (line.strip() for number, line in enumerate(source.splitlines(), 1) if number in numbers)
    return sum(1 for text in texts if text and not text.startswith("#"))


def _line_numbers(node: Any) -> set[int]:
    return set(range(node.lineno, node.end_lineno + 1))


def targets(times: Mapping[Any, Times]) -> Iterator[tuple[str, bool]]:
    for case, each in times.items():
        ratio = each[OURS] / each[WRAPPERS]
        print(f"{case}: {each[OURS]:.1f} µs as a tile kernel, {each[WRAPPERS]:.1f} µs on the wrappers, {ratio:.3f}")
        yield f"{case}: at most {MOST_TIME_RATIO} times the time on the wrappers", ratio <= MOST_TIME_RATIO
    for name in BENCHMARKS:
        ours, theirs = kernel_lines(f"tile_{name}"), kernel_lines(name)
        print(f"{name}: {ours} lines as a tile kernel, {theirs} on the wrappers")
        yield f"{name}: half the lines", 2 * ours <= theirs


def tune(case: Any, seconds: float) -> None:
    torch.manual_seed(0)
    contest = case.contest()
    for entrant in contest.entrants.values():
        if hasattr(entrant, "tune_on"):
            entrant.tune_on(*contest.inputs, effort="quick", time_budget=seconds or None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--time-budget", type=float, default=6, help="seconds for each search; 0 is the quick effort")
    options = parser.parse_args()
    cases = [case for each in BENCHMARKS.values() for case in each]
    if options.tune:
        for case in cases:
            tune(case, options.time_budget)
    else:
        compile_ahead(cases)
    report(measure({f"tile_{name}": each for name, each in BENCHMARKS.items()}, targets))


if __name__ == "__main__":
    main()
