"""The tile kernels that tile_speed.py times. tile_peers.py has the same work in Triton and PyTorch."""

import numpy as np

from coopbench import tile

STRUCTS_PER_PROGRAM = 1024


@tile.jit
def add_norm_quantise(x, residual, weight, summed, codes, scales, eps=1e-6):
    row = tile.program_id()
    t = tile.load(x[row]) + tile.load(residual[row])
    tile.store(summed[row], t)
    t = t * (1 / np.sqrt((t * t).mean() + eps)) * tile.load(weight)
    scales[row] = scale = max(abs(t).max(), 1e-10) / 448
    tile.store(codes[row], t * (1 / scale))


@tile.jit
def cross_entropy(logits, target, loss, log_total):
    row, top, total = tile.program_id(), -3e38, 0.0
    for part in tile.chunks(logits.shape[1]):
        t = tile.load(logits[row, part])
        higher = max(top, t.max())
        top, total = higher, total * np.exp(top - higher) + np.exp(t - higher).sum()
    log_total[row] = top + np.log(total)
    loss[row] = top + np.log(total) - logits[row, target[row]]


@tile.jit
def plain_cross_entropy(logits, target, loss, log_total):
    row = tile.program_id()
    t = tile.load(logits[row])
    log_total[row] = total = t.max() + np.log(np.exp(t - t.max()).sum())
    loss[row] = total - logits[row, target[row]]


@tile.jit
def cross_entropy_backward(logits, target, log_total, upstream, gradient):
    row = tile.program_id()
    chances = np.exp(tile.load(logits[row]) - log_total[row])
    tile.store(gradient[row], upstream[row] * (chances - (tile.arange(len(chances)) == target[row])))


@tile.jit
def softmax(x, out):
    row = tile.program_id()
    t = tile.load(x[row])
    powers = np.exp(t - t.max())
    tile.store(out[row], powers * (1 / powers.sum()))


@tile.jit
def row_statistics(x, mean, variance, largest):
    row = tile.program_id()
    t = tile.load(x[row])
    mean[row], variance[row], largest[row] = t.mean(), t.var(), t.argmax()


@tile.jit
def route(logits, bias, weights, experts):
    token = tile.program_id()
    affinity = 1 / (1 + np.exp(-tile.load(logits[token])))
    groups = (affinity + tile.load(bias)).reshape(-1, 32)
    is_first = tile.arange(32) == groups.argmax(axis=1, keepdims=True)
    _, best = tile.topk(groups.max(axis=1) + np.where(is_first, -np.inf, groups).max(axis=1), 4)
    _, chosen = tile.topk(np.where(tile.bincount(best, len(groups))[:, None], groups, -np.inf).ravel(), 8)
    tile.store(weights[token], affinity[chosen] / affinity[chosen].sum())
    tile.store(experts[token], chosen)


@tile.jit
def count_hot(particles, counts):
    block = tile.program_id()
    counts[block] = (particles["energy"][block * STRUCTS_PER_PROGRAM :][:STRUCTS_PER_PROGRAM] > 0).sum()


@tile.jit
def keep_hot(particles, starts, kept):
    block = tile.program_id()
    t = tile.load(particles[block * STRUCTS_PER_PROGRAM :][:STRUCTS_PER_PROGRAM])
    hot = t[t["energy"] > 0]
    tile.store(kept[starts[block] :][: len(hot)], hot)
