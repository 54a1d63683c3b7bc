"""The examples' tile kernels, on the inputs that their own programs do not try."""

import runpy

import numpy as np
import pytest
from support import ROOT
from tile_kernels import BFLOAT16
from tile_support import check, normal

pytestmark = pytest.mark.kernel


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"tile_{name}.py"))


@pytest.mark.parametrize(("width", "k", "p"), [(3000, 50, 0.9), (20, 50, 1.0), (300, 1, 0.5), (300, 50, 0.0)])
def test_the_sampler_draws_as_its_reference_does(width, k, p):
    names = example("sampler")
    logits, uniforms = (3 * normal((3, width))).astype(BFLOAT16), np.array([0, 0.6, 0.99], "f4")
    logits[:, ::3] = -np.inf
    *_, tokens = check(names["sample"], 3, logits, k, p, 0.8, uniforms, np.full(3, -1, "i4"))
    expected = [names["reference"](row, k, p, 0.8, uniform) for row, uniform in zip(logits, uniforms, strict=True)]
    np.testing.assert_array_equal(tokens, expected)


@pytest.mark.parametrize("width", [1, 701])
def test_the_recurrence_starts_from_zero(width):
    a, b = np.full((2, width), 0.5, "f4"), np.ones((2, width), "f4")
    *_, h = check(example("linear_recurrence")["linear_recurrence"], 2, a, b, np.zeros_like(a))
    np.testing.assert_allclose(h, [2 - 0.5 ** np.arange(width)] * 2, rtol=1e-6)


def test_the_quantiser_takes_a_group_of_zeros_and_a_short_one():
    x = np.concatenate([np.zeros(128), [-254, 1, 3, 100]], dtype="f4")
    _, codes, scales = check(example("quantize")["quantize"], 2, x, np.ones(len(x), "i1"), np.ones(2, "f4"))
    assert (codes.tolist(), scales.tolist()) == ([0] * 128 + [-127, 0, 2, 50], [0, 2])
