"""The operations in plain PyTorch, row by row and segment by segment. Autograd gives their gradients."""

import itertools
import math

import torch

from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.wrappers.functions import RawOp
from coopbench.primitives.wrappers.operators import canonical_operator

LARGER_IN_CPP = RawOp('extern "C" __device__ void op(double* a, double* b, double* c) { *c = max(*a, *b); }', "op")
_RUNNING = {
    "+": lambda row: row.cumsum(0).to(row.dtype),
    "*": lambda row: row.cumprod(0, dtype=row.dtype),
    "max": lambda row: row.cummax(0).values,
    "min": lambda row: row.cummin(0).values,
}
_IDENTITIES = {"+": 0, "*": 1}


def _by_rows(function, axis, x, *others):
    """`function` takes a row of each array and the row's number, and gives 1-D results."""
    if not x.ndim:
        return [result.squeeze(0) for result in function(x[None], *(other[None] for other in others), 0)]
    arrays = [array.movedim(axis, -1) for array in (x, *others)]
    *outer, width = arrays[0].shape
    if 0 in outer:
        return [torch.empty_like(x)]
    rows = zip(*(array.reshape(math.prod(outer), width) for array in arrays), strict=True)
    by_row = [function(*row, number) for number, row in enumerate(rows)]
    return [torch.stack(each).reshape(*outer, len(each[0])).movedim(-1, axis) for each in zip(*by_row, strict=True)]


def _by_segments(function, bounds, *arrays):
    pairs = itertools.pairwise(map(int, bounds))
    by_segment = [function(*(array[start:end] for array in arrays), 0) for start, end in pairs]
    return [torch.cat(each) for each in zip(*by_segment, strict=True)]


def _item_for_item(function, axis, offsets, *arrays):
    if offsets is None:
        results = _by_rows(function, axis, *arrays)
    else:
        results = _by_segments(function, [0, *offsets, len(arrays[0])], *arrays)
    return results[0] if len(results) == 1 else tuple(results)


def _running(row, op, initial):
    """The fold of each prefix of the row. With an initial value, a sum or a product, the empty one comes first."""
    op = "max" if isinstance(op, RawOp) else canonical_operator(op)
    first = _IDENTITIES.get(op) if initial is None else initial
    if first is not None:
        row = torch.cat([torch.as_tensor(first, dtype=row.dtype, device=row.device).reshape(1), row])
    if op in _RUNNING:
        return _RUNNING[op](row.double()).to(row.dtype) if row.is_floating_point() else _RUNNING[op](row)
    return row.new_tensor(list(itertools.accumulate(row.tolist(), getattr(op, "py_func", op))))


def _applied(function, x):
    """The tests' functions work on whole tensors too."""
    if function is None:
        return x
    function = getattr(torch, function) if isinstance(function, str) else function
    return function(*x) if isinstance(x, tuple) else function(x)


def _converted(x, op, dtype):
    if dtype is None and canonical_operator(op) in _IDENTITIES and not x.is_floating_point():
        return x.long()
    return x if dtype is None else x.to(getattr(torch, parse_dtype(dtype).name))


def reduce(x, op="+", *, axis=None, keepdims=False, offsets=None, initial=None, dtype=None, map=None):
    def total(row, number):
        return [_running(row, op, initial)[-1:]]

    x = _converted(_applied(map, x), op, dtype)
    if offsets is not None and len(offsets) == 1:
        return x[:0]
    if offsets is not None:
        return _by_segments(total, offsets, x)[0]
    given = range(x.ndim) if axis is None or not x.ndim else axis if isinstance(axis, tuple) else [axis]
    axes = sorted(each % x.ndim for each in given)
    kept = [length for each, length in enumerate(x.shape) if each not in axes]
    rows = x.movedim(axes, list(range(len(kept), x.ndim))).reshape(*kept, -1)
    shape = [1 if each in axes else length for each, length in enumerate(x.shape)] if keepdims else kept
    return _by_rows(total, -1, rows)[0].reshape(shape)


def scan(x, op="+", *, axis=None, offsets=None, exclusive=False, reverse=False, initial=None, dtype=None, map=None):
    def running(row, number):
        prefixes = _running(row.flip(0) if reverse else row, op, initial)
        results = prefixes[:-1] if exclusive else prefixes[len(prefixes) - len(row) :]
        return [results.flip(0) if reverse else results]

    x = _converted(_applied(map, x), op, dtype)
    return _item_for_item(running, axis or 0, offsets, x.flatten() if axis is None else x)


def argmax(x, *, axis=None, keepdims=False, offsets=None):
    if offsets is None:
        return x.argmax(axis, keepdims)
    return _by_segments(lambda row, number: [row.argmax()[None] if len(row) else torch.tensor([-1])], offsets, x)[0]


def argmin(x, **options):
    return argmax(-x, **options)


def softmax(x, *, axis=-1, offsets=None):
    return _item_for_item(lambda row, number: [row.softmax(0)], axis, offsets, x)


def sort(x, *, axis=-1, offsets=None, values=None, descending=False, return_indices=False, key=None):
    def in_order(*rows_and_number):
        *rows, _ = rows_and_number
        order = _applied(key, rows[0]).argsort(stable=True, descending=descending)
        return [row[order] for row in rows] + ([order] if return_indices else [])

    return _item_for_item(in_order, axis, offsets, *([x] if values is None else [x, values]))


def argsort(x, *, axis=-1, offsets=None, descending=False, key=None):
    return sort(x, axis=axis, offsets=offsets, descending=descending, return_indices=True, key=key)[1]


def topk(x, k, *, axis=-1, offsets=None, largest=True, sorted=True, lengths=None, key=None):
    def best(row, number):
        valid = row if lengths is None else row[: torch.as_tensor(lengths).flatten()[number]]
        order = _applied(key, valid).argsort(stable=True, descending=largest)
        keys = valid[order]
        padding = 0, max(k - len(valid), 0)
        worst = 0 if key else -math.inf if largest else math.nan
        pad = torch.nn.functional.pad
        return [pad(keys[:k], padding, value=worst if padding[1] else 0), pad(order[:k], padding, value=-1)]

    if offsets is None:
        return tuple(_by_rows(best, axis, x))
    return tuple(result.reshape(-1, k) for result in _by_segments(best, offsets, x))


def kth(x, k, *, axis=-1, key=None):
    in_order = sort(x, axis=axis, return_indices=True, key=key)
    return tuple(result.select(axis, k) if x.ndim else result for result in in_order)


def _at_capacity(result, capacity, padding):
    return torch.cat([result, result.new_full((capacity - len(result),), padding)])


def select(x, flags, *, count=None):
    kept = x[flags != 0]
    if count is None:
        return kept
    count.fill_(len(kept))
    return _at_capacity(kept, x.numel(), 0)


def runs(x, *, count=None):
    values, lengths = x.flatten().unique_consecutive(return_counts=True)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    if count is None:
        return values, offsets
    count.fill_(len(values))
    return _at_capacity(values, x.numel(), 0), _at_capacity(offsets, x.numel() + 1, x.numel())


def bincount(x, bins):
    return x[(x >= 0) & (x < bins)].bincount(minlength=bins)
