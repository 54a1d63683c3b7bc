"""cub::WarpScan."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.block.scan import Scan as BlockScan
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, summing, wrap
from coopbench.results.policy import Knobs

from .lanes import parse_lanes


@dataclass(frozen=True)
class Scan(BlockScan):
    workload = ""
    knobs = ()
    is_duplicate = Primitive.is_duplicate

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def _collective(self, knobs: Knobs) -> str:
        return "coopbench::WarpScan<E, B>"


@dataclass(frozen=True)
class ConvergedScan(Scan):
    def _collective(self, knobs: Knobs) -> str:
        return "coopbench::WarpScan<E, B, true>"


def inclusive_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    threads_per_warp: int = 32,
    op: Any = "+",
    initial: Any = None,
    converged: bool = False,
    **options: Unpack[Options],
) -> Wrapper:
    """`block.inclusive_scan` for each logical warp, without the prefix callback. ``converged`` is as for `reduce`."""
    kind = ConvergedScan if parse_flag("converged", converged) else Scan
    primitive = kind.of(dtype, op, initial, exclusive=False, lanes=parse_lanes(threads_per_warp))
    return wrap(primitive, threads_per_block, items_per_thread, options)


def exclusive_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    threads_per_warp: int = 32,
    op: Any = "+",
    initial: Any = None,
    converged: bool = False,
    **options: Unpack[Options],
) -> Wrapper:
    """`block.exclusive_scan` for each logical warp, without the prefix callback."""
    kind = ConvergedScan if parse_flag("converged", converged) else Scan
    primitive = kind.of(dtype, op, initial, exclusive=True, lanes=parse_lanes(threads_per_warp))
    return wrap(primitive, threads_per_block, items_per_thread, options)


inclusive_sum = summing(inclusive_scan)
exclusive_sum = summing(exclusive_scan)
