"""Which rows are short, and the sizes under which widths share a kernel and a policy."""

from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, where

#: The size of every row that is longer than a tile.
LONG = 1 << 26
#: The most bytes, and the most items, of a row that one group sorts, scans or reduces.
TILE_BYTES = 1 << 15
MOST_ITEMS = 8192
# A size keeps this many leading bits of a width, which makes four sizes to an octave.
_SIZE_BITS = 3


def widened(item: ItemType) -> ItemType:
    """Half types accumulate in float32."""
    return parse_dtype("float32") if item.kind == "f" and item.size == 2 else item


def widest_short_row(item_bytes: int) -> int:
    """The widest row that one group takes: a power of two."""
    return min(MOST_ITEMS, power_of_two_up_to(TILE_BYTES // item_bytes))


def power_of_two_up_to(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def threads_for(size: int, most_items: int) -> int:
    """The least power of two of threads that hold a row with at most that many items each."""
    return 1 << int(ceil_div(size, most_items) - 1).bit_length()


def size_for(width: Size, widest: int) -> int:
    """The width, rounded up to a size, or `LONG` if it is over `widest`."""
    step = 1 << maximum((width - 1).bit_length() - _SIZE_BITS, 0)
    return int(where(width > widest, LONG, maximum(ceil_div(width, step) * step, 1)))
