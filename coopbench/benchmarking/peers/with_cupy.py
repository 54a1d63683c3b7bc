"""CuPy, called as its users call it."""

from collections.abc import Callable
from typing import Any

import cupy

from coopbench.benchmarking.work import Entrant, Memory, UnsuitedError, Work


def version() -> dict[str, str]:
    return {"cupy": cupy.__version__}


def _array(memory: Memory) -> Any:
    return cupy.asarray(memory).view(memory.item.numpy).reshape(memory.shape)


def entrants(work: Work) -> list[Entrant]:
    # It has faster kernels for one row if that is a whole 1-D array.
    x, axis = (_array(work.x)[0], None) if work.x.shape[0] == 1 else (_array(work.x), -1)
    wide = cupy.float32 if work.x.item.kind == "f" and work.x.item.size == 2 else x.dtype

    def picked(order: Any) -> list[Any]:
        return [cupy.take_along_axis(x, order, -1), order]

    def softmax() -> list[Any]:
        from cupyx.scipy import special

        return [special.softmax(x.astype(wide, copy=False), axis).astype(x.dtype, copy=False)]

    calls: dict[str, Callable[[], Any]] = {
        "copy": lambda: [x.copy()],
        "reduce": lambda: [x.sum(axis, wide).astype(x.dtype, copy=False)],
        "scan": lambda: [x.cumsum(axis, wide).astype(x.dtype, copy=False)],
        "sort": lambda: [cupy.sort(x)],
        "argsort": lambda: picked(cupy.argsort(x)),
        # Its argpartition sorts the whole row too.
        "topk": lambda: picked(cupy.argsort(-x if work.x.item.kind == "f" else ~x)[..., : work.k]),
        "softmax": softmax,
    }

    if work.operation not in calls:
        raise UnsuitedError(f"we know no call of it for {work.operation}")

    def deliver(results: Any) -> None:
        for memory, result in zip(work.outputs, results, strict=True):
            _array(memory)[...] = result.reshape(memory.shape)

    return [Entrant("CuPy", calls[work.operation], deliver)]
