"""The kernels that users bring from Triton, each against a formula for the whole array."""

import math

import ml_dtypes
import numpy as np
import pytest
from support import ON_SIMULATOR
from tile_support import TEAMS, assert_close, check, integers, normal, pinned

from coopbench import tile

pytestmark = pytest.mark.kernel
BFLOAT16, FP8 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)
ROWS = 3 if ON_SIMULATOR else 70
WIDTH = 64 if ON_SIMULATOR else 1280


@pytest.fixture(params=["default", "lanes"])
def run(request):
    """Checks a launch against `interpret`, and gives its arguments."""
    return lambda kernel, grid, *arguments: check(pinned(kernel, **TEAMS[request.param]), grid, *arguments)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@tile.jit
def layer_norm(x, weight, bias, out, means, scales, eps=1e-5):
    row = tile.program_id()
    t = tile.load(x[row])
    means[row], scales[row] = mean, scale = t.mean(), 1 / np.sqrt(t.var() + eps)
    tile.store(out[row], (t - mean) * scale * tile.load(weight) + tile.load(bias))


@tile.jit
def layer_norm_backward(dy, x, weight, means, scales, dx, dweight, dbias):
    weight_total = bias_total = np.zeros(len(weight), np.float32)
    for row in range(tile.program_id(), len(x), tile.num_programs()):
        gradient, normed = tile.load(dy[row]), (tile.load(x[row]) - means[row]) * scales[row]
        weighted = gradient * weight
        tile.store(dx[row], (weighted - normed * (weighted * normed).mean() - weighted.mean()) * scales[row])
        weight_total, bias_total = weight_total + gradient * normed, bias_total + gradient
    tile.atomic_add(dweight, weight_total)
    tile.atomic_add(dbias, bias_total)


def test_layer_norm_and_its_gradients(run):
    x, dy, weight, bias = normal((7, WIDTH)), normal((7, WIDTH), seed=1), normal(WIDTH, seed=2), normal(WIDTH, seed=3)
    *_, out, means, scales = run(layer_norm, 7, x, weight, bias, zeros(7, WIDTH), zeros(7), zeros(7))

    def normed(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

    assert_close(out, normed(x) * weight + bias)
    *_, dx, dweight, dbias = run(layer_norm_backward, 3, dy, x, weight, means, scales, 0 * x, 0 * bias, 0 * bias)
    assert_close(dweight, (dy * normed(x)).sum(0))
    assert_close(dbias, dy.sum(0))
    nudge = 1e-6 * normal(x.shape, "f8", seed=4)
    assert (dx * nudge).sum() == pytest.approx(((normed(x + nudge) - normed(x - nudge)) * weight * dy).sum() / 2, 1e-3)


@tile.jit
def rope(q, positions, base=10000.0):
    token, head = tile.program_id(0), tile.program_id(1)
    half = q.shape[2] // 2
    angles = np.float32(positions[token]) * base ** (-tile.arange(half).astype(np.float32) / half)
    first, second = tile.load(q[token, head, :half]), tile.load(q[token, head, half:])
    tile.store(q[token, head, :half], first * np.cos(angles) - second * np.sin(angles))
    tile.store(q[token, head, half:], second * np.cos(angles) + first * np.sin(angles))


@tile.jit
def rope_on_all_heads(q, cos, sin):
    token = tile.program_id()
    heads = tile.load(q[token]).reshape(-1, cos.shape[1])
    half = heads.shape[1] // 2
    rotated = np.concatenate([-heads[:, half:], heads[:, :half]], axis=1)
    tile.store(q[token], (heads * cos[token] + rotated * sin[token]).ravel())


def test_rope(run):
    q, positions = normal((ROWS, 2, 16)), integers(0, 9, ROWS)
    angles = positions[:, None] * 10000.0 ** (-np.arange(8) / 8)
    turned = (q[..., :8] + 1j * q[..., 8:]) * np.exp(1j * angles)[:, None]
    expected = np.concatenate([turned.real, turned.imag], axis=2).astype(np.float32)
    assert_close(run(rope, (ROWS, 2), q, positions)[0], expected)
    cos, sin = (np.tile(each(angles), 2).astype(np.float32) for each in (np.cos, np.sin))
    assert_close(run(rope_on_all_heads, ROWS, q.reshape(ROWS, -1), cos, sin)[0], expected.reshape(ROWS, -1))


@tile.jit
def gated(x, out, is_gelu):
    row, width = tile.program_id(), out.shape[1]
    for part in tile.chunks(width):
        gate, up = tile.load(x[row, :width][part]), tile.load(x[row, width:][part])
        share = 0.5 + 0.5 * np.vectorize(math.erf)(gate / math.sqrt(2)) if is_gelu else 1 / (1 + np.exp(-gate))
        tile.store(out[row, part], gate * share * up)


@pytest.mark.parametrize("is_gelu", [False, True])
def test_swiglu_and_geglu(run, is_gelu):
    x = normal((ROWS, 2 * WIDTH), BFLOAT16)
    gate, up = np.split(x.astype(np.float64), 2, axis=1)
    share = (1 + np.vectorize(math.erf)(gate / 2**0.5)) / 2 if is_gelu else (1 + np.tanh(gate / 2)) / 2
    assert_close(
        run(gated, ROWS, x, zeros(ROWS, WIDTH, dtype=BFLOAT16), is_gelu)[1], (gate * share * up).astype(BFLOAT16)
    )


def uniform(seed, indices):
    """SplitMix64."""
    z = (indices.astype(np.uint64) + seed) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> shift) * factor
    return ((z ^ z >> 31) >> 40).astype(np.float32) / 2**24


@tile.jit
def dropout(x, out, p, seed, block=50):
    for start in range(tile.program_id() * block, len(x), tile.num_programs() * block):
        t = tile.load(x[start : start + block])
        is_kept = uniform(seed, start + tile.arange(len(t))) >= p
        tile.store(out[start : start + block], np.where(is_kept, t / (1 - p), 0))


def test_dropout_in_a_grid_stride_loop(run):
    x = normal(ROWS * WIDTH + 5)
    out = run(dropout, 2, x, 0 * x, 0.25, 1234)[1]
    assert_close(out, x / 0.75 * (uniform(1234, np.arange(len(x))) >= 0.25))
    assert 0.15 < np.mean(out == 0) < 0.35


@tile.jit
def quantise_groups(x, codes, scales, group=16):
    row = tile.program_id()
    groups = tile.load(x[row]).reshape(-1, group)
    scale = np.maximum(abs(groups).max(axis=1), 1e-10) / float(ml_dtypes.finfo(codes.dtype).max)
    tile.store(scales[row], scale)
    tile.store(codes[row], (groups / scale[:, None]).ravel())


@tile.jit
def dequantise_groups(codes, scales, out):
    row = tile.program_id()
    tile.store(out[row], tile.load(codes[row]) * np.repeat(scales[row], codes.shape[1] // scales.shape[1]))


def test_fp8_in_groups_and_back(run):
    x = normal((ROWS, WIDTH), BFLOAT16)
    _, codes, scales = run(quantise_groups, ROWS, x, zeros(ROWS, WIDTH, dtype=FP8), zeros(ROWS, WIDTH // 16))
    assert (abs(codes.astype(np.float32)).reshape(-1, 16).max(axis=1) == 448).all()
    restored = run(dequantise_groups, ROWS, codes, scales, zeros(ROWS, WIDTH))[2]
    np.testing.assert_allclose(restored, x.astype(np.float32), rtol=1 / 16, atol=1e-4)


@tile.jit
def embedding_bags(table, indices, offsets, out):
    bag = tile.program_id()
    own = indices[offsets[bag] : offsets[bag + 1]]
    total = np.zeros(table.shape[1], np.float32)
    for place in range(len(own)):
        total += table[own[place]]
    out[bag] = total / max(len(own), 1)


def test_embedding_bags(run):
    table, indices, offsets = normal((20, WIDTH), "f2"), integers(0, 20, 9), np.array([0, 4, 4, 9])
    rows = table[indices].astype(np.float32)
    expected = np.stack([rows[:4].mean(0), zeros(WIDTH), rows[4:].mean(0)])
    assert_close(run(embedding_bags, 3, table, indices, offsets, zeros(3, WIDTH))[3], expected)


@tile.jit
def grouped_router(logits, weights, experts, group_count=8, kept_groups=3):
    token = tile.program_id()
    scores = tile.load(logits[token])
    groups = scores.reshape(group_count, -1)
    _, best_groups = tile.topk(np.sort(groups, axis=1)[:, -2:].sum(axis=1), kept_groups)
    is_kept = np.zeros(group_count, bool)
    is_kept[best_groups] = True
    best, experts[token] = tile.topk(np.where(is_kept[:, None], groups, -np.inf).ravel(), experts.shape[1])
    weights[token] = np.exp(best - best[0]) / np.exp(best - best[0]).sum()


def test_a_router_with_grouped_top_k(run):
    logits = normal((ROWS, 64))
    _, weights, experts = run(grouped_router, ROWS, logits, zeros(ROWS, 4), zeros(ROWS, 4, dtype=np.int32))
    group_scores = np.sort(logits.reshape(ROWS, 8, 8))[..., -2:].sum(2)
    is_kept = group_scores >= np.sort(group_scores)[:, [-3]]
    expected = np.argsort(-np.where(is_kept.repeat(8, 1), logits, -np.inf))[:, :4]
    np.testing.assert_array_equal(experts, expected)
    assert_close(weights, softmax(np.take_along_axis(logits, expected, 1)))


@tile.jit
def sample_top_p(logits, draws, tokens, p, temperature=0.5):
    row = tile.program_id()
    t, order = tile.sort(tile.load(logits[row]) / temperature, tile.arange(logits.shape[1]), descending=True)
    running = np.exp(t - t[0]).cumsum()
    nucleus = running[: np.searchsorted(running, p * running[-1]) + 1]
    tokens[row] = order[np.argmax(nucleus >= draws[row] * nucleus[-1])]


def test_top_p_sampling(run):
    logits, draws = normal((3, 200)), np.array([0, 0.6, 0.9], np.float32)
    tokens = run(sample_top_p, 3, logits, draws, zeros(3, dtype=np.int32), 0.8)[2]
    for row, draw, token in zip(softmax(logits * 2.0), draws, tokens, strict=True):
        order = np.argsort(-row)
        running = row[order].cumsum()
        assert token == order[np.searchsorted(running, draw * running[running >= 0.8][0])]
