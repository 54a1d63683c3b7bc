"""What the tuner needs to know about a kernel. `cb.autotune` documents each part."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coopbench.primitives.build.identity import fingerprint
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.primitives.knobs import ITEMS, THREADS, tile_size
from coopbench.primitives.primitive import Primitive
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs, Policy

from .callbacks import Callback
from .effort import check_count

TILE = "tile_size"


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A kernel for each policy, with inputs to try it on and their right outputs.

    Attributes:
        pin: The values to try for some of the wrappers' knobs, or for the tile.
        knobs: The values of the kernel's own knobs, the default first.
        collective: Set for a block workload, whose winners become the wrappers' defaults. It takes a dtype.
        code: Stands for the kernel's fingerprint, where shipped tables are to outlast changes to it.
        guess: Gives knobs for a dtype and size that no table covers.
        rescale: Takes knobs, the size that they were tuned for and another, and gives knobs for that other.
        needs_clusters: Whether the kernel is used only on GPUs that have thread-block clusters.
    """

    name: str
    make: Callback
    inputs: Callback
    reference: Callback
    grid: Callback
    shared_bytes: Callback | None = None
    dtypes: Sequence[ItemType] = ()
    sizes: Sequence[int | None] = (None,)
    pin: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    knobs: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    constraints: Sequence[Callback] = ()
    rtol: float | None = None
    atol: float | None = None
    table: Path | None = None
    collective: Callable[..., Primitive] | None = None
    code: str | None = None
    guess: Callable[[ItemType, Any], Knobs] | None = None
    rescale: Callable[[Knobs, int, int], Knobs] | None = None
    needs_clusters: bool = False

    def parse_problem(self, dtype: Any, size: int | None) -> tuple[ItemType, int | None]:
        """A dtype and size as the user gave them. For None, each is the first that the workload lists."""
        if type(size) is not int or size < 0:
            check_count("size", size, 0)
        item = self.dtypes[0] if dtype is None else parse_dtype(dtype)
        return item, self.sizes[0] if size is None else max(int(size), 1)

    def problem(self, dtype: ItemType, size: int | None) -> Problem:
        if self.collective:
            return self.collective(dtype).problem()._replace(size=size)
        code = self.code or fingerprint(self.make.function)
        return Problem(self.name, dtype.name, dtype.size, size=size, code=code)

    def kernel(self, dtype: ItemType, size: int | None, policy: Policy) -> Any:
        return make_kernel(self.make, dtype, size, policy)


def make_kernel(make: Callback, dtype: ItemType, size: int | None, policy: Policy) -> Any:
    kernel = make(names_for(dtype, size, policy.knobs), policy)
    if not hasattr(kernel, "py_func"):
        raise ValueError(f"{make.role} returned {kernel!r}. It must return a @cuda.jit kernel.")
    return kernel


def names_for(dtype: ItemType, size: int | None, knobs: Knobs) -> dict[str, Any]:
    """What any of the user's functions may ask for."""
    tile = {TILE: tile_size(knobs)} if THREADS.name in knobs and ITEMS.name in knobs else {}
    return {"dtype": dtype.numpy, "size": size, **tile, **knobs}
