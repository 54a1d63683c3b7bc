"""Times `cb.ops` beside PyTorch at random shapes: sweep.py [SEED] [COUNT]. Needs a GPU and PyTorch."""

import math
import random
import sys
from collections.abc import Iterator, Mapping

from contests import OURS, Times, main
from tensor_calls import Call

OPERATIONS = ("topk", "argsort", "softmax", "topk", "scan", "reduce")
DTYPES = ("float32", "bfloat16", "int32", "int64")
SOFTMAX_DTYPES = ("float32", "bfloat16", "float16")
MOST_ROWS = 10**5
WIDEST = 10**6
MOST_ITEMS = 1 << 26


def random_calls(seed: int = 0, count: int = 240) -> list[Call]:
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
        calls.append(Call(operation, dtype, (rows, width), k, is_sorted=not k or rng.random() < 0.7))
    return calls


def targets(times: Mapping[Call, Times]) -> Iterator[tuple[str, bool]]:
    for call, each in times.items():
        is_met = each.speed_up("PyTorch") >= 0.9 or each[OURS] <= each["PyTorch"] + 1
        yield f"{call}: 0.9 of PyTorch's speed, or within 1 µs of it", is_met


if __name__ == "__main__":
    main({"random_shapes": random_calls(*map(int, sys.argv[1:]))}, targets)
