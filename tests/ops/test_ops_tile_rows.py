"""The sum, scan and softmax of many rows, by each way in which their alignment lets a tile kernel move them."""

from dataclasses import replace

import numpy as np
import pytest
from op_support import affine_maps, fresh, numbers, running_maps, softmax_of, then, to_host
from support import ON_SIMULATOR, assert_same, cuda

from coopbench.ops.workloads import alignment
from coopbench.tuning.space.policy_choice import choose_policy

pytestmark = pytest.mark.kernel

ROWS = 3 if ON_SIMULATOR else 1001
#: The knobs of each kind of program, and a width that it is tried at. In passes, that is more than it holds.
PROGRAMS = {
    "lanes": ({"lanes": 4, "threads_per_block": 32, "items_per_thread": 8}, 24),
    "warp": ({"lanes": 32, "threads_per_block": 32, "items_per_thread": 8}, 136),
    "block with idle warps": ({"lanes": 0, "threads_per_block": 96, "items_per_thread": 8}, 264),
    "passes": ({"lanes": 8, "threads_per_block": 32, "items_per_thread": 8}, 136),
}


@pytest.fixture(autouse=True)
def _no_rows_are_few(monkeypatch):
    monkeypatch.setattr(alignment, "FEW_ROWS", 0)


def with_program(name, knobs):
    def choose(*problem):
        policy = choose_policy(*problem)
        return replace(policy, knobs={**policy.knobs, "vector_items": 8, "blocks_per_cluster": 1, **knobs})

    return fresh(name, choose)


def placed(x, first):
    """The same rows, from item `first` of an allocation on."""
    padded = np.concatenate([np.zeros(first, x.dtype), x.ravel()])
    return (padded if ON_SIMULATOR else cuda.to_device(padded))[first:].reshape(x.shape)


@pytest.mark.parametrize(("extra", "first"), [(0, 0), (-3, 0), (-4, 0), (0, 3)], ids=["whole", "odd", "half", "moved"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_rows_at_each_alignment(program, extra, first):
    knobs, width = PROGRAMS[program]
    x = numbers("float16", ROWS, width + extra)
    assert_same(to_host(with_program("reduce", knobs)(placed(x, first), axis=-1)), x.sum(1))
    assert_same(to_host(with_program("scan", knobs)(placed(x, first), axis=-1)), x.cumsum(1))
    found = to_host(with_program("softmax", knobs)(placed(x, first)))
    np.testing.assert_allclose(found, softmax_of(x, 1), rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_operator_that_does_not_commute_takes_odd_rows_in_order(program):
    knobs, width = PROGRAMS[program]
    x = affine_maps(2, width - 3)
    assert_same(with_program("scan", knobs)(x, then, axis=-1), running := running_maps(x, 1))
    assert_same(with_program("reduce", knobs)(x, then, axis=-1), running[:, -1])


@pytest.mark.gpu
@pytest.mark.parametrize("width", [1, 9, 33, 77, 1001, 4095, 20_001])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_odd_rows_with_untuned_knobs(dtype, width):
    x = numbers(dtype, 2051, width)
    wide = x.astype(np.float64)
    assert_same(to_host(fresh("reduce")(placed(x, 1), axis=-1, dtype=dtype)), wide.sum(1).astype(int).astype(dtype))
    assert_same(to_host(fresh("scan")(placed(x, 1), axis=-1, dtype=dtype)), wide.cumsum(1).astype(int).astype(dtype))
