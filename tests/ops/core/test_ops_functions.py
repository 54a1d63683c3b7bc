"""The functions that `cb.ops` exports, apart from their kernels."""

import inspect
import pickle

import numpy as np
import pytest
from support import python

import coopbench as cb
from coopbench.ops import registry


@pytest.mark.parametrize(("theirs", "ours"), [("dim", "axis"), ("keepdim", "keepdims")])
def test_a_keyword_of_pytorch_is_answered_with_ours(theirs, ours):
    with pytest.raises(TypeError, match=f"reduce has no {theirs}=.* use {ours}="):
        cb.ops.reduce(np.ones(3), **{theirs: 0})


def test_no_keyword_is_suggested_that_the_operation_lacks():
    with pytest.raises(TypeError, match="unexpected keyword argument 'keepdim'"):
        cb.ops.sort(np.ones(3), keepdim=True)


@pytest.mark.parametrize("name", registry.operations())
def test_a_function_has_the_signature_and_docstring_of_its_parser_and_is_pickled(name):
    function, parse = getattr(cb.ops, name), registry.operations()[name].parse
    assert (function.__name__, function.__doc__) == (name, parse.__doc__)
    assert inspect.signature(function) == inspect.signature(parse)
    assert pickle.loads(pickle.dumps(function)) is function


def test_calls_without_tensors_do_not_import_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    program = "import numpy, coopbench as cb; cb.jit, cb.autotune; print(cb.ops.reduce(numpy.ones(3), initial=1))"
    finished = python("-c", program, env={"PYTHONPATH": str(tmp_path), "NUMBA_ENABLE_CUDASIM": "1"})
    assert finished.stdout.strip() == "4.0", finished.stderr
