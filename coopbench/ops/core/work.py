"""How other libraries do an operation's work, from the `work.py` in its folder. One that has none has no peers."""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


class TritonStep(NamedTuple):
    """The middle of a Triton kernel that loads a tile of whole rows and stores the results.

    Attributes:
        function: Is compiled by `triton.jit`, and turns the tile into the results. Triton need not be installed, so it
            uses only the tile's methods. Its annotations are in quotes, since Triton would evaluate them.
            None stands for a sort, which also gives the indices if there is an output for them.
        padding: Fills the tile beyond a row's end. A sort with indices descends if this is the lowest value.
    """

    function: Callable[[Any], Any] | None
    padding: Literal["zero", "lowest", "highest"] = "zero"


@dataclass(frozen=True, kw_only=True)
class Work:
    """What the peers run in `coopbench bench`.

    The functions ask for what they need by their parameters' names. Each gives a list of its results.

    Attributes:
        block_workloads: Those that do this work on each tile, and so have the same peers.
        cub: The names of CUB's device-wide algorithms for one row, and for several.
        torch: May take the tensor `x`, and `k`, the count of results in a row. A text says why PyTorch does not run.
        torch_keeps_ties: False if PyTorch may pick any of several equal keys.
        cupy: May take the array `x`, `k`, the `axis` of the rows, and `wide`, the dtype to compute in.
    """

    block_workloads: Sequence[str] = ()
    cub: tuple[Sequence[str], Sequence[str]] | None = None
    torch: Callable[..., Any] | str | None = None
    torch_keeps_ties: bool = True
    cupy: Callable[..., Any] | None = None
    triton: TritonStep | None = None


def find_work(operation: str) -> Work:
    module = f"coopbench.ops.{operation}.work"
    return importlib.import_module(module).WORK if importlib.util.find_spec(module) else Work()
