"""Keys as unsigned numbers."""

import numpy as np
import pytest
from support import cuda

import coopbench as cb

FLOATS = [-np.inf, -2.5, -0.0, 0.0, 1e-7, 3, np.inf, np.nan, -np.nan]


@pytest.mark.kernel
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint16", "int64"])
def test_ordinals_order_and_tie_as_the_keys_do(dtype, descending):
    limits = None if dtype.startswith("float") else np.iinfo(dtype)
    keys = np.array([limits.min, 0, 0, 1, limits.max] if limits else FLOATS, dtype)
    ordinal = cb.block.ordinal(dtype, len(keys), descending=descending)

    @cb.jit
    def kernel(keys, bits, numbers):
        thread = cuda.threadIdx.x
        numbers[0, thread] = ordinal(keys[thread])
        numbers[1, thread] = ordinal(bits[thread])

    numbers = np.zeros((2, len(keys)), np.uint64)
    kernel[1, len(keys)](keys, keys.view(f"u{keys.itemsize}"), numbers)
    ranks = np.unique(keys, return_inverse=True)[1]
    assert numbers[0].tolist() == numbers[1].tolist()
    assert (
        np.unique(numbers[0], return_inverse=True)[1].tolist()
        == (ranks.max() - ranks if descending else ranks).tolist()
    )
    assert int(numbers.max()) < 2 ** (8 * keys.itemsize)


def test_a_struct_has_no_ordinal():
    with pytest.raises(ValueError, match="needs integers or floats"):
        cb.block.ordinal(np.dtype([("a", "i4")]), 32)
