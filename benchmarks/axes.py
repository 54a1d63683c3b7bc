"""Holds the operations along other axes and on views, and `kth`, to their targets. Needs a GPU and PyTorch.

Times are in µs. It exits with 1 if a target is missed or an output is wrong.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from graph_timing import compile_ahead, copy_time, microseconds, report

import coopbench as cb

K = 8
#: The least speed against PyTorch, unless a call is within a microsecond of it.
LEAST_SPEED = 0.9
LEAST_KTH_SPEED = 2


class Case(NamedTuple):
    """The array is made with `shape`, and then permuted."""

    operation: str
    dtype: str
    shape: tuple[int, ...]
    axis: Any
    permutation: tuple[int, ...] | None = None

    def __str__(self) -> str:
        view = f" permuted {self.permutation}" if self.permutation else ""
        return f"{self.operation} {self.dtype} {' × '.join(map('{:,}'.format, self.shape))}{view}, axis {self.axis}"

    def data(self) -> Any:
        torch.manual_seed(0)
        x = torch.randn(self.shape, device="cuda").to(getattr(torch, self.dtype))
        return x.permute(self.permutation) if self.permutation else x

    def ours(self, x: Any) -> Any:
        match self.operation:
            case "topk":
                return cb.ops.topk(x, K, axis=self.axis)
            case "kth":
                return cb.ops.kth(x, x.shape[self.axis] // 2, axis=self.axis)
            case "sort":
                return cb.ops.sort(x, axis=self.axis, return_indices=True)
        return getattr(cb.ops, self.operation)(x, axis=self.axis)

    def pytorch(self, x: Any) -> Any:
        match self.operation:
            case "topk":
                return x.topk(K, self.axis)
            case "kth":
                return x.kthvalue(x.shape[self.axis] // 2 + 1, self.axis)
            case "sort":
                return x.sort(dim=self.axis, stable=True)
        return {"reduce": x.sum, "scan": x.cumsum, "softmax": x.softmax}[self.operation](self.axis)

    def is_right(self, x: Any, found: Any) -> bool:
        if isinstance(found, tuple):
            keys, indices = (each.unsqueeze(self.axis) if self.operation == "kth" else each for each in found)
            return torch.equal(found[0], self.pytorch(x)[0]) and torch.equal(x.gather(self.axis, indices), keys)
        # A sum of normal floats that cancels is off by a share of its terms.
        slack = 1e-7 if self.operation == "softmax" else 1e-5 * max(self.shape) ** 0.5 * len(self.shape)
        return torch.allclose(found.double(), self.pytorch(x.double()), max(torch.finfo(x.dtype).eps, 1e-4), slack)

    def compile(self) -> None:
        self.ours(self.data())


HEADS = (0, 2, 1, 3)
FOLDS = ("reduce", "scan", "softmax")
ORDERS = ("sort", "topk", "kth")
COLUMN_LENGTHS = (100, 256, 1000, 4096, 8192, 16_384, 1 << 20)
CASES = [
    Case("reduce", "bfloat16", (4096, 8192), None, (1, 0)),
    *(Case(name, dtype, (4096, 4096), 0) for name in FOLDS for dtype in ("float32", "bfloat16")),
    *(Case(name, "float32", (64, 128, 4096), 1) for name in FOLDS),
    *(Case(name, "bfloat16", (8, 2048, 32, width), -1, HEADS) for name in FOLDS for width in (64, 128)),
    *(Case(name, "bfloat16", (4095, 4097), 0) for name in FOLDS),
    *(Case(name, "float32", (4096, 4096), -1, (1, 0)) for name in FOLDS),
    *(Case(name, "float32", shape, 0) for name in FOLDS for shape in ((4, 1 << 22), (100, 300), (100_000, 64))),
    *(Case("reduce", "float32", shape, 0) for shape in ((1 << 22, 3), (1000, 1000), (16_384, 768))),
    Case("reduce", "bfloat16", (64, 256, 28, 28), (0, 2, 3)),
    Case("reduce", "float32", (32, 512, 1024), (0, 1)),
    Case("reduce", "float32", (64, 100, 50, 64), (0, 2)),
    *(Case(name, "float32", (32, 1 << 19), 0) for name in ("sort", "topk")),
    *(Case(name, "float32", (length, (1 << 24) // length), 0) for name in ORDERS for length in COLUMN_LENGTHS),
    *(Case(name, "bfloat16", (length, (1 << 24) // length), 0) for name in ORDERS for length in (1000, 4096, 16_384)),
    *(Case(name, "float32", (16, 2000, 500), 1) for name in ORDERS),
    Case("sort", "bfloat16", (8, 2048, 32, 64), -1, HEADS),
    *(Case("kth", "float32", ((1 << 24) // width, width), -1) for width in (32, 256, 2048, 16_384, 131_072)),
    *(Case("kth", "bfloat16", shape, -1) for shape in ((8192, 1000), (64, 50_257))),
    *(Case("kth", "float32", shape, -1) for shape in ((1, 1 << 20), (16, 1000), (1, 20_000))),
]


def results() -> Iterator[tuple[str, bool]]:
    """Each line of the report, and whether it meets its target."""
    for case in CASES:
        x = case.data()
        found = case.ours(x)
        ours = microseconds(lambda case=case, x=x: case.ours(x)) if case.is_right(x, found) else math.nan
        theirs = microseconds(lambda case=case, x=x: case.pytorch(x))
        moved = sum(each.nbytes for each in (x, *(found if isinstance(found, tuple) else [found])))
        line = (
            f"{case}: {ours:.1f}; PyTorch {theirs:.1f}; {theirs / ours:.2f} ×; {copy_time(moved) / ours:.2f} of a copy"
        )
        if case.operation == "kth":
            yield line, theirs / ours >= LEAST_KTH_SPEED
        else:
            yield line, theirs / ours >= LEAST_SPEED or ours <= theirs + 1


def main() -> None:
    compile_ahead(CASES)
    report(results())


if __name__ == "__main__":
    main()
