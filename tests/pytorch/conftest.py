import functools
import importlib.util

import pytest

from coopbench.ops import registry
from coopbench.ops.core.results import result_class

if not importlib.util.find_spec("torch"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """On the CPU, the reference takes the place of each operation's kernels, and all else is as on a GPU."""
    import torch

    torch.compiler.reset()
    if request.param == "cpu":
        # Autocast for CUDA would otherwise turn itself off.
        monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        for caller in registry.callers().values():
            monkeypatch.setattr(caller, "parse", functools.partial(functools.partial, stand_in_for(caller.operation)))
            monkeypatch.setattr(caller, "run", lambda reference: reference())
    return request.param


def stand_in_for(operation):
    import torch
    import torch_reference
    from torch.utils._pytree import tree_leaves, tree_map

    from coopbench.primitives.runtime.arrays.torch_state import is_tracked

    def method(*args, out=None, stream=None, **kwargs):
        if any(map(is_tracked, tree_leaves([args, kwargs, out]))):
            raise ValueError("the kernels take only plain tensors that need no gradient.")
        if out is not None and operation.name in ("reduce", "scan") and kwargs.get("dtype") is None:
            kwargs["dtype"] = out.dtype
        results = getattr(torch_reference, operation.name)(*args, **kwargs)
        if out is not None:
            results = tree_map(torch.Tensor.copy_, tuple(out) if isinstance(out, tuple) else out, results)
        else:
            results = tree_map(lambda result: result.new_empty(result.shape).copy_(result), results)
        if not isinstance(results, tuple):
            return results
        return result_class(operation.pair, len(results), kwargs.get("values") is not None)(*results)

    return method


@pytest.fixture
def symbols_from_data():
    """In newer releases of PyTorch, `fullgraph=True` implies these settings."""
    import torch._dynamo

    names = ("capture_scalar_outputs", "capture_dynamic_output_shape_ops") if torch.__version__ < "2.11" else ()
    with torch._dynamo.config.patch(dict.fromkeys(names, True)):
        yield
