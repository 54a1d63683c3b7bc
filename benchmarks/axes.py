"""Holds the operations along other axes and on views, and `kth`, to their targets. Needs a GPU and PyTorch."""

from collections.abc import Iterator, Mapping
from typing import Any

import sweep
from contests import Times, main
from tensor_calls import Call

K = 8


def call(operation: str, dtype: str, shape: tuple[int, ...], axis: Any, permutation: Any = None) -> Call:
    return Call(operation, dtype, shape, K if operation == "topk" else 0, axis=axis, permutation=permutation)


HEADS = (0, 2, 1, 3)
FOLDS = ("reduce", "scan", "softmax")
ORDERS = ("argsort", "topk", "kth")
COLUMN_LENGTHS = (100, 256, 1000, 4096, 8192, 16_384, 1 << 20)
CASES = [
    call("reduce", "bfloat16", (4096, 8192), None, (1, 0)),
    *(call(name, dtype, (4096, 4096), 0) for name in FOLDS for dtype in ("float32", "bfloat16")),
    *(call(name, "float32", (64, 128, 4096), 1) for name in FOLDS),
    *(call(name, "bfloat16", (8, 2048, 32, width), -1, HEADS) for name in FOLDS for width in (64, 128)),
    *(call(name, "bfloat16", (4095, 4097), 0) for name in FOLDS),
    *(call(name, "float32", (4096, 4096), -1, (1, 0)) for name in FOLDS),
    *(call(name, "float32", shape, 0) for name in FOLDS for shape in ((4, 1 << 22), (100, 300), (100_000, 64))),
    *(call("reduce", "float32", shape, 0) for shape in ((1 << 22, 3), (1000, 1000), (16_384, 768))),
    call("reduce", "bfloat16", (64, 256, 28, 28), (0, 2, 3)),
    call("reduce", "float32", (32, 512, 1024), (0, 1)),
    call("reduce", "float32", (64, 100, 50, 64), (0, 2)),
    *(call(name, "float32", (32, 1 << 19), 0) for name in ("argsort", "topk")),
    *(call(name, "float32", (length, (1 << 24) // length), 0) for name in ORDERS for length in COLUMN_LENGTHS),
    *(call(name, "bfloat16", (length, (1 << 24) // length), 0) for name in ORDERS for length in (1000, 4096, 16_384)),
    *(call(name, "float32", (16, 2000, 500), 1) for name in ORDERS),
    call("argsort", "bfloat16", (8, 2048, 32, 64), -1, HEADS),
    *(call("kth", "float32", ((1 << 24) // width, width), -1) for width in (32, 256, 2048, 16_384, 131_072)),
    *(call("kth", "bfloat16", shape, -1) for shape in ((8192, 1000), (64, 50_257))),
    *(call("kth", "float32", shape, -1) for shape in ((1, 1 << 20), (16, 1000), (1, 20_000))),
]


def targets(times: Mapping[Call, Times]) -> Iterator[tuple[str, bool]]:
    yield from sweep.targets(times)
    for case in (each for each in times if each.operation == "kth"):
        yield f"{case}: twice PyTorch's speed", times[case].speed_up("PyTorch") >= 2


if __name__ == "__main__":
    main({"other_axes": CASES}, targets)
