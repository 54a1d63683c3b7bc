"""Times `cb.ops` beside PyTorch at random shapes: sweep.py [SEED] [COUNT]. Needs a GPU and PyTorch.

Times are in µs. It exits with 1 if an output is wrong, or a call is under 0.9 of PyTorch's speed and over 1 µs behind.
"""

import math
import random
import statistics
import sys
from collections import defaultdict

import torch
from graph_timing import Call, compile_ahead, microseconds

OPERATIONS = ("topk", "argsort", "softmax", "topk", "scan", "reduce")
DTYPES = ("float32", "bfloat16", "int32", "int64")
SOFTMAX_DTYPES = ("float32", "bfloat16", "float16")
MOST_ROWS = 10**5
WIDEST = 10**6
MOST_ITEMS = 1 << 26


def random_calls(seed: int, count: int) -> list[Call]:
    rng = random.Random(seed)

    def log_uniform(most: int) -> int:
        return round(math.exp(rng.uniform(0, math.log(max(most, 1)))))

    calls = []
    for number in range(count):
        operation = OPERATIONS[number % len(OPERATIONS)]
        width = log_uniform(WIDEST)
        rows = log_uniform(min(MOST_ROWS, MOST_ITEMS // width))
        dtype = rng.choice(SOFTMAX_DTYPES if operation == "softmax" else DTYPES)
        k = log_uniform(width // 2) if operation == "topk" else 0
        calls.append(Call(operation, dtype, rows, width, k, is_sorted=not k or rng.random() < 0.7))
    return calls


def main(seed: int = 0, count: int = 240) -> None:
    calls = random_calls(seed, count)
    compile_ahead(calls)
    print(torch.cuda.get_device_name())
    speed_ups = defaultdict(list)
    misses = 0
    for call in calls:
        x = call.data()
        ours = microseconds(lambda: call.ours(x))  # noqa: B023
        theirs = microseconds(lambda: call.pytorch(x))  # noqa: B023
        is_right = call.is_right(x, call.ours(x))
        is_met = is_right and (theirs / ours >= 0.9 or ours - theirs <= 1)
        verdict = "" if is_met else "  MISSED" if is_right else "  WRONG"
        print(f"{call}: {ours:.1f}; PyTorch {theirs:.1f}; {theirs / ours:.2f} ×{verdict}", flush=True)
        misses += not is_met
        for group in (call.operation, "all"):
            speed_ups[group].append(theirs / ours)
    for group, ratios in sorted(speed_ups.items()):
        mean = statistics.geometric_mean(ratios)
        print(f"{group}: {len(ratios)} shapes, geometric mean {mean:.2f} ×, least {min(ratios):.2f} ×")
    sys.exit(f"{misses} shapes were missed." if misses else 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
