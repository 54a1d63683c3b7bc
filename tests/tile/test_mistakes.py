"""Each mistake is refused at its own line, with what to do instead, and before the launch unless only data shows it."""

import re
import textwrap

import numpy as np
import pytest
from support import ON_SIMULATOR, for_this_compiler, python
from tile_support import define, integers, normal

from coopbench import tile

pytestmark = pytest.mark.kernel
HEADER = """\
import math
import random

import numpy as np
from support import cuda

import coopbench as cb
from coopbench import tile

TABLE, SEEN = np.arange(16.0), []
block_sum = cb.block.reduce(np.float32, 32, 1)


def forever(t):
    return forever(t)


def sometimes(row):
    if row > 0:
        return 1.0


def kernel(x, out, codes, sums, n):
    row = tile.program_id()
    t, c = tile.load(x[row]), tile.load(codes[row])
"""
#: The rest of the kernel, and parts of its error. The line at fault is the last, unless it is marked with a #.
MISTAKES = {
    # Habits from Triton and PyTorch
    "tile.load(x + row * n + tile.arange(n))": "TypeError ... 1-D array ... x[row]",
    "tile.load(x[row], mask=c > 0, other=0)": "TypeError ... load takes no mask= ... Slice the array",
    "tile.store(out[row], t, mask=c > 0)": "TypeError ... store takes no mask=",
    "tile.store(sums + tile.arange(3), t)": "TypeError ... no offsets",
    "tile.sum(t)": "AttributeError ... Use np.sum",
    "tile.cdiv(n, 8)": "AttributeError ... (a + b - 1) // b",
    "tile.sigmoid(t)": "AttributeError ... np.exp(-t)",
    "np.rsqrt(t)": "AttributeError ... 1 / np.sqrt(t)",
    "t.to(np.float16)": "AttributeError ... astype",
    "t.exp()": "AttributeError ... Use np.exp",
    "x.stride(0)": "AttributeError ... x[row]",
    "x.size(0)": "TypeError ... is not a function",
    "t.sum(dim=0)": "TypeError ... .sum takes no dim= ... axis=",
    "t.max(keepdim=True)": "TypeError ... keepdims=",
    "np.sort(t, descending=True)": "TypeError ... tile.sort",
    "t.reshape(-1, 2) @ t.reshape(2, -1)": "TypeError ... product of matrices",
    # Habits from Numba
    "cuda.threadIdx.x": "TypeError ... per_thread",
    "cuda.grid(1)": "TypeError ... tile.program_id()",
    "cuda.syncthreads()": "TypeError ... Leave it out",
    "block_sum(t)": "TypeError ... per_thread",
    "cb.ops.sort(t)": "TypeError ... functions of tile",
    "cuda.atomic.add(sums, 0, t)": "TypeError ... tile.atomic_add",
    "cuda.atomic.add(sums[0], 1)": "TypeError ... takes an array, an index",
    # Loads and stores
    "tile.load(x)": "TypeError ... 2-D array ... Pick a row",
    "tile.load(sums[row])": "TypeError ... x[i] alone",
    "tile.store(out, t)": "TypeError ... Pick a row",
    "tile.store(t, out[row])": "TypeError ... array first",
    "tile.store(sums[row], t.sum())": "TypeError ... out[row] = s",
    "tile.store(out[row], t.sum())": "ValueError ... out[row] = s",
    "tile.store(out[row], t[1:])": "ValueError ... is 8 ... is 7",
    "tile.store(out[row])": "TypeError ... store takes (a, t) ... missing",
    "tile.store(out[row], t.reshape(-1, 2))": "TypeError ... .ravel()",
    "sums[row] = t": "ValueError ... Reduce it",
    "out = t * 2": "ValueError ... writes nothing ... tile.store(out[row], t)",
    "return t": "TypeError ... Store it",
    "tile.atomic_add(codes[row], 1)": "TypeError ... no atomic addition for int8",
    "tile.load(x[row], 'float33')": "ValueError ... float33",
    # Indices
    "x[row + 1]": "IndexError ... the index is 3, and the length is 3 ... programs",
    "t[n]": "IndexError ... the index is 8",
    "x[row, 0, 0]": "IndexError ... too many indices",
    "x[row / 2]": "TypeError ... Use //",
    "x[tile.program_id]": "TypeError ... Write program_id()",
    "x(row)": "TypeError ... square brackets",
    "x[row][t]": "IndexError ... .astype(np.int64)",
    "x[c]": "TypeError ... Loop over the indices",
    "x[[0, 1]]": "TypeError ... a list cannot be an index",
    "t[:sums]": "TypeError ... lengths[row]",
    "t[c[1:] > 0]": "ValueError ... mask",
    "t[:: c[0]]": "TypeError ... sign of a step",
    "tile.arange(0, 8, c[0])": "TypeError ... sign of a step",
    "sums[row][0]": "TypeError ... fewer axes",
    "TABLE[c]": "TypeError ... as an argument",
    "t + TABLE": "TypeError ... as an argument",
    "t['energy']": "ValueError ... not a struct",
    "tile.program_id(3)": "ValueError ... Use 0, 1 or 2",
    # Tiles as scalars, and the other way round
    "if t > 0: pass": "ValueError ... np.where",
    "(t > 0) and (t < 1)": "ValueError ... & and |",
    "if t.any: pass": "TypeError ... Write .any()",
    "t / t.sum": "TypeError ... Write .sum()",
    "max(t, 0)": "TypeError ... np.maximum",
    "math.exp(t)": "TypeError ... np.exp",
    "math.erf(t)": "TypeError ... np.vectorize(math.erf)",
    "int(t)": "TypeError ... astype",
    "round(t)": "TypeError ... np.round",
    "sum(t)": "TypeError ... t.sum()",
    "for item in t: pass": "TypeError ... range(len(t))",
    "for i in n: pass": "TypeError ... range(n)",
    "len(t.sum())": "TypeError ... has no len()",
    "print(t)": "TypeError ... .interpret",
    # Shapes and types
    "t + t[1:]": "ValueError ... Slice them",
    "t.reshape(-1, 3)": "ValueError ... the length is 8 ... Pad",
    "t.reshape(-1, c[0])": "TypeError ... known before the launch",
    "t.reshape(2, 2, 2)": "TypeError ... one or two axes",
    "t.reshape(-1, 2).sum(axis=0)": "TypeError ... axis=1",
    "t.sum(axis=1)": "ValueError ... not an axis of a 1-D tile",
    "t[:0].max()": "ValueError ... initial=",
    "t & 1": "TypeError ... no bitwise_and for float32 ... .astype",
    "c * 300": "OverflowError ... 300 ... int8",
    "c * (n * 100)": "OverflowError ... the integer is 800 ... wider",
    "c += 0.5": "TypeError ... t = t + u",
    "c ** -1": "ValueError ... float",
    "codes[row, 0] = np.int64(n) * 100": "OverflowError ... the integer is 800",
    "1 / row": "ZeroDivisionError ... Test the divisor",
    "(row + n) * 6364136223846793005": "OverflowError ... np.uint64",
    "n * 0x9E3779B97F4A7C15": "OverflowError ... np.uint64",
    "1 << 8 * n": "OverflowError ... 64 bits",
    "np.concatenate([t.reshape(2, 4), t.reshape(4, 2)])": "ValueError ... differ in another axis",
    # Collectives
    "tile.topk(t, 9)": "ValueError ... the k is 9 ... min(k, len(t))",
    "tile.bincount(t, 4)": "TypeError ... bin numbers",
    "tile.reduce(t, 'mean')": "ValueError ... is not an operator",
    "tile.reduce(t, lambda a: a)": "TypeError ... takes (a)",
    "tile.reduce(t, lambda a, b: (a, b))": "TypeError ... Return one number",
    "tile.reduce(t, lambda a, b: a + b * n)": "TypeError ... np.full",
    "tile.scan((t, t), lambda a, b: a[0] + b[0])": "TypeError ... tuple of 2",
    "tile.scan(t, lambda a, b: a + b, exclusive=True)": "ValueError ... initial=",
    "tile.scan(t, initial=t)": "TypeError ... Pick one item",
    "np.subtract.reduce(t)": "TypeError ... associative",
    "t.sort()": "AttributeError ... np.sort",
    "sums[row] = np.sort(np.zeros(100_000))[row]": "ValueError ... cb.ops.sort",
    # Python
    "undefined": "NameError ... 'undefined'",
    "if row > 0:\n    y = 1\nsums[row] = y": "NameError ... y has no value on this path",
    "for i in range(n - 8):\n    y = 1\nsums[row] = y": "NameError ... before any branch or loop",
    "sums[row] = sometimes(row)": "TypeError ... returns nothing on this path",
    "a = x[row] if row else out[row]": "TypeError ... Only numbers and tiles",
    "y = None\nfor i in range(n):\n    y = t\ntile.store(out[row], y)": "TypeError ... Start it as a number",
    "y = np.int64(c[0]) if row else np.uint64(c[0])": "TypeError ... one dtype",
    "u = t\nu += 1": "TypeError ... would change t too",
    "u = x[row].reshape(-1, 2)\nu += 1": "TypeError ... would change x too",
    "found = []\nfound.append(t)": "AttributeError ... running result",
    "SEEN.append(1)": "TypeError ... running result",
    "np.random.rand(8)": "TypeError ... Hash a seed",
    "random.random()": "TypeError ... Hash a seed",
    "np.array([1.0] * 65)": "TypeError ... Pass an array",
    "np.nanmax(t)": "TypeError ... np.fmax.reduce",
    "np.array([t, t])": "TypeError ... np.stack",
    "np.split(t, 7)": "ValueError ... equal parts",
    "np.fft.fft(t)": "TypeError ... Build it from",
    "np.add(t, t, out=t)": "TypeError ... Assign the result",
    "print(f'row {row}')": "TypeError ... Pass each value apart",
    "import os": "TypeError ... above the kernel",
    "try: pass #\nexcept ValueError: pass": "TypeError ... Test for the case",
    "forever(t)": "TypeError ... Use a loop",
    "assert n == 4, 'n must be 4.'": "AssertionError ... n must be 4",
    "if n > 4:\n    raise RuntimeError('too wide.')": "RuntimeError ... too wide",
}


@pytest.mark.parametrize("body", MISTAKES)
def test_a_mistake_is_refused_at_its_line(body, tmp_path):
    source = HEADER + textwrap.indent(body, "    ") + "\n"
    kernel = tile.jit(define(source, tmp_path / "mistaken.py"))
    with pytest.raises(Exception, match=r'File ".*mistaken\.py", line \d+, in kernel') as caught:
        kernel[3](normal((3, 8)), normal((3, 8)), integers(1, 3, (3, 8), "int8"), normal(3), 8)
    message = f"{caught.type.__name__}: {caught.value}"
    assert re.search(".*".join(map(re.escape, MISTAKES[body].split(" ... "))), message.splitlines()[0])
    lines = body.splitlines()
    assert message.endswith(next((line for line in lines if line.endswith("#")), lines[-1]).strip())
    assert len(message.splitlines()[0]) < 250
    assert caught.value.__cause__ is None


def test_a_plan_for_small_integers_is_not_used_for_those_that_wrap():
    @tile.jit
    def hashed(out, seed):
        tile.store(out, (tile.arange(len(out)) + seed * 1_000_003) % 7)

    out = np.zeros(4, np.int64)
    for seed in np.array([1, 1 << 44]):
        hashed[1](out, seed)
        with np.errstate(over="ignore"):
            assert out.tolist() == ((np.arange(4) + seed * 1_000_003) % 7).tolist()
    hashed[1](out, 1)
    with pytest.raises(OverflowError, match="64 bits"):
        hashed[1](out, 1 << 44)


ONLY_DATA_SHOWS = {
    "out[0] = x[x[1]]": "an index is out of bounds for axis 0 of x",
    "tile.store(out, out[tile.load(x)])": "an index is out of bounds for axis 0 of out",
    "tile.store(out, x[x > 0])": "stored in an array of another length",
    "out[0] = x[x > 100].max()": "an empty tile has no max",
    "out[0] = tile.load(x).sum() * 9": "an integer is out of bounds for int8",
}


@pytest.mark.parametrize("line", ONLY_DATA_SHOWS)
def test_a_fault_that_only_data_shows_stops_the_kernel(line, tmp_path):
    source = (
        f"import numpy as np\nfrom numba import cuda\nfrom coopbench import tile\ndef kernel(x, out):\n    {line}\n"
    )
    call = "tile.jit(kernel)[1](np.array([0, 99, 1]), np.zeros(3, np.int8))"
    path, source = tmp_path / "faulty.py", for_this_compiler(source)
    if ON_SIMULATOR:
        with pytest.raises(ValueError, match="faulty") as caught:
            eval(call, {"tile": tile, "np": np, "kernel": define(source, path)})
        message = str(caught.value)
    else:
        # A failed check ends the process's context.
        path.write_text(source + call)
        done = python(path)
        assert done.returncode
        message = done.stdout + done.stderr
    assert re.search(rf"kernel \(faulty.py, line 5\): .*{ONLY_DATA_SHOWS[line]}", message)


def test_a_kernel_is_what_its_file_was_when_it_was_defined(tmp_path):
    path, out = tmp_path / "edited.py", np.zeros(1)
    first, second = (tile.jit(define(f"def kernel(out):\n    out[0] += {each}\n", path)) for each in (1, 20))
    path.write_text("def kernel(out):\n    out[0] += 300\n")
    first[1](out)
    second[1](out)
    assert out[0] == 21
