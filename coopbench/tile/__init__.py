"""Kernels that work on whole tiles. One means what NumPy makes of its body, run once for each program.

>>> from coopbench import tile
>>> @tile.jit
... def normalise(x, out):
...     row = tile.program_id()
...     t = tile.load(x[row])
...     tile.store(out[row], t / t.sum())
"""

from coopbench.primitives.tile.language import (
    arange,
    atomic_add,
    bincount,
    chunks,
    load,
    num_programs,
    ordinal,
    per_thread,
    prefetch,
    program_id,
    reduce,
    scan,
    sort,
    store,
    topk,
)

from .kernel import jit

__all__ = [
    "arange",
    "atomic_add",
    "bincount",
    "chunks",
    "jit",
    "load",
    "num_programs",
    "ordinal",
    "per_thread",
    "prefetch",
    "program_id",
    "reduce",
    "scan",
    "sort",
    "store",
    "topk",
]
