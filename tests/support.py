"""Kernels and data that several test files use."""

import contextlib
import io
import os
import subprocess
import sys
import warnings
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np
import pytest

from coopbench.primitives.machine.targets import NoGpuError, find_target, gpu_count

ON_MLIR = os.environ.get("COOPBENCH_TEST_FRONT_END") == "numba-cuda-mlir"
# A test that takes these names from here, and none from Numba itself, runs under either compiler.
if ON_MLIR:
    from numba_cuda_mlir import cuda
    from numba_cuda_mlir.numba_cuda import config, types
    from numba_cuda_mlir.numba_cuda.core.errors import TypingError
    from numba_cuda_mlir.numba_cuda.np.numpy_support import from_dtype
    from numba_cuda_mlir.numba_cuda.typing.typeof import typeof
else:
    from numba import cuda, from_dtype, typeof, types  # noqa: F401
    from numba.cuda import config
    from numba.cuda.core.errors import TypingError  # noqa: F401

ON_SIMULATOR = not ON_MLIR and bool(config.ENABLE_CUDASIM)
ROOT = Path(__file__).parent.parent
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMBERS = [*INTEGERS, "float32", "float64"]
BLOCKED = ["direct", "vectorize", "transpose", "warp_transpose", "warp_transpose_timesliced"]
UFUNCS = {
    "+": np.add,
    "*": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
}


def environment(changes=None):
    """For a child process, which is to import this checkout."""
    variables = {**os.environ, **(changes or {})}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), variables.get("PYTHONPATH")]))
    return variables


def python(*args, env=None, **options):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(env), check=False, **options)


def for_this_compiler(source):
    """A program that is written for numba-cuda, with the imports that its user would change."""
    if not ON_MLIR:
        return source
    source = source.replace("from numba import cuda", "from numba_cuda_mlir import cuda")
    return source.replace("import numba\n", "from numba_cuda_mlir import types as numba\n")


def coopbench(*args, **options):
    """Run the command line in a new process. Prefer `run_cli`, unless the process is what the test is about."""
    return python("-m", "coopbench", *args, **options)


def run_cli(*args, cwd=".", hide_gpu=False):
    """Run the command line in this process, and give its `returncode`, `stdout` and `stderr` as `coopbench` does.

    With `hide_gpu` the command finds no GPU. On a machine that has one, that takes a new process after all.
    """
    from coopbench.cli import main

    if hide_gpu and _has_gpu():
        return coopbench(*args, cwd=cwd, env={"CUDA_VISIBLE_DEVICES": ""})
    arguments = [str(argument) for argument in args]
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        _as_in_a_new_process(),
    ):
        try:
            main(arguments)
        except SystemExit as error:
            status = error.code or 0
    if isinstance(status, str):
        print(status, file=stderr)
        status = 1
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


@contextlib.contextmanager
def _as_in_a_new_process():
    """Warnings go to stderr and not to pytest, and what a command changes in the interpreter is put back."""

    def show(message, category, filename, lineno, file=None, line=None):
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno, line))

    search_path = sys.path.copy()
    format_warning = warnings.formatwarning
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        for hidden_by_python in (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning):
            warnings.simplefilter("ignore", hidden_by_python)
        warnings.showwarning = show
        try:
            yield
        finally:
            sys.path[:] = search_path
            warnings.formatwarning = format_warning


def _has_gpu():
    try:
        return gpu_count() > 0
    except NoGpuError:
        return False


def random_items(dtype, count, seed=0, op="+"):
    """Integers over their whole range, or floats on which `op` is exact in any order."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.names:
        items = np.zeros(count, dtype)
        for name in dtype.names:
            field = items[name]
            field[...] = random_items(field.dtype, field.size, rng.integers(1 << 30)).reshape(field.shape)
        return items
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind == "c":
        return (random_items("f4", count, seed) + 1j * random_items("f4", count, seed + 1)).astype(dtype)
    if dtype.kind in "iu":
        items = rng.integers(0, 1 << 8 * dtype.itemsize, count, f"u{dtype.itemsize}").view(dtype)
        return items | 1 if op == "*" else items
    return rng.choice([-1, 1] if op == "*" else np.arange(-99, 100), count).astype(dtype)


def launch(kernel, blocks, threads, *arguments):
    """Run on host arrays, which are copied there and back."""
    copies = {
        index: cuda.to_device(array.view(word))
        for index, array in enumerate(arguments)
        if isinstance(array, np.ndarray) and (word := _copied_as(array.dtype))
    }
    on_gpu = {index: copy.view(arguments[index].dtype) for index, copy in copies.items()}
    kernel[blocks, threads](*(on_gpu.get(index, argument) for index, argument in enumerate(arguments)))
    cuda.synchronize()
    for index, copy in copies.items():
        copy.copy_to_host(arguments[index].view(copy.dtype))


def _copied_as(dtype):
    """The compilers copy bfloat16 and FP8 only as integers, as numba-cuda-mlir does structs out of order."""
    if dtype.name.startswith(("bfloat", "float8")):
        return f"u{dtype.itemsize}"
    offsets = [dtype.fields[name][1] for name in dtype.names or ()]
    return None if offsets == sorted(offsets) else "u1"


@cuda.jit(device=True)
def rank():
    return cuda.threadIdx.x + cuda.blockDim.x * (cuda.threadIdx.y + cuda.blockDim.y * cuda.threadIdx.z)


@cuda.jit(device=True)
def read_blocked(src, items):
    for i in range(len(items)):
        items[i] = src[rank() * len(items) + i]


@cuda.jit(device=True)
def write_blocked(dst, items):
    for i in range(len(items)):
        dst[rank() * len(items) + i] = items[i]


def copy_kernel(load, store, dtype, **options):
    item = np.dtype(dtype)

    @cuda.jit(**options)
    def copy(src, dst):
        start = cuda.blockIdx.x * load.tile_size
        items = cuda.local.array(load.items_per_thread, item)
        load(src[start:], items)
        store(dst[start:], items)

    return copy


def sort_kernel(sort, dtype, value_dtype=None):
    key, value = np.dtype(dtype), np.dtype(dtype if value_dtype is None else value_dtype)

    @cuda.jit
    def sort_keys(data, payload, valid):
        keys = cuda.local.array(sort.items_per_thread, key)
        read_blocked(data, keys)
        sort(keys, valid=valid)
        write_blocked(data, keys)

    @cuda.jit
    def sort_pairs(data, payload, valid):
        keys = cuda.local.array(sort.items_per_thread, key)
        values = cuda.local.array(sort.items_per_thread, value)
        read_blocked(data, keys)
        read_blocked(payload, values)
        sort(keys, values, valid=valid)
        write_blocked(data, keys)
        write_blocked(payload, values)

    return sort_keys if value_dtype is None else sort_pairs


def scalar_kernel(wrapper):
    @cuda.jit
    def kernel(src, out):
        out[rank()] = wrapper(src[rank()])

    return kernel


def fold_kernel(reduce, scan, dtype):
    """Each thread's reduction and aggregate, and the scan, of the first `valid` items of each group."""
    item = np.dtype(dtype)

    @cuda.jit
    def kernel(src, valid, totals, aggregates, scanned):
        items = cuda.local.array(scan.items_per_thread, item)
        read_blocked(src, items)
        totals[rank()] = reduce(items, valid=valid)
        aggregates[rank()] = scan(items, items, valid=valid)
        write_blocked(scanned, items)

    return kernel


def check_folds(reduce, scan, src, combine, valid_counts, initial=None, exclusive=False):
    """Compare with `combine` folded from the left."""
    kernel, threads = fold_kernel(reduce, scan, src.dtype), src.size // scan.items_per_thread
    tiles = src.reshape(-1, scan.tile_size)

    def running(items):
        results = np.array(items, src.dtype)
        with np.errstate(over="ignore"):
            for i in range(1, len(results)):
                results[i] = combine(results[i - 1], results[i])
        return results

    for valid in valid_counts:
        totals, aggregates, scanned = (np.zeros(count, src.dtype) for count in (threads, threads, src.size))
        launch(kernel, 1, scan.threads_per_block, src, valid, totals, aggregates, scanned)
        expected = np.array([running(tile[:valid])[-1] for tile in tiles], src.dtype).repeat(threads // len(tiles))
        assert_same(totals, expected)
        assert_same(aggregates, expected)
        for tile, found in zip(tiles, scanned.reshape(tiles.shape), strict=True):
            through = running([*([] if initial is None else [initial]), *tile[:valid]])
            assert_same(found[:valid], through[:-1] if exclusive else through[-valid:])


def assert_same(found, expected):
    """Field by field, since the bytes between fields may hold anything."""
    assert found.dtype == expected.dtype
    for name in found.dtype.names or ():
        assert_same(found[name], expected[name])
    if not found.dtype.names:
        np.testing.assert_array_equal(*(a.astype("f4") if a.dtype.kind == "V" else a for a in (found, expected)))


def stable_order(keys, descending=False):
    """NumPy's stable argsort, with NaN as the largest key in either direction."""
    if not descending:
        return np.argsort(keys, kind="stable")
    return len(keys) - 1 - np.argsort(keys[::-1], kind="stable")[::-1]


def counts_around(tile, items):
    return sorted({n for n in (1, items - 1, items + 1, tile // 2 + 1, tile - 1, tile) if 0 < n <= tile})


def require_clusters():
    if (target := find_target()) and not target.arch.has_clusters:
        pytest.skip("needs sm_90")
