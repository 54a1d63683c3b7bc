"""Checks the grid, the block and the dynamic shared memory of a user's launch."""

import math
from numbers import Integral
from typing import Any

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.policy.knobs import MAX_THREADS

from .symbols import Symbol

MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
# A traced launch may be given symbols. Its plan is then tied to their values.
_COUNTS = int, Symbol, Integral


def parse_grid(grid: Any, name: str) -> Dim:
    """A count of blocks, or up to three. A count of 0 launches nothing."""
    if type(grid) is int and 0 <= grid <= MAX_GRID[0]:
        return grid, 1, 1
    if dim := _parse_dim(grid, 0, MAX_GRID):
        return dim
    raise ValueError(
        f"the grid of {name} is {grid!r}. Use a count of blocks up to {MAX_GRID[0]:,}, or a tuple of two or three "
        f"whose later ones are at most {MAX_GRID[1]:,}."
    )


def parse_block(block: Any, name: str) -> Dim:
    if (dim := _parse_dim(block, 1, _MAX_BLOCK)) and math.prod(dim) <= MAX_THREADS:
        return dim
    raise ValueError(
        f"the block of {name} is {block!r}. Use one to three positive integers whose product is at most "
        f"{MAX_THREADS}, the third at most {_MAX_BLOCK[2]}."
    )


def parse_shared_bytes(size: Any, name: str) -> int:
    if isinstance(size, _COUNTS) and int(size) >= 0:
        return int(size)
    raise ValueError(f"the dynamic shared memory of {name} is {size!r}. Use a count of bytes.")


def _parse_dim(given: Any, least: int, most: Dim) -> Dim | None:
    counts = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(counts) <= 3:
        return None
    for count, limit in zip(counts, most, strict=False):
        if not isinstance(count, _COUNTS) or not least <= int(count) <= limit:
            return None
    x, y, z, *_ = *map(int, counts), 1, 1
    return x, y, z
