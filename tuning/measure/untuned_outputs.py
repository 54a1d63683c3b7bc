"""Learns from the untuned call which items a kernel writes and, if there is no reference, their right values.

A real call's output may hold the right values already, and a candidate that left part of it out would then pass.
So the items that the untuned call writes are spoiled: they start as something else. If that changes the results, the
kernel reads the array, and it keeps its values.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .buffers import Buffer
from .checker import Checker
from .expected import Expected, Tolerance, is_float, real_leaves
from .instruments import Action, download, upload

Bytes = NDArray[np.uint8]

# Spoiling flips these of a number's lowest bits, so that no rounding of the right value is likely to give the result.
_SPOILED_BITS = 0x55


class Outputs(NamedTuple):
    """The arrays that a call writes, and those of them that it reads too. `fault` says why they cannot be trusted."""

    written: Sequence[str] = ()
    read: Sequence[str] = ()
    fault: str | None = None


def learn_outputs(
    checker: Checker, untuned: Action, known: Sequence[str], tolerance: Tolerance, *, alters: bool
) -> Outputs:
    """Make the checker expect the untuned call's outputs.

    Args:
        known: The arrays that its code is seen to write.
        alters: Whether the call may be run on other values than the given ones.
    """
    buffers = checker.buffers
    checker.run_afresh(untuned)
    # An array whose items lie between those of a known output only seems to change.
    explained = [buffers[name].memory for name in known]
    written = [
        name
        for name, buffer in buffers.items()
        if (name in known and buffer.span)
        or (buffer.memory not in explained and checker.has_changed(buffer.memory, buffer.start, buffer.end))
    ]
    if not written:
        return Outputs(fault="it writes to none of its arrays")
    right = {name: buffers[name].read() for name in written}
    checker.expect({name: _expected(name, buffers[name], data, tolerance) for name, data in right.items()})
    if alters:
        checker.rehearse(untuned)
        for name in written:
            if not buffers[name].memory.stretch.is_settled and _try_to_spoil(checker, untuned, name, right[name]):
                buffers[name].memory.is_read = False
    fault = checker.check_action(untuned, untuned if alters else None)
    return Outputs(written, [name for name in written if buffers[name].memory.is_read], fault)


def spoil_right_outputs(checker: Checker, untuned: Action) -> None:
    """For a reference that takes some outputs. Any that does not hold its right values is needed as it is."""
    for name in checker.outputs:
        buffer = checker.buffers[name]
        if not buffer.is_blank and checker.is_right_already(name):
            checker.run_afresh(untuned)
            _try_to_spoil(checker, untuned, name, buffer.read())


def _try_to_spoil(checker: Checker, untuned: Action, name: str, result: Bytes) -> bool:
    """Whether the outputs stay right with this one spoiled. If so, it stays spoiled. `result` is the untuned call's."""
    buffer = checker.buffers[name]
    first = download(buffer.original, buffer.span, np.uint8)
    # A first run, on values that all differ from the given ones, shows which items the call leaves alone.
    start = first.copy()
    for dtype, (own, given) in _fields(buffer, start, first):
        # An integer that the kernel reads may be an index, so it changes as little as it can.
        np.bitwise_xor(given, _spoiling(dtype) if is_float(dtype) else 1, out=own)
    upload(buffer.original, start)
    checker.run_afresh(untuned)

    is_read = False
    for dtype, (own, given, right, found) in _fields(buffer, start, first, result, buffer.read()):
        is_left_alone = (found == own) & (right == given)
        # Floats may vary a little from run to run, so for them only the check below can tell.
        is_read |= not is_float(dtype) and not (is_left_alone | (found == right)).all()
        np.bitwise_xor(right, _spoiling(dtype), out=own)
        np.copyto(own, given, where=is_left_alone)
    if not is_read:
        upload(buffer.original, start)
        if checker.check_action(untuned, untuned, trusts_flips=True) is None:
            return True
    upload(buffer.original, first)
    return False


def _fields(buffer: Buffer, *copies: Bytes) -> Iterator[tuple[np.dtype[Any], list[NDArray[Any]]]]:
    """For each number in an item: its type, and its bits in each of some copies of the array's bytes."""
    view = buffer.view
    shape, strides = (tuple(map(int, sizes)) for sizes in (view.shape, view.strides))
    for offset, dtype in real_leaves(view.item.numpy):
        first = offset - view.extent()[0]
        yield dtype, [np.ndarray(shape, f"u{dtype.itemsize}", data, first, strides) for data in copies]


def _spoiling(dtype: np.dtype[Any]) -> int:
    """The bits to flip. A float is doubled or halved, which also makes a finite number of a NaN."""
    if is_float(dtype):
        return 1 << int(ml_dtypes.finfo(dtype).nmant) | _SPOILED_BITS
    return 1 if dtype.kind == "b" else _SPOILED_BITS


def _expected(name: str, buffer: Buffer, data: Bytes, tolerance: Tolerance) -> Expected:
    """A strided output is compared as the run of items from its lowest to its highest, or else byte by byte."""
    view = buffer.view
    if data.size % view.item.size:
        return Expected.of(name, data, Tolerance(rtol=0), must_change=True)
    values = data.view(view.item.numpy)
    if view.is_contiguous and view.shape:
        values = values.reshape(tuple(map(int, view.shape)))
    return Expected.of(name, values, tolerance, must_change=True)
