"""Narrow items that are loaded several to a word, and unpacked in registers."""

from typing import Any

import numpy as np

from coopbench.ops.core.row_sizes import widened
from coopbench.primitives.items.dtypes import ItemType, parse_dtype

MOST_WORD_BYTES = 8


def word_of(item: ItemType, count: int) -> ItemType:
    return parse_dtype(f"uint{8 * item.size * count}")


def can_unpack(item: ItemType, work: ItemType) -> bool:
    """Whether a plain assignment converts the items, with nothing lost."""
    if item.kind in "biu" and work.is_integer:
        return bool(np.can_cast(item.numpy, work.numpy))
    return item.is_real and work == widened(item)


def filled_word(item: ItemType, count: int, value: Any) -> Any:
    return np.full(count, value, item.numpy).view(word_of(item, count).numpy)[0]
