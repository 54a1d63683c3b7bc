"""The launch that sets a plan's state or one of its temporaries to zeros, with no kernel to compile."""

import functools
from pathlib import Path

from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.items.dtypes import ItemType

from .plan import STATE, WORKSPACE, Launch, Plan, Word
from .symbols import Size, ceil_div, maximum
from .views import Shape, View

_THREADS = 256
_BYTES_PER_THREAD = 16


@functools.cache
def clearing_kernel() -> BuiltKernel:
    """Its image is PTX, which the driver compiles as it loads it, unless the cache has a cubin for it."""
    return BuiltKernel("clear_state", Cubin(Path(__file__).with_name("clear.ptx").read_bytes() + b"\0"))


def clearing_launch(plan: Plan) -> Launch:
    """For a plan's state, where its stamp alone cannot tell one call's words from another's."""
    return zeroing_launch(Word(STATE), plan.state_bytes)


def zeroed_temporary(plan: Plan, item: ItemType, shape: Shape) -> View:
    """A new temporary of the plan, with the launch that clears it."""
    view = plan.temporary(item, shape)
    plan.launches.append(zeroing_launch(Word(WORKSPACE, view.offset), plan.workspace_bytes - view.offset))
    return view


def zeroing_launch(address: Word, size: Size) -> Launch:
    """The address and the size in bytes must be multiples of 16."""
    blocks = maximum(ceil_div(size, _THREADS * _BYTES_PER_THREAD), 1)
    return Launch(clearing_kernel(), (blocks, 1, 1), (_THREADS, 1, 1), (address, size))


def is_zeroing(launch: Launch) -> bool:
    return getattr(launch.kernel, "name", None) == clearing_kernel().name
