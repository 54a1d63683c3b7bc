"""The call that an entry of a kernel's rule keeps, from which `coopbench build` compiles its configuration."""

from dataclasses import replace
from typing import Any

import msgspec

from coopbench.kernels.autotune import Autotuned
from coopbench.primitives.runtime.arguments import map_leaves
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Constant
from coopbench.primitives.runtime.scalars import decode
from coopbench.recording.storing import store_autotuned_call, store_tile_call
from coopbench.results.calls import CodePlace, StoredAutotunedCall, StoredTileCall
from coopbench.tile.calls import TileCall, shared_memory_of
from coopbench.tile.kernel import TileKernel

from .loading import Rebuilder


def example_of(call: Call) -> str | None:
    """As a file of calls has it, but a table names no file. So a call with a class of the user's gives None."""
    stored: StoredAutotunedCall | StoredTileCall
    if isinstance(call, TileCall):
        arguments = {name: map_leaves(_as_given, value) for name, value in call.arguments.items()}
        stored = store_tile_call(replace(call, arguments=arguments), shared_memory_of(call.views, call.addresses))
    elif isinstance(call.callee, Autotuned):
        stored = store_autotuned_call(call.callee._workload.make.function, call)
    else:
        return None
    text = msgspec.json.encode(msgspec.structs.replace(stored, kernel=CodePlace(stored.kernel.name))).decode()
    return text if text.count('"kind":"code"') == 1 else None


def load_example(text: str, kernel: Autotuned | TileKernel) -> Call:
    """No file is run for it."""
    kind: Any = StoredTileCall if isinstance(kernel, TileKernel) else StoredAutotunedCall
    try:
        return Rebuilder(None, kernel).call(msgspec.json.decode(text, type=kind))
    except (msgspec.DecodeError, RecursionError, ValueError, TypeError) as error:
        raise ValueError(f'the "example" of an entry of {kernel.__name__} is wrong: {error}. Tune it again.') from None


def _as_given(value: Any) -> Any:
    return decode(*value) if isinstance(value, Constant) else value
