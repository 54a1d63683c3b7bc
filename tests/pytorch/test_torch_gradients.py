"""Gradients and autocast, in eager calls."""

import weakref

import pytest
import torch
import torch_reference
from torch_cases import CASES, OFFSETS, with_gradients

import coopbench as cb


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(device, name):
    case = CASES[name]
    tensors = case.tensors(device, requires_grad=True)

    def call(*tensors):
        return case.call(cb.ops, *tensors)

    expected = with_gradients(lambda *tensors: case.call(torch_reference, *tensors), tensors)
    torch.testing.assert_close(with_gradients(call, tensors), expected)
    assert torch.autograd.gradcheck(call, tensors)
    assert torch.autograd.gradgradcheck(call, tensors, fast_mode=True)


def test_one_tensor_alone_may_need_a_gradient(device):
    keys = torch.tensor([2.0, 0, 1], dtype=torch.float64, device=device)
    values = torch.ones_like(keys, requires_grad=True)
    cb.ops.sort(keys, values=values)[1][0].backward()
    assert values.grad.tolist() == [0, 1, 0]
    for initial in (values.new_ones((), requires_grad=True), torch.ones((), requires_grad=True)):
        cb.ops.scan(keys, initial=initial).sum().backward()
        assert initial.grad.item() == 3


@pytest.mark.parametrize(("name", "expected"), [("reduce", [1, 1, 1]), ("scan", [3, 2, 1])])
def test_a_gradient_has_the_dtype_of_its_input(device, name, expected):
    x = torch.ones(3, dtype=torch.bfloat16, device=device, requires_grad=True)
    result = getattr(cb.ops, name)(x, dtype="float32")
    result.sum().backward()
    assert (result.dtype, x.grad.dtype, x.grad.tolist()) == (torch.float32, torch.bfloat16, expected)


def test_a_gradient_flows_through_out(device):
    x = torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)
    out = torch.empty_like(x)
    assert cb.ops.scan(x, out=out) is out
    out.sum().backward()
    assert x.grad.tolist() == [3, 2, 1]
    with pytest.raises(ValueError, match=r"out has shape \(2,\) .* the result has \(3,\)"):
        cb.ops.scan(x, out=x.new_empty(2))


def test_the_backward_pass_keeps_neither_the_input_nor_the_list_of_offsets(device):
    leaf = torch.ones(9, dtype=torch.float64, device=device, requires_grad=True)
    x, offsets = leaf * 1, [*OFFSETS]
    totals = cb.ops.reduce(x, offsets=offsets)
    alive = weakref.ref(x)
    del x
    offsets[0] = 0
    assert alive() is None
    totals.sum().backward()
    assert leaf.grad.tolist() == [0, 1, 1, 1, 1, 1, 1, 0, 0]


def test_an_operator_with_no_gradient_says_so(device):
    def larger(a, b):
        return a if a > b else b

    x = torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)
    with pytest.raises(ValueError, match=r"""reduce has a gradient for op="\+" but none for op='max'.*detach"""):
        cb.ops.reduce(x, "max")
    with pytest.raises(ValueError, match=r"scan has .* none for op='larger'"):
        cb.ops.scan(x, larger)
    with torch.no_grad():
        assert cb.ops.reduce(x, "max") == 1


def test_indices_need_no_gradient(device):
    x = torch.tensor([2.0, 0, 1], dtype=torch.float64, device=device, requires_grad=True)
    assert cb.ops.argsort(x).tolist() == [1, 2, 0]


def test_what_a_call_with_a_gradient_cannot_take(device):
    x = torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)
    with pytest.raises(ValueError, match=r"cannot take stream=.*torch\.cuda\.stream"):
        cb.ops.softmax(x, stream=0)
    with pytest.raises(TypeError, match="use axis="):
        cb.ops.softmax(x, dim=0)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(cb.ops.softmax, (x,), (x,))


def test_autocast_widens_what_it_widens_in_pytorch(device):
    x = torch.ones(3, dtype=torch.bfloat16, device=device)
    leaf = x.clone().requires_grad_()
    with torch.autocast("cuda"):
        widened = [cb.ops.softmax(x), cb.ops.reduce(x), cb.ops.reduce(x, "*"), cb.ops.scan(x), cb.ops.scan(leaf)]
        kept = [
            cb.ops.sort(x),
            cb.ops.reduce(x, "max"),
            cb.ops.reduce(x, dtype=x.dtype),
            cb.ops.scan(x, out=torch.empty_like(x)),
        ]
        assert cb.ops.softmax(x.double()).dtype == torch.float64
    assert {result.dtype for result in widened} == {torch.float32}
    assert {result.dtype for result in kept} == {torch.bfloat16}
    widened[-1].sum().backward()
    assert leaf.grad.tolist() == [3, 2, 1]
