"""Reads the description of a call's arguments in a winner's key, such as ``float32[4096, 200], int64``."""

import functools
import math
import re
from typing import Any

# A length has at most 19 digits, so a damaged table cannot make a huge number of one.
_LENGTH = re.compile(r"\b[0-9]{1,19}\b")
_ARRAY_DTYPE = re.compile(r"(\w+)\[")
# A dtype's name ends with its width, or with that and an FP8 format.
_ITEM_BITS = re.compile(r"([0-9]+)(?:_e[45]m\w+)?\[")
_SHAPE = re.compile(r"\[[^\]]*\]")
# A tile kernel's description ends with the items that its rows are aligned to, after any fewer for their ends.
_ALIGNMENT = re.compile(r"(?:; ends by ([0-9]{1,2}))?; by ([0-9]{1,2})\Z")


def power_of_two(count: Any) -> int:
    """The least that is no smaller. The count may be a planner's symbol."""
    return 1 << int((count - 1).bit_length()) if count else 1


@functools.lru_cache(maxsize=1024)
def types_of(arguments: str) -> str:
    """With a colon for each length."""
    return _LENGTH.sub(":", arguments)


def kind_of(arguments: str) -> str:
    """What all the calls of one rule have in common: a colon for each of an array's lengths, and no alignment."""
    return _SHAPE.sub(lambda shape: types_of(shape[0]), _ALIGNMENT.sub("", arguments))


def alignment_of(arguments: str) -> int | None:
    return int(found[1] or found[2]) if (found := _ALIGNMENT.search(arguments)) else None


@functools.lru_cache(maxsize=1024)
def rounded(arguments: str) -> str:
    """With each length rounded up to a power of two."""
    return _LENGTH.sub(lambda length: str(power_of_two(int(length[0]))), arguments)


def array_dtypes(arguments: str) -> list[str]:
    """Each once, in order."""
    return list(dict.fromkeys(_ARRAY_DTYPE.findall(arguments)))


def have_same_item_sizes(first: str, second: str) -> bool:
    return _ITEM_BITS.findall(first) == _ITEM_BITS.findall(second)


def octaves_between(first: str, second: str) -> float:
    """Summed over the lengths that both have."""
    pairs = zip(_LENGTH.findall(first), _LENGTH.findall(second), strict=False)
    return sum(abs(math.log2(max(int(one), 1) / max(int(other), 1))) for one, other in pairs)
