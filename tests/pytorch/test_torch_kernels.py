"""The user's own kernels inside compiled functions."""

import runpy

import pytest
import torch
from numba import cuda
from support import ROOT
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import coopbench as cb
from coopbench.kernels.autotuned_caller import AutotunedCaller
from coopbench.primitives.runtime.runtime import default_runtime

rms_norm = runpy.run_path(str(ROOT / "examples/rms_norm.py"))["rms_norm"]


@cb.jit
def increment(x):
    x[cuda.threadIdx.x] += 1


def launch_both(x: torch.Tensor, weight: torch.Tensor, out: torch.Tensor) -> None:
    increment[1, x.shape[1]](x[0])
    rms_norm(x, weight, out, 1e-6)


as_custom_op = torch.library.custom_op("coopbench_tests::launch_both", launch_both, mutates_args=["x", "out"])


@pytest.fixture(autouse=True)
def _kernels_on_the_cpu(device, monkeypatch):
    """On the CPU, PyTorch does a kernel's work when its arguments are read, and the grid is then empty."""

    def read(args, stream):
        assert not torch.compiler.is_compiling()
        if len(args) == 1:
            args[0].add_(1)
        else:
            x, weight, out, epsilon = args
            out.copy_(torch.rms_norm(x, weight.shape, weight, epsilon))
        return [], [], 0

    def prepare(*_):
        return None, (0, 0, 0)

    rms_norm._forget_policies()
    if device == "cpu":
        monkeypatch.setattr(increment._caller, "_read", read)
        monkeypatch.setattr(default_runtime().arguments, "read", read)
        monkeypatch.setattr(increment, "_prepare", prepare)
        monkeypatch.setattr(AutotunedCaller, "_bind", prepare)


def model(launch, x, weight):
    doubled, out = x * 2, torch.empty_like(x)
    launch(doubled, weight, out)
    return out + doubled


def test_a_custom_op_puts_launches_into_a_graph(device):
    weight = torch.nn.Parameter(torch.rand(1000, device=device))
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = torch.rand(5, 1000, device=device)
        with torch.no_grad():
            torch.testing.assert_close(compiled(as_custom_op, x, weight), model(launch_both, x, weight))


def test_a_bare_launch_breaks_the_graph_and_still_runs(device):
    x, weight = torch.rand(5, 1000, device=device), torch.rand(1000, device=device)
    compiled = torch.compile(model, backend="aot_eager")
    for _ in range(2):
        torch.testing.assert_close(compiled(launch_both, x, weight), model(launch_both, x, weight))


@pytest.mark.parametrize(
    "launch", [lambda x: increment[1, 4](x), lambda x: rms_norm(x, x, x, 0.0)], ids=["jit", "tuned"]
)
def test_a_bare_launch_in_a_whole_graph_is_told_the_remedy(device, launch):
    with pytest.raises(Exception, match=r"is a coopbench kernel.*torch\.library\.custom_op"):
        torch.compile(launch, fullgraph=True, backend="aot_eager")(torch.ones(4, device=device))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_launch_that_a_trace_or_a_tangent_would_miss_is_refused(device):
    def incremented(x):
        increment[1, 4](x)
        return x + 1

    def through_custom_op(x):
        out = torch.empty_like(x)
        as_custom_op(x, torch.ones_like(x[0]), out)
        return out

    x = torch.zeros(4, device=device)
    for trace in (lambda: make_fx(incremented)(x), lambda: torch.jit.trace(incremented, x)):
        with pytest.raises(RuntimeError, match="would leave the launch of increment out"):
            trace()
    with forward_ad.dual_level(), pytest.raises(ValueError, match="dual tensor"):
        incremented(forward_ad.make_dual(x, torch.ones_like(x)))
    assert not x.any()
    rows = torch.ones(2, 4, dtype=torch.float16, device=device)
    assert "launch_both" in make_fx(through_custom_op)(rows).code
