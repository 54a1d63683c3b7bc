"""Loads a tile of flags as one bit for each, with the mask loader of compaction.cuh."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, thread_count
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

MASK = parse_dtype("uint32")
MASK_BITS = 32


@dataclass(frozen=True)
class LoadMask(Primitive):
    name = "block.load_mask"

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), shares_result=False)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def objection(self, knobs: Knobs) -> str | None:
        threads, items = thread_count(knobs), knobs[ITEMS.name]
        if threads % 32 or MASK_BITS % items:
            return (
                f"load_mask needs whole warps, whose threads have a power of two up to {MASK_BITS} items each; got "
                f"{threads} × {items}. Use 128 × 32."
            )
        return None

    def call(self, knobs: Knobs, flags: Argument) -> CppCall:
        body = f"result = coopbench::MaskLoader<{self.dtype.cpp}, {knobs[ITEMS.name]}, B>::load(flags, tid);"
        return CppCall((calls.span("flags", flags, self.dtype, writes=False),), "", body, MASK, "cub::NullType")

    def simulate(self, knobs: Knobs, flags: Array) -> Array:
        bits = np.zeros((thread_count(knobs), knobs[ITEMS.name]), np.uint32)
        bits.ravel()[: len(flags)] = flags[: bits.size].view(self.dtype.unsigned.numpy) != 0
        masks: Array = (bits << np.arange(bits.shape[1], dtype=np.uint32)).sum(axis=1, dtype=np.uint32)
        return masks


def load_mask(
    dtype: Any, threads_per_block: Threads = None, items_per_thread: int | None = None, **options: Unpack[Options]
) -> Wrapper:
    """Load a tile of bools or integers from the start of a 1-D array, as bits: ``mask = load(flags)``.

    Bit ``i`` of a thread's uint32 is set if its item ``i`` of the blocked tile is there, and is not zero.
    """
    item = parse_dtype(dtype)
    if item.kind not in "biu":
        raise ValueError(f"load_mask takes flags that are bools or integers; got {item}. Compare the items first.")
    return wrap(LoadMask(item), threads_per_block, items_per_thread, options)
