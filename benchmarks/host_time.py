"""The host's time for a warm call of `cb.ops`, beside a plain Numba launch. Needs a GPU, PyTorch and CuPy.

Exits with 1 if a call takes over half of a launch.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
import torch
from numba import cuda

import coopbench as cb

CALLS, ROUNDS = 50, 41
SHAPES = (64, 512), (32768, 2048)
OPERATIONS = {
    "reduce": functools.partial(cb.ops.reduce, axis=-1),
    "scan": functools.partial(cb.ops.scan, axis=-1),
    "sort": cb.ops.sort,
    "topk": functools.partial(cb.ops.topk, k=8),
    "softmax": cb.ops.softmax,
    "reduce, whole array": cb.ops.reduce,
    "scan, whole array": cb.ops.scan,
}


@cuda.jit
def plain(x: Any, out: Any) -> None:
    out[0, 0] = x[0, 0]


def microseconds(calls: list[Callable[[], object]]) -> np.ndarray:
    """A row of rounds for each call: in turns, and with so few calls between waits that the queue never fills."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, taken in zip(calls, samples, strict=True):
            cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            taken.append((time.perf_counter() - start) / CALLS * 1e6)
    return np.array(samples)


def missed_at(shape: tuple[int, int]) -> list[str]:
    x = np.ones(shape, np.float32)
    tensor, cupys, numbas, other = torch.tensor(x).cuda(), cupy.asarray(x), cuda.to_device(x), cuda.to_device(x)
    print(f"| Call on {shape} | PyTorch | PyTorch, out= | CuPy | Numba, out= | Plain launch | Worst share |")
    missed = []
    for name, operation in OPERATIONS.items():
        calls = [
            functools.partial(operation, tensor),
            functools.partial(operation, tensor, out=operation(tensor)),
            functools.partial(operation, cupys),
            functools.partial(operation, numbas, out=operation(numbas)),
        ]
        times = microseconds([*calls, lambda: plain[1, 32](numbas, other)])
        # A host's speed drifts, so each batch is set against the launches of its own round.
        share = np.median(times[:-1] / times[-1], axis=1).max()
        print(f"| {name} |", *(f"{each:.1f} |" for each in np.median(times, axis=1)), f"{share:.3f} |", flush=True)
        missed += [f"{name} on {shape}"] * int(share > 0.5)
    return missed


def main() -> None:
    missed = [name for shape in SHAPES for name in missed_at(shape)]
    sys.exit("Missed: " + "; ".join(missed) if missed else 0)


if __name__ == "__main__":
    main()
