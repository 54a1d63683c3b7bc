"""`torch.vmap`, alone and with gradients."""

import functools

import pytest
import torch
import torch_reference
from torch_cases import CASES, OFFSETS, as_tuple, with_gradients

import coopbench as cb
from coopbench.ops import registry
from coopbench.ops.core.torch_indexing import segment_bounds


def looped(function, *batches):
    by_sample = [as_tuple(function(*sample)) for sample in zip(*batches, strict=True)]
    return tuple(torch.stack(results) for results in zip(*by_sample, strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_batch_gives_what_a_loop_does_and_the_same_gradients(device, name):
    case = CASES[name]
    batches = case.tensors(device, batch=[2], requires_grad=True)
    ours, theirs = (functools.partial(case.call, ops) for ops in (cb.ops, torch_reference))
    expected = with_gradients(functools.partial(looped, theirs), batches)
    torch.testing.assert_close(with_gradients(torch.vmap(ours), batches), expected)

    def loss(*sample):
        return as_tuple(ours(*sample))[0].square().sum()

    (expected,) = torch.autograd.grad(looped(theirs, *batches)[0].square().sum(), batches[0])
    torch.testing.assert_close(torch.vmap(torch.func.grad(loss))(*batches), expected)


@pytest.mark.parametrize("name", ["sort-values", "sort-segments", "scan-exclusive"])
@pytest.mark.parametrize("batched", [0, 1])
def test_the_samples_may_share_an_argument_and_lie_along_any_axis(device, name, batched):
    case = CASES[name]
    batches = case.tensors(device, batch=[2])
    shared = batches[1 - batched][0]
    batches[1 - batched] = [shared, shared]
    arguments, axes = [shared, shared], [None, None]
    arguments[batched] = batches[batched].movedim(0, -1)
    axes[batched] = -1
    found = torch.vmap(functools.partial(case.call, cb.ops), tuple(axes))(*arguments)
    torch.testing.assert_close(as_tuple(found), looped(functools.partial(case.call, torch_reference), *batches))


def test_each_sample_may_have_its_own_offsets_or_lengths(device):
    (x,) = CASES["softmax-segments"].tensors(device, batch=[2])
    offsets = torch.tensor([OFFSETS, [0, 2, 3, 9, 9]], device=device)
    lengths = torch.tensor([1, 9], device=device)

    def call(ops, x, offsets, length):
        return ops.reduce(x, offsets=offsets), ops.scan(x, offsets=offsets), *ops.topk(x, 2, lengths=length)

    expected = looped(functools.partial(call, torch_reference), x, offsets, lengths)
    torch.testing.assert_close(torch.vmap(functools.partial(call, cb.ops))(x, offsets, lengths), expected)


@pytest.mark.parametrize("name", ["reduce-axes", "reduce-keepdims", "topk-segments"])
def test_nested_batches_are_one_call(device, name, monkeypatch):
    case = CASES[name]
    (x,) = case.tensors(device, batch=[2, 3])
    caller = registry.callers()[name.partition("-")[0]]
    method, finished = caller.method, []

    def counted(*args, **kwargs):
        finished.append(results := method(*args, **kwargs))
        return results

    monkeypatch.setattr(caller, "method", counted)
    found = torch.vmap(torch.vmap(functools.partial(case.call, cb.ops)))(x)
    expected = looped(functools.partial(looped, functools.partial(case.call, torch_reference)), x)
    torch.testing.assert_close(as_tuple(found), expected)
    assert len(finished) == 1


def test_an_empty_batch_and_an_axis_that_a_sample_lacks(device):
    x = torch.ones(0, 4, dtype=torch.float64, device=device)
    assert torch.vmap(cb.ops.reduce)(x).shape == (0,)
    with pytest.raises(ValueError, match="axis=-2"):
        torch.vmap(lambda row: cb.ops.scan(row, axis=-2))(x.new_ones(3, 4))


@pytest.mark.parametrize("wrong", [[0, 5], [-1, 4], [3, 2]])
def test_wrong_offsets_stay_wrong_when_the_samples_are_joined(wrong):
    """The kernels refuse offsets that fall."""
    assert (segment_bounds(torch.tensor([[0, 4], wrong]), 4).diff() < 0).any(1).tolist() == [False, True]
