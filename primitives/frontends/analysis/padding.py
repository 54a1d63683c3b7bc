"""Follows the padding of a partial tile through a kernel's arithmetic on its slots."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from .values import Op, Padding, Slot, Source, Value

_KEEPS_ZERO = {operator.add, operator.sub, operator.neg, operator.or_, operator.xor, abs, math.fabs, math.sqrt, float}
_ACCUMULATING = {operator.add, operator.sub, operator.mul, operator.or_, operator.xor, operator.and_, min, max}
_IGNORES_ZERO = {operator.add, operator.sub, operator.or_, operator.xor}


def joined(paddings: Sequence[Padding]) -> Padding:
    """What holds of a tile that may have any of these paddings, or that is computed from them all."""
    loaders = [each.loader for each in paddings if each.loader]
    are_alike = len({(each.threads, each.gives == "striped") for each in loaders}) == 1
    has_counts = are_alike and all(each.loaded_into for each in paddings)
    return Padding(
        loaded_into=frozenset().union(*(each.loaded_into for each in paddings if has_counts)),
        is_zero=all(each.is_zero for each in paddings),
        is_magnitude=all(each.is_magnitude for each in paddings),
        loader=loaders[0] if are_alike else None,
    )


def slot_of_result(function: Any, operands: Sequence[Value]) -> Slot | None:
    """The slot that a function's result stands for. A result that mixes several slots has padding that matters."""
    slots = [operand.slot for operand in operands if operand.slot]
    if not slots:
        return None
    index = slots[0].index
    if any(slot.index is not index for slot in slots) or any(map(_has_its_own_data, operands)):
        return Slot(Padding(), index)
    zeros = [bool(operand.slot and operand.slot.padding.is_zero) for operand in operands]
    if function is operator.mul:
        is_zero = any(zeros)
    elif function in (operator.truediv, operator.pow):
        is_zero = zeros[0]
    else:
        is_zero = function in _KEEPS_ZERO and all(zeros)
    padding = joined([slot.padding for slot in slots])
    is_magnitude = function in (abs, math.fabs) or (function is float and padding.is_magnitude)
    return Slot(padding._replace(is_zero=is_zero, is_magnitude=is_magnitude), index)


def accumulated_padding(function: Any, operands: Sequence[Value]) -> list[Padding]:
    """The paddings that change a thread's running total, as in ``least = min(least, items[i])``."""
    if function not in _ACCUMULATING or not any(map(_is_accumulator, operands)):
        return []
    paddings = [operand.slot.padding for operand in operands if operand.slot]
    return [each for each in paddings if not _is_neutral(each, function)]


def _is_neutral(padding: Padding, function: Any) -> bool:
    return padding.is_zero and (function in _IGNORES_ZERO or (function is max and padding.is_magnitude))


def _has_its_own_data(value: Value) -> bool:
    """Whether it brings a thread's own data that no load has counted."""
    is_read_by_hand = value.shared_by == 1 and Source.MEMORY in value.sources and not value.slot
    return is_read_by_hand or _is_accumulator(value)


def _is_accumulator(value: Value) -> bool:
    return value.op is Op.CARRIED and value.shared_by == 1


def depend_on_position(conditions: Sequence[Value]) -> bool:
    """Whether they ask for a thread's place in the tile, as does a kernel that minds the tile's end itself."""
    return any(each.shared_by == 1 and not each.slot for each in conditions)
