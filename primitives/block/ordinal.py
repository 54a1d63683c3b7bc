"""The order of the sorts and top-ks, as unsigned numbers. key_order.cuh has it."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items.dtypes import UINT64, ItemType, parse_dtype
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs


@dataclass(frozen=True)
class Ordinal(Primitive):
    descending: bool

    name = "block.ordinal"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def call(self, knobs: Knobs, key: Argument) -> CppCall:
        bits = self.dtype.unsigned
        parameter = calls.scalar("key", key, bits if key.dtype and key.dtype.kind == "u" else self.dtype)
        order, flipped = f"coopbench::KeyOrder<{self.dtype.cpp}, false>", flipped_bits(self.dtype, self.descending)
        body = f"result = {order}::ordinal_of_bits(coopbench::bit_cast<{bits.cpp}>(key[0])) ^ {flipped}u;"
        return CppCall((parameter,), "", body, ordinal_type(self.dtype), storage="cub::NullType")

    def simulate(self, knobs: Knobs, key: Array) -> int:
        return int(ordinals_of(key.view(self.dtype.numpy), descending=self.descending)[0, 0])


def ordinal_type(key: ItemType) -> ItemType:
    return UINT64 if key.size == 8 else parse_dtype("uint32")


def flipped_bits(key: ItemType, descending: bool) -> int:
    return (1 << 8 * key.size) - 1 if descending else 0


def ordinals_of(keys: Array, *, descending: bool = False) -> Array:
    """In NumPy."""
    key = parse_dtype(keys.dtype)
    number = ordinal_type(key).numpy.type
    bits, sign = keys.view(key.unsigned.numpy).astype(number), number(1 << 8 * key.size - 1)
    if key.kind == "f":
        infinity = number(np.array(np.inf, key.numpy).view(key.unsigned.numpy))
        magnitudes = np.minimum(bits & ~sign, infinity)
        rising = np.where(bits & sign, infinity - magnitudes, infinity + magnitudes)
        rising = np.where(bits & ~sign > infinity, 2 * infinity + 1, rising)
    else:
        rising = bits ^ sign if key.kind == "i" else bits
    return np.asarray(rising ^ number(flipped_bits(key, descending)))


def ordinal(
    dtype: Any, threads_per_block: Threads = None, *, descending: bool = False, **options: Unpack[Options]
) -> Wrapper:
    """An unsigned number that orders as the sorts order a key: ``number = ordinal(key)``, in any thread by itself.

    The two zeros tie, and every NaN is the largest key. ``key`` may also be a key's bits, as an unsigned integer.
    The number is a uint32, or a uint64 for a key of 8 bytes, and has no more bits than the key.
    """
    item = parse_dtype(dtype)
    if not item.is_real:
        raise ValueError(f"block.ordinal needs integers or floats; got {item}. Pass the dtype of one field.")
    return wrap(Ordinal(item, parse_flag("descending", descending), lanes=1), threads_per_block, None, options)
