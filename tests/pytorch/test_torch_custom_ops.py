"""The custom operators that stand for calls in a graph."""

import inspect

import pytest
import torch
import torch_reference
from torch_cases import CASES, with_gradients

import coopbench as cb
from coopbench.ops import registry
from coopbench.torch import custom_ops


class OpCheck:
    """Takes the place of `cb.ops`, and runs PyTorch's checks on the custom operator of each call."""

    def __init__(self):
        self.verdicts = []

    def __getattr__(self, name):
        def check(*args, **kwargs):
            operation = registry.operations()[name]
            bound = inspect.signature(operation.parse).bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = {key: value for key, value in bound.arguments.items() if key not in ("out", "stream")}
            custom_op = getattr(torch.ops.coopbench, name).default
            self.verdicts += torch.library.opcheck(custom_op, custom_ops.pack(operation, arguments)).values()
            return getattr(cb.ops, name)(*args, **kwargs)

        return check


@pytest.mark.parametrize("name", [name for name in CASES if "0d" not in name])
def test_opcheck(device, name):
    case, checker = CASES[name], OpCheck()
    case.call(checker, *case.tensors(device, requires_grad=True))
    assert set(checker.verdicts) == {"SUCCESS"}


def test_a_graph_that_is_exported_without_gradients_has_them(device):
    class Sorter(torch.nn.Module):
        def forward(self, x):
            return cb.ops.sort(x)

    case = CASES["sort"]
    module = torch.export.export(Sorter(), tuple(case.tensors(device))).module()
    assert "coopbench.sort" in module.code
    tensors = case.tensors(device, requires_grad=True)
    torch.testing.assert_close(with_gradients(module, tensors), with_gradients(torch_reference.sort, tensors))


def test_fake_tensors_on_a_gpu_get_their_results_without_one():
    with torch._subclasses.FakeTensorMode():
        keys, indices = cb.ops.topk(torch.empty(3, 100, dtype=torch.bfloat16, device="cuda"), 5)
    assert (keys.shape, keys.dtype, keys.device.type) == ((3, 5), torch.bfloat16, "cuda")
    assert (indices.shape, indices.dtype) == ((3, 5), torch.int64)
