"""The launch that clears a plan's state, where its stamp alone cannot tell one call's words from another's."""

import functools
from pathlib import Path

from coopbench.primitives.build.kernels import BuiltKernel, Cubin

from .plan import STATE, Launch, Plan, Word
from .symbols import ceil_div, maximum

_THREADS = 256
_BYTES_PER_THREAD = 16


@functools.cache
def _kernel() -> BuiltKernel:
    """The driver compiles PTX as it loads it."""
    return BuiltKernel("clear_state", Cubin(Path(__file__).with_name("clear.ptx").read_bytes() + b"\0"))


def clearing_launch(plan: Plan) -> Launch:
    blocks = maximum(ceil_div(plan.state_bytes, _THREADS * _BYTES_PER_THREAD), 1)
    return Launch(_kernel(), (blocks, 1, 1), (_THREADS, 1, 1), (Word(STATE), plan.state_bytes))
