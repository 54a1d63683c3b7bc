"""Takes what the untuned call writes as the right outputs, for a kernel that has no reference.

A real call's output may hold the right values already, and a candidate that left part of it out would then pass.
So each output is nudged, by a few units in the last place. If the untuned call gives the same results from that,
it does not read the array, and the nudged values stay as the ones that every candidate starts from.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.dtypes import kind_of
from coopbench.primitives.runtime.views import View

from .buffers import Buffer
from .expected import Expected, Tolerance, real_leaves

Bytes = NDArray[np.uint8]

# The bits that a nudge flips in a number's lowest byte. A float's must take it further than instruments.cu overlooks.
_FLOAT_NUDGE = 0x10
_INTEGER_NUDGE = 0x01


class Outputs(NamedTuple):
    """The arrays that a call writes, and those of them that it reads too. `fault` says why they cannot be trusted."""

    written: Sequence[str] = ()
    read: Sequence[str] = ()
    fault: str | None = None


class Checker(Protocol):
    """The part of a `Bench` that this needs."""

    buffers: dict[str, Buffer]

    def run_afresh(self, action: Callable[[], object]) -> None: ...

    def has_changed(self, name: str) -> bool: ...

    def expect(self, outputs: Mapping[str, Expected]) -> None: ...

    def check_action(self, action: Callable[[], object]) -> str | None: ...


def learn_outputs(
    bench: Checker, untuned: Callable[[], object], known: Sequence[str], tolerance: Tolerance, *, nudges: bool
) -> Outputs:
    """Make the bench expect the untuned call's outputs. `known` are the arrays that its code is seen to write."""
    buffers = bench.buffers
    bench.run_afresh(untuned)
    # An array whose items lie between those of a known output only seems to change.
    explained = [buffers[name].allocation for name in known]
    written = [
        name
        for name, buffer in buffers.items()
        if buffer.array.span and (name in known or (buffer.allocation not in explained and bench.has_changed(name)))
    ]
    if not written:
        return Outputs(fault="it writes to none of its arrays")
    right = {name: buffers[name].read() for name in written}
    for name in written if nudges else ():
        if _try_nudged(bench, untuned, name, right):
            buffers[name].allocation.is_read = False
    bench.expect({name: _expected(buffers[name].array.view, data, tolerance) for name, data in right.items()})
    fault = bench.check_action(untuned)
    return Outputs(written, [name for name in written if buffers[name].allocation.is_read], fault)


def _try_nudged(bench: Checker, untuned: Callable[[], object], name: str, right: dict[str, Bytes]) -> bool:
    """Whether the results do not depend on this output's first values. If so, it stays nudged, and `right` follows."""
    buffer = bench.buffers[name]
    first = buffer.first_bytes()
    nudged = _nudged(first, buffer.array.view)
    buffer.start_from(nudged)
    bench.run_afresh(untuned)
    found = buffer.read()
    differing = np.flatnonzero(found != right[name])
    is_unwritten = (found[differing] == nudged[differing]) & (right[name][differing] == first[differing])
    others = (other for other in right if other != name)
    if is_unwritten.all() and all(np.array_equal(bench.buffers[other].read(), right[other]) for other in others):
        right[name] = found
        return True
    buffer.start_from(first)
    return False


def _nudged(data: Bytes, view: View) -> Bytes:
    nudged = data.copy()
    for offset, dtype in real_leaves(view.item.numpy):
        nudged[offset :: view.item.size] ^= _FLOAT_NUDGE if kind_of(dtype) == "f" else _INTEGER_NUDGE
    return nudged


def _expected(view: View, data: Bytes, tolerance: Tolerance) -> Expected:
    """A strided output is compared as the run of items from its lowest to its highest."""
    is_whole_items = data.size % view.item.size == 0
    values = data.view(view.item.numpy) if is_whole_items else data
    if view.is_contiguous and view.shape:
        values = values.reshape(tuple(map(int, view.shape)))
    return Expected.of(values, tolerance, must_change=True)
