"""The layout of the words through which the blocks of one launch pass totals on.

A word has 64 bits. Its low half holds 32 bits of a value. Its high half is a tag: the launch's stamp, then a status.
A word with another stamp reads as unset, so the same memory serves launch after launch without being cleared.
"""

VALUE_BITS = 32
STATUS_BITS = 2
#: The status of a tile's own total. The next number is that of the total of all tiles up to it.
PARTIAL = 1
#: Stamps come round again after this many.
STAMP_COUNT = 1 << (32 - STATUS_BITS)


def state_words(value_bytes: int) -> int:
    """How many words hold a value of this size."""
    return -(-8 * value_bytes // VALUE_BITS)


def partial_tag(stamp: int) -> int:
    """Plain arithmetic, so that kernels can compile it too."""
    return stamp * (1 << STATUS_BITS) + PARTIAL
