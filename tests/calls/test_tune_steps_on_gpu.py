"""`cb.tune` on a GPU, and then a new process that calls at widths which the study never saw."""

import json

import pytest
from support import python

pytestmark = pytest.mark.gpu

PROGRAM = """
import json, sys
import numpy as np
from numba import cuda
import coopbench as cb
from coopbench import tile

@tile.jit
def rms_norm(x, weight, out):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(out[row], t * (1 / np.sqrt((t * t).mean() + 1e-6)) * tile.load(weight))

@tile.jit
def sort_rows(x, out):
    row = tile.program_id()
    tile.store(out[row], tile.sort(tile.load(x[row])))

@cb.autotune(grid=lambda x: x.shape[0])
def add_up(policy):
    load, add = cb.block.load("float32", policy=policy), cb.block.sum("float32", policy=policy)

    @cb.jit
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x[cuda.blockIdx.x], items)
        total = add(items)
        if cuda.threadIdx.x == 0:
            out[cuda.blockIdx.x, 0] = total

    return kernel

def normalised(x):
    return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)

def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)

def norm_step(x, out):
    rms_norm[len(x)](x, cuda.to_device(np.ones(x.shape[1], np.float32)), out)

def two_calls(x, out):
    norm_step(x, between := cuda.device_array_like(x))
    sort_rows[len(x)](between, out)

CALLS, REFERENCE = {
    "tile": (norm_step, normalised),
    "two calls": (two_calls, lambda x: np.sort(normalised(x))),
    "operation": (lambda x, out: cb.ops.softmax(x, out=out), softmax),
    "autotuned": (add_up, lambda x: np.pad(x.sum(1, keepdims=True), [(0, 0), (0, x.shape[1] - 1)])),
}[sys.argv[1]]

def step(rows, width):
    x = np.random.default_rng(width).random((rows, width), np.float32)
    CALLS(cuda.to_device(x), out := cuda.to_device(np.zeros_like(x)))
    return x, out

if __name__ == "__main__" and sys.argv[2] == "tune":
    frame = cb.tune(step, {"rows": [300], "width": range(300, 2001)}, effort="quick", trials=16, max_kernels=6)
    print(frame.to_json(orient="records"))
elif __name__ == "__main__":
    for width in (301, 512, 777, 1000, 1538, 1999):
        x, out = step(300, width)
        np.testing.assert_allclose(out.copy_to_host(), REFERENCE(x), rtol=1e-4, atol=1e-7)
"""


@pytest.mark.parametrize("kind", ["tile", "two calls", "operation", "autotuned"])
def test_a_rule_slows_no_shape_and_a_new_process_is_right_at_other_widths(home, tmp_path, kind):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    tuned = python(program, kind, "tune")
    print(tuned.stdout.rpartition("[{")[0], tuned.stderr)
    assert tuned.returncode == 0
    assert not any(word in tuned.stderr for word in ("left as it was", "not compared", "wrong_output", "run_failed"))
    rows = json.loads(tuned.stdout.splitlines()[-1])
    assert len({row["kernel"] for row in rows}) == 1 + (kind == "two calls")
    assert any(row["held_out"] for row in rows) and any(row["configuration"] for row in rows)
    assert all(row["speed_up"] > 0.97 and (row["configuration"] or 0) <= 6 for row in rows)

    called = python(program, kind, "call")
    assert called.returncode == 0, called.stderr
