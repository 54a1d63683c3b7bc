"""CuPy, called as its users call it."""

from typing import Any

import cupy

from coopbench.benchmarking.entrants import Assignment, Entrant, Memory
from coopbench.ops.core.row_sizes import widened


def version() -> dict[str, str]:
    return {"cupy": cupy.__version__}


def _array(memory: Memory) -> Any:
    return cupy.asarray(memory).view(memory.item.numpy).reshape(memory.shape)


def entrants(assignment: Assignment) -> list[Entrant]:
    rows = _array(assignment.x)
    # CuPy has faster kernels for one row if that is a whole 1-D array.
    x, axis = (rows[0], None) if len(rows) == 1 else (rows, -1)
    run = assignment.bind(assignment.work.cupy, x=x, axis=axis, wide=widened(assignment.x.item).numpy)

    def deliver(results: Any) -> None:
        for memory, result in zip(assignment.outputs, results, strict=True):
            _array(memory)[...] = result.reshape(memory.shape)

    return [Entrant("CuPy", run, deliver)]
