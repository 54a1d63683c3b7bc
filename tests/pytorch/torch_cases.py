"""Calls of the operations, each written once for `cb.ops` and for `torch_reference`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

#: For 9 items: one before the first segment, an empty segment, and two after the last.
OFFSETS = [1, 4, 4, 5, 7]


class Case(NamedTuple):
    """`call` takes `cb.ops` or the reference, and then a tensor of each shape."""

    call: Callable
    shapes: list

    def tensors(self, device, batch=(), requires_grad=False):
        """The items are distinct, and far enough apart that a numerical derivative does not reorder them."""
        generator = torch.Generator().manual_seed(0)
        shapes = [torch.Size([*batch, *shape]) for shape in self.shapes]
        items = [(torch.randperm(shape.numel(), generator=generator) + 1).double().reshape(shape) for shape in shapes]
        return [(each / each.max()).to(device).requires_grad_(requires_grad) for each in items]


def on(x, integers):
    return torch.tensor(integers, device=x.device)


def without_padding(results):
    keys, indices = results
    return keys.clamp(min=-1), indices


def from_a_third(item):
    return abs(item - 0.35)


CASES = {
    "softmax": Case(lambda ops, x: ops.softmax(x), [(3, 4)]),
    "softmax-columns": Case(lambda ops, x: ops.softmax(x, axis=0), [(3, 4)]),
    "softmax-0d": Case(lambda ops, x: ops.softmax(x, axis=0), [()]),
    "softmax-segments": Case(lambda ops, x: ops.softmax(x, offsets=on(x, OFFSETS)), [(9,)]),
    "sort": Case(lambda ops, x: ops.sort(x, descending=True), [(3, 4)]),
    "sort-values": Case(lambda ops, x, v: ops.sort(x, axis=0, values=v, return_indices=True), [(3, 4), (3, 4)]),
    "sort-0d": Case(lambda ops, x: ops.sort(x), [()]),
    "sort-segments": Case(lambda ops, x, v: ops.sort(x, offsets=OFFSETS, values=v), [(9,), (9,)]),
    "topk": Case(lambda ops, x: ops.topk(x, 2), [(3, 4)]),
    "topk-columns": Case(lambda ops, x: ops.topk(x, k=2, axis=-2), [(3, 4)]),
    "topk-0d": Case(lambda ops, x: ops.topk(x, 1), [()]),
    "topk-lengths": Case(lambda ops, x: without_padding(ops.topk(x, 2, lengths=on(x, [4, 0, 1]))), [(3, 4)]),
    "topk-segments": Case(lambda ops, x: without_padding(ops.topk(x, 2, offsets=on(x, OFFSETS))), [(9,)]),
    "kth": Case(lambda ops, x: ops.kth(x, 1), [(3, 4)]),
    "kth-columns": Case(lambda ops, x: ops.kth(x, 2, axis=0), [(3, 4)]),
    "kth-0d": Case(lambda ops, x: ops.kth(x, 0), [()]),
    "reduce": Case(lambda ops, x: ops.reduce(x), [(3, 4)]),
    "reduce-keepdims": Case(lambda ops, x: ops.reduce(x, np.add, keepdims=True, initial=2.5), [(3, 4)]),
    "reduce-axes": Case(lambda ops, x: ops.reduce(x, "sum", axis=(-1, 0)), [(2, 3, 4)]),
    "reduce-initial": Case(lambda ops, x, first: ops.reduce(x, axis=1, keepdims=True, initial=first), [(3, 4), (1,)]),
    "reduce-0d": Case(lambda ops, x: ops.reduce(x, axis=-1), [()]),
    "reduce-segments": Case(lambda ops, x, first: ops.reduce(x, offsets=np.array(OFFSETS), initial=first), [(9,), ()]),
    "scan": Case(lambda ops, x: ops.scan(x), [(3, 4)]),
    "scan-exclusive": Case(lambda ops, x, first: ops.scan(x, axis=0, exclusive=True, initial=first), [(3, 4), ()]),
    "scan-0d": Case(lambda ops, x: ops.scan(x, axis=0), [()]),
    "scan-segments": Case(lambda ops, x, first: ops.scan(x, offsets=on(x, OFFSETS), initial=first), [(9,), ()]),
    "scan-segments-exclusive": Case(lambda ops, x: ops.scan(x, offsets=OFFSETS, exclusive=True), [(9,)]),
    "scan-reverse": Case(lambda ops, x: ops.scan(x, axis=0, reverse=True, exclusive=True), [(3, 4)]),
    "scan-segments-reverse": Case(lambda ops, x: ops.scan(x, offsets=OFFSETS, reverse=True), [(9,)]),
    "sort-key": Case(lambda ops, x, v: ops.sort(x, values=v, key=from_a_third), [(3, 4), (3, 4)]),
    "topk-key": Case(lambda ops, x: ops.topk(x, 2, key=torch.neg), [(3, 4)]),
}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def with_gradients(function, tensors):
    """The results, and the tensors' gradients for a loss that weighs each item of the results differently."""
    results = as_tuple(function(*tensors))
    loss = 0
    for result in results:
        weights = torch.arange(1, result.numel() + 1, device=result.device).reshape(result.shape)
        loss = loss + (result * weights).sum()
    return results, torch.autograd.grad(loss, tensors)
