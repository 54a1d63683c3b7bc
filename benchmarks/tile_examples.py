"""Three examples as tile kernels, untuned and after a quick `tune_on`, beside their twins on the wrappers.

The twins have the knobs that were chosen for them, in their source or in examples/tuned.json. Needs a GPU and PyTorch.
Name some examples to run only those.
"""

import ast
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from common import report
from contests import OURS, Contest, Times, measure
from tuned_launch import UNTUNED, tuned

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
WRAPPERS = "wrappers"
MOST_TIME_RATIO = 1.05
#: An example's functions that only try out its kernel.
CHECKS = "inputs", "reference", "main"


def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def beside_twin(kernel: Any, twin: Any, programs: int, inputs: list[Any]) -> Contest:
    return Contest({OURS: tuned(kernel, programs, *inputs), UNTUNED: kernel[programs], WRAPPERS: twin}, inputs)


class Sampling(NamedTuple):
    rows: int
    width: int

    def contest(self) -> Contest:
        logits = (3 * torch.randn(self, device="cuda")).bfloat16()
        uniforms = torch.rand(self.rows, device="cuda")
        inputs = [logits, 50, 0.9, 0.8, uniforms, uniforms.int()]
        return beside_twin(
            example("tile_sampler")["sample"], example("sampler")["sample"][self.rows], self.rows, inputs
        )


class Recurrence(NamedTuple):
    rows: int
    width: int

    def contest(self) -> Contest:
        kernel, twin = (example(name)["linear_recurrence"] for name in ("tile_linear_recurrence", "linear_recurrence"))
        a, b = 1 - torch.rand(self, device="cuda") / 10, torch.randn(self, device="cuda")
        return beside_twin(kernel, twin, self.rows, [a, b, torch.zeros_like(a)])


class Quantising(NamedTuple):
    rows: int
    width: int

    def contest(self) -> Contest:
        wrappers = example("quantize")
        load = wrappers["load"]
        twin = wrappers["quantize"][-(-self.rows * load.threads_per_warp // load.threads_per_block)]
        x = torch.randn(self.rows * self.width, device="cuda")
        inputs = [x, torch.zeros_like(x, dtype=torch.int8), x.new_zeros(self.rows)]
        return beside_twin(example("tile_quantize")["quantize"], twin, self.rows, inputs)


#: By the name of the example on the wrappers. That of its twin starts with "tile_".
BENCHMARKS: dict[str, list[Any]] = {
    "sampler": [Sampling(64, 128_256), Sampling(256, 151_936)],
    "linear_recurrence": [Recurrence(8192, 8192)],
    "quantize": [Quantising(1 << 19, 128)],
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
        yield f"{case}: at most {MOST_TIME_RATIO} times the time on the wrappers", ratio <= MOST_TIME_RATIO
    for name in BENCHMARKS:
        ours, theirs = kernel_lines(f"tile_{name}"), kernel_lines(name)
        print(f"{name}: {ours} lines as a tile kernel, {theirs} on the wrappers")
        yield f"{name}: half the lines", 2 * ours <= theirs


if __name__ == "__main__":
    report(measure({f"tile_{name}": BENCHMARKS[name] for name in sys.argv[1:] or BENCHMARKS}, targets))
