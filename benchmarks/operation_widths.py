"""Holds `cb.ops` to its targets over widths, with functions, and in cold loops. Needs a GPU, PyTorch and Triton.

The targets of `folds` and of the top 16 are for an H200, and that of the top 512 is for an H100.
The cold loops share the host with the compiling for any other part, so name `cold` alone for their best figures.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import NamedTuple

import cold_loops
import torch
from common import report
from contests import OURS, Contest, measure
from tensor_calls import Call

import coopbench as cb

ITEMS = 1 << 26
PARTS = "folds", "topk", "functions", "cold"
FOLDS = "reduce", "scan", "softmax"
DTYPES = "bfloat16", "float32"
NARROW_WIDTHS = 8, 13, 24, 40, 64, 77, 100
WIDTHS = *NARROW_WIDTHS, 160, 255, 384, 600, 1001, 1536, 2500, 4096, 5001, 7168, 12_288, 20_001, 30_000
#: Before the kernels were written in tiles: the top 16's share of the memory's speed, and the top 512's µs.
EARLIER_TOP_16, EARLIER_TOP_512 = 0.20, 283
_LEAST_TOP_16_WIDTH = 40
_TOP_512 = Call("topk", "float32", (4096, 4096), 512)
_THRESHOLD, _K = 0.5, 100
_MOST_PROCESSES = 16


class Fold(NamedTuple):
    operation: str
    dtype: str
    width: int

    def contest(self):
        from width_peers import in_triton

        x = torch.randn(ITEMS // self.width, self.width, dtype=getattr(torch, self.dtype), device="cuda")
        ours = functools.partial(getattr(cb.ops, self.operation), axis=-1)
        return Contest({OURS: ours, "Triton": functools.partial(in_triton, self.operation)}, [x])


def square(item):
    return item * item


def product(left, right):
    return left * right


def is_large(item):
    return item > _THRESHOLD


#: Our call and PyTorch's, on an array of one row or two.
PLAIN = {
    "sum": (lambda x: cb.ops.reduce(x[0]), lambda x: x[0].sum()),
    "sum of two": (lambda x: cb.ops.reduce(x), lambda x: x.sum()),
    "max": (lambda x: cb.ops.reduce(x[0], "max"), lambda x: x[0].max()),
    "top-k": (lambda x: cb.ops.topk(x[0], _K)[0], lambda x: x[0].topk(_K).values),
    "running sum": (lambda x: cb.ops.scan(x[0]), lambda x: x[0].cumsum(0)),
}
#: The same, and which plain work moves the same bytes.
FUSED = {
    "sum of squares": (lambda x: cb.ops.reduce(x[0], map=square), lambda x: x[0].square().sum(), "sum"),
    "dot product": (lambda x: cb.ops.reduce((x[0], x[1]), map=product), lambda x: x[0] @ x[1], "sum of two"),
    "count": (lambda x: cb.ops.reduce(x[0], map=is_large), lambda x: is_large(x[0]).sum(), "sum"),
    "top-k of abs": (lambda x: cb.ops.topk(x[0], _K, key=abs)[0], lambda x: x[0][x[0].abs().topk(_K)[1]], "top-k"),
    "reverse running sum": (
        lambda x: cb.ops.scan(x[0], reverse=True),
        lambda x: x[0].flip(0).cumsum(0).flip(0),
        "running sum",
    ),
    "argmax": (lambda x: cb.ops.argmax(x[0]), lambda x: x[0].argmax(), "max"),
}


class Work(NamedTuple):
    work: str

    def contest(self):
        ours, pytorch, *_ = (PLAIN | FUSED)[self.work]
        x = torch.randn(2 if self.work in ("sum of two", "dot product") else 1, ITEMS, device="cuda")
        if "running" in self.work:
            # These sums are exact in any order.
            x = x.sign()
        elif "sum" in self.work or self.work == "dot product":
            x = x.abs()
        return Contest({OURS: ours, "PyTorch": pytorch}, [x])


def fold_targets(times):
    for operation, dtype in dict.fromkeys(case[:2] for case in times):
        own = {case.width: each for case, each in times.items() if case[:2] == (operation, dtype)}
        shares = [each.ceiling_share for each in own.values()]
        mean, least, name = statistics.geometric_mean(shares), min(shares), f"{operation} of {dtype}"
        print(f"{name}: {mean:.2f} of the memory's speed as a geometric mean, and {least:.2f} at the least")
        yield f"{name}: 0.85 of the memory's speed as a geometric mean", mean >= 0.85
        for width, each in own.items():
            yield f"{name} at {width}: 0.55 of the memory's speed", each.ceiling_share >= 0.55
            yield f"{name} at {width}: 0.95 of Triton's speed", each.speed_up("Triton") >= 0.95


def topk_targets(times):
    def share_of_input(call):
        """A bfloat16 key has 2 bytes, and its index 8."""
        return times[call].ceiling_share * call.shape[1] / (call.shape[1] + 5 * call.k)

    if shares := [share_of_input(call) for call in times if call != _TOP_512]:
        mean = statistics.geometric_mean(shares)
        print(f"Top 16: its input at {mean:.2f} of the memory's speed as a geometric mean, {min(shares):.2f} at least")
        yield "top 16: 1.5 times its earlier speed", mean >= 1.5 * EARLIER_TOP_16
    yield "top 512: 1.5 times its earlier speed", times[_TOP_512][OURS] <= EARLIER_TOP_512 / 1.5


def function_targets(times):
    for work, (*_, plain) in FUSED.items():
        if Work(work) in times:
            ratio = times[Work(work)][OURS] / times[Work(plain)][OURS]
            print(f"{work}: {ratio:.2f} times the time of the {plain}")
            yield f"{work}: within 10% of the {plain}", ratio <= 1.1


def cold_targets(stalls):
    for operation, seconds in stalls.items():
        print(f"Cold {operation}: {len(seconds)} stalls, {sum(seconds):.1f} s in all")
        yield f"cold {operation}: 25 s of stalls in all", sum(seconds) <= 25


def _compile(case):
    contest = case.contest()
    for call in contest.entrants.values():
        call(*contest.inputs)
    torch.cuda.empty_cache()


def _parsed():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. By default, all.")
    parser.add_argument("--operation", nargs="+", choices=FOLDS, default=FOLDS, help="For `folds`.")
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=DTYPES, help="For `folds`.")
    parser.add_argument("--width", nargs="+", type=int, default=WIDTHS, help="For `folds` and the top 16.")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    return asked


def main():
    asked = _parsed()
    parts, widths = asked.parts or PARTS, asked.width
    folds = [
        Fold(operation, dtype, width) for operation in asked.operation for dtype in asked.dtype for width in widths
    ]
    top_16s = [Call("topk", "bfloat16", (ITEMS // each, each), 16) for each in widths if each >= _LEAST_TOP_16_WIDTH]
    # A release without functions is still timed at the plain work.
    works = [*map(Work, PLAIN | FUSED if hasattr(cb.ops, "argmax") else PLAIN)]
    timed = {
        "folds": (folds, fold_targets),
        "topk": ([*top_16s, _TOP_512], topk_targets),
        "functions": (works, function_targets),
    }
    timed = {part: each for part, each in timed.items() if part in parts}

    loops = cold_loops.OPERATIONS if "cold" in parts else ()
    builders = max(min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) - len(loops), 1)
    with ThreadPoolExecutor() as waiters, ProcessPoolExecutor(builders, multiprocessing.get_context("spawn")) as pool:
        stalls = waiters.map(cold_loops.stalls_from_cold, loops)
        list(pool.map(_compile, [case for cases, _ in timed.values() for case in cases]))
        results = list(cold_targets(dict(zip(loops, stalls, strict=True))))
    for part, (cases, targets) in timed.items():
        results += measure({f"widths_{part}": cases}, targets)
    report(results)


if __name__ == "__main__":
    main()
