"""How a knob is declared, and the knobs that every wrapper has."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from coopbench.results.policy import Knobs

MAX_THREADS = 1024
MAX_ITEMS = 256


@dataclass(frozen=True, eq=False)
class Knob:
    """One tuning knob. Wrappers, search spaces and the docs' table all derive from these.

    Attributes:
        name: Its name in a policy.
        keyword: Its name as a factory's argument.
        values: The legal values: a range, or a mapping to their C++ spelling.
        default: CUB's default.
        searched: The values that the tuner tries. None of them changes what a kernel computes.
        minor: Whether its default is seldom far from the best. A search settles the other knobs first.
    """

    name: str
    keyword: str
    values: Mapping[Any, str] | range
    default: Any
    searched: Sequence[Any]
    doc: str
    minor: bool = False

    def parse(self, value: Any) -> Any:
        plain = value.item() if isinstance(value, np.generic) else value
        if type(plain) is not type(self.default) or plain not in self.values:
            raise ValueError(f"{self.keyword}={value!r} is not valid. Use {self.legal_values}.")
        return plain

    def cpp(self, knobs: Knobs) -> str:
        value = knobs[self.name]
        return str(int(value)) if isinstance(self.values, range) else self.values[value]

    @property
    def legal_values(self) -> str:
        if isinstance(self.values, range):
            return f"an integer from {self.values[0]} to {self.values[-1]}"
        *most, last = map(repr, self.values)
        return f"{', '.join(most)} or {last}"


class _BlockKnob(Knob):
    """Takes a count, or two or three dimensions."""

    def parse(self, value: Any) -> Any:
        if not isinstance(value, tuple | list):
            return super().parse(value)
        fits = 1 <= len(value) <= 3 and all(isinstance(n, Integral) and int(n) >= 1 for n in value)
        if not fits or math.prod(value) > MAX_THREADS or (len(value) == 3 and value[2] > 64):
            raise ValueError(
                f"threads_per_block={value!r} is not a block. Use one to three positive integers whose "
                f"product is at most {MAX_THREADS}, the third at most 64."
            )
        return int(value[0]) if math.prod(value) == value[0] else tuple(map(int, value))


def enum(prefix: str, *names: str) -> dict[str, str]:
    """Spell knob values as the members of a CUB enum."""
    return {name: f"cub::{prefix}{name.upper()}" for name in names}


def parse_flag(keyword: str, value: Any) -> bool:
    if type(value) is not bool and not isinstance(value, np.bool):
        raise ValueError(f"{keyword}={value!r} is not valid. Use True or False.")
    return bool(value)


def parse_choice(keyword: str, value: Any, choices: Iterable[Any]) -> Any:
    """Check an argument that changes what a wrapper computes, and so is no knob."""
    values = choices if isinstance(choices, range) else dict.fromkeys(choices, "")
    return Knob(keyword, keyword, values, next(iter(values)), (), "").parse(value)


FLAG = {True: "true", False: "false"}

THREADS = _BlockKnob(
    "threads_per_block",
    "threads_per_block",
    range(1, MAX_THREADS + 1),
    default=256,
    searched=(32, 64, 96, 128, 160, 192, 224, 256, 320, 384, 512, 640, 768, 1024),
    doc="The block's size: a count, or a tuple of two or three dimensions.",
)
ITEMS = Knob(
    "items_per_thread",
    "items_per_thread",
    range(1, MAX_ITEMS + 1),
    default=8,
    searched=(*range(1, 25), 27, 28, 31, 32, 36, 39, 40, 47, 48, 55, 63, 64, 71, 79),
    doc="The length of each thread's local array.",
)
MIN_BLOCKS = Knob(
    "min_blocks_per_sm",
    "min_blocks_per_sm",
    range(33),
    default=0,
    searched=(0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32),
    doc="The second launch bound: registers are capped so that this many blocks fit. 0 leaves it unset.",
    minor=True,
)
SHAPE_KNOBS = (THREADS, ITEMS, MIN_BLOCKS)
#: The knobs that make a block's tile.
SHAPE_NAMES = (THREADS.name, ITEMS.name)


def block_dim(knobs: Knobs) -> tuple[int, int, int]:
    threads = knobs[THREADS.name]
    x, y, z, *_ = (threads, 1, 1) if isinstance(threads, int) else (*threads, 1, 1)
    return x, y, z


def thread_count(knobs: Knobs) -> int:
    return math.prod(block_dim(knobs))


def tile_size(knobs: Knobs) -> int:
    return thread_count(knobs) * int(knobs[ITEMS.name])
