import numpy as np
import pytest
from support import ON_SIMULATOR, ROOT, cuda, launch, python, types

import coopbench as cb
from coopbench.primitives.thread.assertion import assertion

MESSAGE = 'an item of "x" is negative. Pass 0 × or more.'


def checked_copy():
    check = assertion(MESSAGE, cb.block.load("int32", 32, 1).policy)

    @cuda.jit
    def copy(x, out):
        item = x[cuda.threadIdx.x]
        check(item >= 0)
        out[cuda.threadIdx.x] = item

    return copy


def copy_from(start):
    out = np.zeros(32, np.int32)
    launch(checked_copy(), 1, 32, np.arange(start, start + 32, dtype=np.int32), out)
    return out


def test_the_message_is_in_the_kernel():
    compiled = cb.compile(checked_copy(), (types.int32[::1], types.int32[::1]), arch="sm_75")
    assert "__assertfail" in compiled.ptx
    assert ", ".join(map(str, MESSAGE.encode())) in compiled.ptx


@pytest.mark.kernel
def test_a_check_that_holds_does_nothing():
    np.testing.assert_array_equal(copy_from(0), np.arange(32))


@pytest.mark.kernel
def test_a_check_that_fails_gives_its_message():
    if ON_SIMULATOR:
        with pytest.raises(ValueError, match=MESSAGE):
            copy_from(-1)
        return
    # The failure ends the CUDA context.
    program = "import sys; sys.path += ['.', 'primitives/thread']; import test_assertion; test_assertion.copy_from(-1)"
    ended = python("-c", program, cwd=ROOT / "tests")
    assert ended.returncode
    assert MESSAGE in ended.stdout + ended.stderr
