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

    @property
    def _result(self) -> ItemType:
        return UINT64 if self.dtype.size == 8 else parse_dtype("uint32")

    @property
    def _flipped_bits(self) -> int:
        return (1 << 8 * self.dtype.size) - 1 if self.descending else 0

    def call(self, knobs: Knobs, key: Argument) -> CppCall:
        bits = self.dtype.unsigned
        parameter = calls.scalar("key", key, bits if key.dtype and key.dtype.kind == "u" else self.dtype)
        order = f"coopbench::KeyOrder<{self.dtype.cpp}, false>"
        body = f"result = {order}::ordinal_of_bits(coopbench::bit_cast<{bits.cpp}>(key[0])) ^ {self._flipped_bits}u;"
        return CppCall((parameter,), "", body, self._result, storage="cub::NullType")

    def simulate(self, knobs: Knobs, key: Array) -> int:
        unsigned, sign = self.dtype.unsigned.numpy, 1 << 8 * self.dtype.size - 1
        bits = int(key.view(unsigned)[0, 0])
        if self.dtype.kind != "f":
            return bits ^ (sign if self.dtype.kind == "i" else 0) ^ self._flipped_bits
        infinity = int(np.array(np.inf, self.dtype.numpy).view(unsigned))
        if (magnitude := bits & ~sign) > infinity:
            return 2 * infinity + 1 ^ self._flipped_bits
        return infinity + (-magnitude if bits & sign else magnitude) ^ self._flipped_bits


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
