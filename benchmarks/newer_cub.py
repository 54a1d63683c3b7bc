"""CUB 3.6 as a peer, on float32 tensors. It needs nvcc, and the headers that `pip install cuda-cccl==1.2.1` brings."""

import importlib.metadata
from pathlib import Path
from typing import NamedTuple

import cub_library

WIDEST_BATCHED_ROW = 1 << 21


class Algorithm(NamedTuple):
    header: str
    macros: tuple[str, ...]
    source: Path = Path(__file__).with_suffix(".cu")


SORT = Algorithm("device_radix_sort", ("SORT",))
REPEATABLE_SCAN = Algorithm("device_scan", ("REPEATABLE_SCAN",))


def topk_algorithms(rows: int, width: int, k: int, is_sorted: bool) -> list[Algorithm]:
    """Those that take this call. DeviceTopK takes one row, and does not sort."""
    found = [Algorithm("device_topk", ("TOPK",))] if rows == 1 and not is_sorted else []
    if width <= WIDEST_BATCHED_ROW:
        order = "sorted" if is_sorted else "unsorted"
        found.append(Algorithm("device_batched_topk", (f"ROW_WIDTH={width}", f"KEPT={k}", f"ORDER={order}")))
    return found


def build(algorithm: Algorithm, arch: str) -> Path:
    cccl = importlib.metadata.distribution("cuda-cccl")
    macros = f'HEADER="cub/device/{algorithm.header}.cuh"', *algorithm.macros
    headers = cccl.locate_file("cuda/cccl/headers/include")
    return cub_library.build(algorithm.source, macros, arch, cccl.version, f"-I{headers}")
