"""`cb.ops.kth` against NumPy."""

import numpy as np
import pytest
from op_support import in_order
from patterns import PATTERNS, patterned
from support import ON_SIMULATOR, assert_same

import coopbench as cb

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("small_tiles")]

on_gpu = pytest.mark.gpu


@pytest.mark.parametrize(
    ("dtype", "width"),
    [
        ("float32", 1),
        ("float16", 37),
        ("bool", 20),
        ("int8", 300 if ON_SIMULATOR else 40_001),
        *(
            pytest.param(*case, marks=on_gpu)
            for case in [("int64", 999), ("float32", 16_384), ("float64", 8192), ("float32", 50_001), ("int64", 20_001)]
        ),
    ],
)
def test_the_item_at_each_place_of_patterned_rows(dtype, width):
    patterns = PATTERNS[:: 7 if width > 100 else 2] if ON_SIMULATOR else PATTERNS
    x = np.array([patterned(pattern, dtype, width) for pattern in patterns])
    order = in_order(x, descending=False)
    for k in {width // 3} if ON_SIMULATOR and width > 100 else {0, width // 3, width // 2, width - 1}:
        found, indices = cb.ops.kth(x, k)
        assert_same(indices, order[:, k])
        assert found.tobytes() == x[np.arange(len(x)), indices].tobytes()
