"""cub::WarpLoad and cub::WarpStore."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

from coopbench.primitives.block import transfer as block
from coopbench.primitives.policy.knobs import enum
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap

from .lanes import parse_lanes

_BLOCKED = ("direct", "vectorize", "transpose")
_DOC = "As for a block, within each logical warp."

LOAD_ALGORITHM = replace(
    block.LOAD_ALGORITHM,
    name="warp_load_algorithm",
    values=enum("WARP_LOAD_", *_BLOCKED, "striped"),
    searched=_BLOCKED,
    doc=_DOC,
)
STORE_ALGORITHM = replace(LOAD_ALGORITHM, name="warp_store_algorithm", values=enum("WARP_STORE_", *_BLOCKED, "striped"))


@dataclass(frozen=True)
class Load(block.Load):
    name = "warp.load"
    workload = ""
    knobs = (LOAD_ALGORITHM, block.LOAD_MODIFIER)
    _cub_class = "cub::WarpLoad<T, N, {}, B>"


@dataclass(frozen=True)
class Store(block.Store):
    name = "warp.store"
    workload = ""
    knobs = (STORE_ALGORITHM, block.STORE_MODIFIER)
    _cub_class = "cub::WarpStore<T, N, {}, B>"


def load(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    threads_per_warp: int = 32,
    cache_modifier: str | None = None,
    memory_dtype: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """`block.load` for each logical warp, which passes its own slice as ``src``."""
    primitive = Load.of(dtype, memory_dtype, parse_lanes(threads_per_warp))
    return wrap(
        primitive, threads_per_block, items_per_thread, options, algorithm=algorithm, cache_modifier=cache_modifier
    )


def store(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    threads_per_warp: int = 32,
    cache_modifier: str | None = None,
    memory_dtype: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """`block.store` for each logical warp, which passes its own slice as ``dst``."""
    primitive = Store.of(dtype, memory_dtype, parse_lanes(threads_per_warp))
    return wrap(
        primitive, threads_per_block, items_per_thread, options, algorithm=algorithm, cache_modifier=cache_modifier
    )
