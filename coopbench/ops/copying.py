"""Copies between layouts that the other kernels cannot walk."""

from typing import Any

from numba import cuda

from .plans import Kernel, Plan
from .views import View

_THREADS, _MOST_BLOCKS = 128, 1 << 16


def copy() -> Any:
    @cuda.jit
    def copy_items(source: Any, target: Any) -> None:
        first = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
        for index in range(first, source.size, cuda.gridDim.x * _THREADS):
            target.flat[index] = source.flat[index]

    return copy_items


def plan_copy(plan: Plan, source: View, target: View) -> None:
    if source.item.size == 2 or not source.shape:
        source, target = source.as_bytes(), target.as_bytes()
    plan.launch(Kernel(copy, _THREADS), min(-(-source.size // _THREADS), _MOST_BLOCKS), source, target)
