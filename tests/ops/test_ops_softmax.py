"""`cb.ops.softmax` against NumPy."""

import numpy as np
import pytest
from numba import cuda
from op_support import MID, fresh
from support import ON_SIMULATOR, assert_same

import coopbench as cb
from coopbench.ops.softmax import kernels
from coopbench.tuning.space.policy_choice import choose_policy

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.usefixtures("small_tiles"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

#: Rows that fit a cluster, and rows that do not.
CLUSTERED, BEYOND = (701, 1100) if ON_SIMULATOR else (50_257, 300_001)


def logits(dtype, width):
    x = np.random.default_rng(0).normal(500, 3, (4, width)).astype(dtype)
    x[1, : width // 2] = -np.inf
    x[2, -1] = np.nan
    return x


def check_softmax(found, x):
    powers = np.exp(x.astype(float) - x.astype(float).max(axis=1, keepdims=True))
    tolerance = {"rtol": 8e-3 if x.dtype == "bfloat16" else 1e-3, "atol": 1e-7} if x.itemsize == 2 else {"rtol": 2e-5}
    np.testing.assert_allclose(found.astype(float), powers / powers.sum(axis=1, keepdims=True), **tolerance)


@pytest.fixture
def softmax(monkeypatch):
    """The simulator gets clusters of few threads."""
    if not ON_SIMULATOR:
        return cb.ops.softmax
    monkeypatch.setattr(kernels, "MAX_BLOCKS", 2)

    def choose(workload, *problem):
        knobs = {"threads_per_block": 32, "items_per_thread": 8, "blocks_per_cluster": 4, "vector_items": 8}
        return cb.Policy(knobs) if workload.needs_clusters else choose_policy(workload, *problem)

    return fresh("softmax", choose)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [
        ("float64", 1),
        ("float16", 33),
        ("float32", 4 * MID),
        ("float32", CLUSTERED),
        ("bfloat16", CLUSTERED),
        ("float64", CLUSTERED),
        pytest.param("float16", 262_144, marks=pytest.mark.gpu),
        ("float32", BEYOND),
    ],
)
def test_softmax(softmax, dtype, width):
    x = logits(dtype, width)
    check_softmax(softmax(x), x)


@pytest.mark.parametrize("in_place", [False, True])
def test_long_rows_that_begin_at_any_alignment(softmax, in_place):
    x = logits("float16", CLUSTERED + 2)
    whole = cuda.to_device(x)
    out = whole if in_place else cuda.to_device(x[:, 1:].copy())
    softmax(whole[:, 3:], out=out[:, 1 - CLUSTERED :])
    check_softmax(out.copy_to_host()[:, 1 - CLUSTERED :], x[:, 3:])
    assert_same(out.copy_to_host()[:, : 1 - CLUSTERED], x[:, (0 if in_place else 1) : 3])
