"""Views and their overlaps, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from coopbench.primitives.runtime.overlaps import Overlap, OverlapCheck
from coopbench.primitives.runtime.views import View

#: Each item holds its own index.
MEMORY = np.arange(1000, dtype=np.int32)
axes = st.lists(st.tuples(st.integers(1, 4), st.integers(-8, 12)), max_size=3)


def strided(axes, start=500):
    return as_strided(MEMORY[start:], [length for length, _ in axes], [4 * step for _, step in axes])


def find(inputs, outputs):
    arrays = [*inputs, *outputs]
    return OverlapCheck([View.of_numpy(a) for a in arrays], len(inputs)).find([a.ctypes.data for a in arrays])


@given(axes, st.integers(0, 3))
def test_a_view_as_a_matrix_has_the_items_in_c_order_or_numpy_would_copy_too(axes, split):
    array = strided(axes)
    view = View.of_numpy(array)
    expected = array.reshape(int(np.prod(array.shape[:split])), -1)
    matrix = view.as_matrix(split)
    assert (matrix is not None) == np.shares_memory(expected, MEMORY)
    if matrix:
        np.testing.assert_array_equal(matrix.on_host(array.ctypes.data), expected)
    assert view.is_contiguous == array.flags.c_contiguous
    assert view.extent() == (4 * (array.min() - 500), 4 * (array.max() - 499))


@given(axes, axes, st.integers(480, 520))
def test_outputs_are_refused_just_if_two_of_their_items_are_the_same_memory(first, second, start):
    outputs = strided(first), strided(second, start)
    items = np.concatenate([output.ravel() for output in outputs])
    if len(set(items)) == len(items):
        assert find([], outputs) is None
    else:
        with pytest.raises(ValueError, match=r"share memory|the same memory"):
            find([], outputs)


def test_an_output_is_in_place_only_if_it_is_the_first_input_item_for_item():
    x, other = MEMORY[:10], MEMORY[20:30]
    assert find([x, other], [MEMORY[40:50]]) is None
    assert find([x, other], [x, MEMORY[40:50]]) == (Overlap.IN_PLACE, Overlap.NONE)
    for out in (MEMORY[1:11], MEMORY[:20:2], x.view(np.float32), other):
        assert find([x, other], [out]) == (Overlap.PARTIAL,)
    assert find([x, MEMORY[9:10]], [x]) == (Overlap.PARTIAL,)
