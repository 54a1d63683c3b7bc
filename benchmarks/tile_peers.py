"""The work of tile_kernels.py in Triton, with its autotuner, and in PyTorch, for torch.compile.

Each function takes the arguments of the tile kernel of its name. Triton's kernels are compiled for each width.
"""

import torch
import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


def autotuned(choices):
    """Each choice is a count of warps, and the kernel's own knobs."""
    configurations = [triton.Config(knobs, num_warps=warps) for warps, knobs in choices]
    return triton.autotune(configurations, key=["rows", "width"], prune_configs_by={"early_config_prune": _sensible})


def _sensible(configurations, arguments, **constants):
    """Those whose step is no longer than a row needs, and that take several rows only if those are short."""
    columns = triton.next_power_of_2({**arguments, **constants}["width"])

    def fits(knobs):
        step = knobs.get("STEP", columns)
        return step <= columns and (knobs.get("ROWS", 1) == 1 or step == columns <= 1024)

    return [each for each in configurations if fits(each.kwargs)]


CHUNKS = [
    (warps, {"STEP": step}) for warps, step in ((4, 2048), (4, 4096), (8, 4096), (8, 8192), (16, 16384), (32, 32768))
]


_NORMS = *((warps, 1) for warps in (1, 2, 4, 8, 16, 32)), (1, 2), (1, 4), (4, 4), (4, 16)


@autotuned([(warps, {"ROWS": rows}) for warps, rows in _NORMS])
@triton.jit
def _add_norm_quantise(
    x, residual, weight, summed, codes, scales, rows, width: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr
):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    place, inside = row * width + column, (column < width) & (row < rows)
    t = tl.load(x + place, inside, 0).to(tl.float32) + tl.load(residual + place, inside, 0).to(tl.float32)
    tl.store(summed + place, t, inside)
    t *= tl.rsqrt(tl.sum(t * t, 1)[:, None] / width + 1e-6) * tl.load(weight + column, column < width, 0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(t), 1)[:, None], 1e-10) / 448
    tl.store(scales + row, scale, row < rows)
    tl.store(codes + place, (t * (1 / scale)).to(tl.float8e4nv), inside)


@autotuned(CHUNKS)
@triton.jit
def _cross_entropy(logits, target, loss, log_total, rows, width: tl.constexpr, STEP: tl.constexpr):
    row, top, total = tl.program_id(0).to(tl.int64), -3e38, 0.0
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)
        t = tl.load(logits + row * width + column, column < width, -INFINITY).to(tl.float32)
        higher = tl.maximum(top, tl.max(t))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(t - higher))
    tl.store(log_total + row, top + tl.log(total))
    tl.store(loss + row, top + tl.log(total) - tl.load(logits + row * width + tl.load(target + row)).to(tl.float32))


@autotuned(CHUNKS)
@triton.jit
def _cross_entropy_backward(
    logits, target, log_total, upstream, gradient, rows, width: tl.constexpr, STEP: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    shift, factor, label = tl.load(log_total + row), tl.load(upstream + row), tl.load(target + row)
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)
        chances = tl.exp(tl.load(logits + row * width + column, column < width).to(tl.float32) - shift)
        tl.store(gradient + row * width + column, factor * (chances - (column == label).to(tl.float32)), column < width)


@autotuned(CHUNKS)
@triton.jit
def _softmax(x, out, rows, width: tl.constexpr, STEP: tl.constexpr):
    first, column, top, total = tl.program_id(0).to(tl.int64) * width, tl.arange(0, STEP), -3e38, 0.0
    for start in range(0, width, STEP):
        t = tl.load(x + first + start + column, start + column < width, -INFINITY).to(tl.float32)
        higher = tl.maximum(top, tl.max(t))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(t - higher))
    for start in range(0, width, STEP):
        t = tl.load(x + first + start + column, start + column < width).to(tl.float32)
        tl.store(out + first + start + column, tl.exp(t - top) * (1 / total), start + column < width)


_STATISTICS = (
    (4, 64, 64),
    (4, 128, 64),
    (4, 16, 128),
    (4, 32, 128),
    (4, 4, 1024),
    (1, 1, 1024),
    (4, 1, 2048),
    (8, 1, 4096),
)


@autotuned([(warps, {"ROWS": rows, "STEP": step}) for warps, rows, step in _STATISTICS])
@triton.jit
def _row_statistics(x, mean, variance, largest, rows, width: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    centre, squares, place = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.int32)
    top = centre - INFINITY
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)[None, :]
        t = tl.load(x + row[:, None] * width + column, (column < width) & (row[:, None] < rows), 0)
        count = tl.minimum(width - start, STEP).to(tl.float32)
        own_centre, share = tl.sum(t, 1) / count, count / (start + count)
        distance, shift = tl.where(column < width, t - own_centre[:, None], 0), own_centre - centre
        centre, squares = (
            centre + shift * share,
            squares + tl.sum(distance * distance, 1) + shift * shift * start * share,
        )
        own_top, own_place = tl.max(tl.where(column < width, t, -INFINITY), 1, return_indices=True)
        place, top = tl.where(own_top > top, start + own_place, place), tl.maximum(top, own_top)
    tl.store(mean + row, centre, row < rows)
    tl.store(variance + row, squares / width, row < rows)
    tl.store(largest + row, place, row < rows)


@autotuned([(warps, {"ROWS": rows}) for warps, rows in ((1, 1), (1, 2), (4, 4), (4, 8), (8, 8))])
@triton.jit
def _route(logits, bias, weights, experts, rows, width: tl.constexpr, ROWS: tl.constexpr):
    token = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    expert, eight = tl.arange(0, width)[None, :], tl.arange(0, 8)
    scores = tl.sigmoid(tl.load(logits + token * width + expert, token < rows)) + tl.load(bias + expert)
    groups = tl.reshape(scores, [ROWS, 8, 32])
    first, place = tl.max(groups, 2, return_indices=True)
    worth = first + tl.max(tl.where(tl.arange(0, 32)[None, None, :] == place[:, :, None], -INFINITY, groups), 2)
    own, other = worth[:, :, None], worth[:, None, :]
    beaten = tl.sum(((other > own) | ((other == own) & (eight[None, None, :] < eight[None, :, None]))).to(tl.int32), 2)
    scores, chosen = (
        tl.reshape(tl.where(beaten[:, :, None] < 4, groups, -INFINITY), [ROWS, width]),
        tl.zeros([ROWS, 8], tl.int32),
    )
    for rank in tl.static_range(8):
        best = tl.argmax(scores, 1)[:, None]
        scores, chosen = tl.where(expert == best, -INFINITY, scores), tl.where(eight[None, :] == rank, best, chosen)
    affinity = tl.sigmoid(tl.load(logits + token * width + chosen, token < rows))
    tl.store(weights + token * 8 + eight[None, :], affinity / tl.sum(affinity, 1)[:, None], token < rows)
    tl.store(experts + token * 8 + eight[None, :], chosen, token < rows)


def triton_kernel(name):
    return globals()[f"_{name.removeprefix('plain_')}"]


def in_triton(name):
    kernel = triton_kernel(name)

    def launch(*arguments):
        rows, width = arguments[0].shape
        constants = {"COLUMNS": triton.next_power_of_2(width)} if kernel is _add_norm_quantise else {}
        kernel[lambda knobs: (triton.cdiv(rows, knobs.get("ROWS", 1)),)](*arguments, rows, width, **constants)

    return launch


def add_norm_quantise(x, residual, weight, summed, codes, scales):
    t = x.float() + residual.float()
    summed.copy_(t)
    t = t * torch.rsqrt((t * t).mean(1, keepdim=True) + 1e-6) * weight.float()
    scale = t.abs().amax(1, keepdim=True).clamp(min=1e-10) / 448
    scales.copy_(scale[:, 0])
    codes.copy_((t * (1 / scale)).clamp(-448, 448))


def cross_entropy(logits, target, loss, log_total):
    total = logits.float().logsumexp(1)
    log_total.copy_(total)
    loss.copy_(total - logits.gather(1, target[:, None])[:, 0])


def cross_entropy_backward(logits, target, log_total, upstream, gradient):
    is_label = torch.arange(logits.shape[1], device=logits.device) == target[:, None]
    gradient.copy_(upstream[:, None] * ((logits.float() - log_total[:, None]).exp() - is_label.float()))


def softmax(x, out):
    out.copy_(x.float().softmax(1))


def row_statistics(x, mean, variance, largest):
    for output, found in zip(
        (variance, mean, largest), (*torch.var_mean(x, 1, correction=0), x.argmax(1)), strict=True
    ):
        output.copy_(found)


def route(logits, bias, weights, experts):
    affinity = logits.sigmoid()
    groups = (affinity + bias).view(len(logits), 8, 32)
    best = groups.topk(2).values.sum(2).topk(4).indices
    is_kept = torch.zeros_like(groups[:, :, 0], dtype=torch.bool).scatter(1, best, True)
    chosen = groups.masked_fill(~is_kept[:, :, None], -torch.inf).flatten(1).topk(8).indices
    picked = affinity.gather(1, chosen)
    weights.copy_(picked / picked.sum(1, keepdim=True))
    experts.copy_(chosen)


def compiled(name):
    """It is compiled anew for each shape."""
    return torch.compile(globals()[name.removeprefix("plain_")], fullgraph=True, dynamic=False)
