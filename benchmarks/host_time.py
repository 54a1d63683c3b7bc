"""The host's time for calls: warm ones, those at new shapes, and the import. first_call.py has a process's first call.

Usage: host_time.py [kernels] [operations] [shapes] [start] [cold]. It needs a GPU, PyTorch, CuPy and Triton, and exits
with 1 if a target is missed.
"""

import functools
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cupy
import numba
import numpy as np
import torch
import triton
import triton.language as tl
from host_clock import microseconds, shares_of_last
from numba import cuda

import coopbench as cb
from coopbench import tile

FOLDER = Path(__file__).parent
OPERATIONS = {
    "reduce": functools.partial(cb.ops.reduce, axis=-1),
    "scan": functools.partial(cb.ops.scan, axis=-1),
    "sort": cb.ops.sort,
    "topk": functools.partial(cb.ops.topk, k=8),
    "softmax": cb.ops.softmax,
    "reduce, whole array": cb.ops.reduce,
    "scan, whole array": cb.ops.scan,
}


# Users' kernels, beside Triton


@triton.jit
def triton_scan(src, dst, width: tl.constexpr):
    places = tl.program_id(0) * width + tl.arange(0, width)
    tl.store(dst + places, tl.cumsum(tl.load(src + places), 0))


@cb.autotune(
    inputs=lambda dtype, size: {"src": np.ones((64, size), dtype), "dst": np.empty((64, size), dtype)},
    reference=lambda src: {"dst": src.cumsum(1)},
    grid=lambda src: src.shape[0],
    dtypes=["float32"],
    sizes=[2048],
    constraints=lambda tile_size, size: size <= tile_size < 2 * size + 32,
)
def tuned_scan(policy: cb.Policy) -> Any:
    scan = cb.block.inclusive_sum("float32", policy=policy)
    load = cb.block.load("float32", policy=scan.policy)
    store = cb.block.store("float32", policy=scan.policy)

    @cuda.jit
    def scan_rows(src: Any, dst: Any) -> None:
        items = cuda.local.array(scan.items_per_thread, numba.float32)
        load(src[cuda.blockIdx.x], items)
        scan(items, items)
        store(dst[cuda.blockIdx.x], items)

    return scan_rows


@functools.cache
def jitted_scan() -> Any:
    return cb.jit(tuned_scan.kernel())


@tile.jit
def tile_scan(src, dst):
    row = tile.program_id()
    tile.store(dst[row], np.cumsum(tile.load(src[row])))


def kernels() -> Iterator[str]:
    src = torch.ones(64, 2048, device="cuda")
    outputs = [torch.zeros_like(src) for _ in range(4)]
    of_tiles, of_jit, of_autotuned, of_triton = outputs
    jitted = jitted_scan()
    calls = [
        lambda: tile_scan[64](src, of_tiles),
        lambda: jitted[64](src, of_jit),
        lambda: tuned_scan(src, of_autotuned),
        lambda: triton_scan[(64,)](src, of_triton, 2048),
    ]
    print("| Row scan of two tensors, µs | Tile kernel | cb.jit | Autotuned | Triton | The three's shares of it |")
    for name, stream in (("default stream", torch.cuda.default_stream()), ("side stream", torch.cuda.Stream())):
        with torch.cuda.stream(stream):
            times = microseconds(calls)
        torch.cuda.synchronize()
        assert all(torch.equal(output, src.cumsum(1)) for output in outputs)
        shares = shares_of_last(times)
        print(f"| {name} |", *(f"{each:.1f} |" for each in np.median(times, axis=1)), *(f"{s:.2f} |" for s in shares))
        if shares.max() > 1:
            yield f"a kernel's call on the {name} takes longer than Triton's"


# Operations, beside a plain Numba launch


@cuda.jit
def plain(x: Any, out: Any) -> None:
    out[0, 0] = x[0, 0]


def operations() -> Iterator[str]:
    for shape in ((64, 512), (32768, 2048)):
        x = np.ones(shape, np.float32)
        tensor, cupys, numbas, other = torch.tensor(x).cuda(), cupy.asarray(x), cuda.to_device(x), cuda.to_device(x)
        print(f"| Call on {shape}, µs | PyTorch | PyTorch, out= | CuPy | Numba, out= | Plain launch | Worst share |")
        for name, operation in OPERATIONS.items():
            calls = [
                functools.partial(operation, tensor),
                functools.partial(operation, tensor, out=operation(tensor)),
                functools.partial(operation, cupys),
                functools.partial(operation, numbas, out=operation(numbas)),
            ]
            times = microseconds([*calls, lambda numbas=numbas, other=other: plain[1, 32](numbas, other)])
            share = shares_of_last(times).max()
            print(f"| {name} |", *(f"{each:.1f} |" for each in np.median(times, axis=1)), f"{share:.3f} |", flush=True)
            if share > 0.5:
                yield f"{name} on {shape} takes over half of a plain launch"


# Shapes that have never been seen

NEW_SHAPES = 20_000
SHORT_WIDTHS, LONG_WIDTHS = range(1025, 2049), range(40_000, 50_000)


@functools.cache
def rms_norm() -> Any:
    return runpy.run_path(str(FOLDER.parent / "examples/rms_norm.py"))["rms_norm"]


#: For each case: its widths, and its call on an input, a row of weights and an output.
CHANGING: dict[str, tuple[range, Callable[[Any, Any, Any], object]]] = {
    "cb.jit": (SHORT_WIDTHS, lambda x, row, out: jitted_scan()[x.shape[0]](x, out)),
    "autotuned scan": (SHORT_WIDTHS, lambda x, row, out: tuned_scan(x, out)),
    "autotuned RMS norm": (SHORT_WIDTHS, lambda x, row, out: rms_norm()(x, row, out, 1e-6)),
    "autotuned RMS norm, one width": (range(1024, 1025), lambda x, row, out: rms_norm()(x, row, out, 1e-6)),
    "reduce, new initial": (SHORT_WIDTHS, lambda x, row, out: cb.ops.reduce(x, axis=-1, initial=x.shape[1])),
    "scan": (SHORT_WIDTHS, lambda x, row, out: cb.ops.scan(x, axis=-1)),
    "sort": (SHORT_WIDTHS, lambda x, row, out: cb.ops.sort(x, return_indices=True)),
    "topk, new k": (SHORT_WIDTHS, lambda x, row, out: cb.ops.topk(x, x.shape[0] % 32 + 1)),
    "softmax": (SHORT_WIDTHS, lambda x, row, out: cb.ops.softmax(x)),
    "scan, long rows": (LONG_WIDTHS, lambda x, row, out: cb.ops.scan(x, axis=-1)),
    "sort, long rows": (LONG_WIDTHS, lambda x, row, out: cb.ops.sort(x)),
}


def most_rows(widths: range) -> int:
    return max(300, NEW_SHAPES // len(widths))


def call_at(name: str, rows: int, width: int, buffers: list[Any]) -> float:
    x, out = (buffer[: rows * width].view(rows, width) for buffer in buffers)
    row = x[0]
    call = CHANGING[name][1]
    start = time.perf_counter()
    call(x, row, out)
    return (time.perf_counter() - start) * 1e6


def load_kernels(name: str) -> list[Any]:
    """Load a case's kernels, by calls with more rows than the timed ones have. Gives the buffers that it used."""
    widths = CHANGING[name][0]
    rows = most_rows(widths) + 1
    buffers = [torch.rand(rows * widths[-1], device="cuda") for _ in range(2)]
    for width in (widths[-1], *widths[:: max(len(widths) // 1000, 1)]):
        call_at(name, rows, width, buffers)
        # Small arrays have kernels of their own.
        call_at(name, 1, width, buffers)
    return buffers


def memory_mib() -> np.ndarray:
    """The process's resident memory, and the GPU's memory in use."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return np.array([int(Path("/proc/self/statm").read_text().split()[1]) * 4096, total - free]) / 2**20


def shapes() -> Iterator[str]:
    with ThreadPoolExecutor(len(CHANGING)) as threads:
        list(threads.map(lambda name: run(__file__, "--compile", name), CHANGING))
    print(f"| {NEW_SHAPES:,} new shapes, µs | Warm | Median | 99% | Most | Over 100 | Host, MiB | GPU, MiB |")
    for name, (widths, _) in CHANGING.items():
        buffers = load_kernels(name)
        rows = most_rows(widths)
        torch.cuda.synchronize()
        again = np.median([call_at(name, 1, widths[0], buffers) for _ in range(20)])
        codes = np.random.default_rng(0).choice(rows * len(widths), NEW_SHAPES, replace=False).tolist()
        times = np.zeros(NEW_SHAPES)
        for number, code in enumerate(codes):
            if number % 20 == 0:
                torch.cuda.synchronize()
            if number == NEW_SHAPES // 10:
                before = memory_mib()
            times[number] = call_at(name, code % rows + 1, widths[code // rows], buffers)
        growth = memory_mib() - before
        median, nearly_all = np.percentile(times, [50, 99])
        figures = f"{again:.0f}", f"{median:.0f}", f"{nearly_all:.0f}", f"{times.max():.0f}", (times > 100).sum()
        print(f"| {name} |", *(f"{each} |" for each in figures), *(f"{each:+.1f} |" for each in growth), flush=True)
        if nearly_all > 100:
            yield f"over 1% of the new shapes of {name} take over 100 µs"
        if growth.max() > 32:
            yield f"memory grows with new shapes of {name}"


# A new process


def run(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def start() -> Iterator[str]:
    code = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
    ours, numpys = (min(float(run("-c", code.format(name))) for _ in range(3)) for name in ("coopbench", "numpy"))
    print(f"import coopbench: {ours:.3f} s; import numpy: {numpys:.3f} s")
    if ours > 4 * numpys:
        yield "the import takes over four times as long as NumPy's"


def first_call(kind: str) -> float:
    """The seconds for a row scan's first call, in a process that has not compiled it."""
    src, dst = torch.ones(64, 2048, device="cuda"), torch.zeros(64, 2048, device="cuda")
    start = time.perf_counter()
    (tile_scan if kind == "tile" else jitted_scan())[64](src, dst)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def cold() -> Iterator[str]:
    with ThreadPoolExecutor() as threads:
        seconds = list(threads.map(lambda kind: float(run(__file__, "--cold", kind)), ["tile", "wrappers"] * 3))
    of_tiles, of_wrappers = np.median(seconds[::2]), np.median(seconds[1::2])
    print(f"A first call with an empty cache: {of_tiles:.2f} s as a tile kernel, {of_wrappers:.2f} s on the wrappers")
    if of_tiles > 1.2 * of_wrappers:
        yield "a tile kernel's first call takes over 1.2 times as long as that of a kernel on the wrappers"


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--compile"]:
        load_kernels(arguments[1])
        return
    if arguments[:1] == ["--cold"]:
        with tempfile.TemporaryDirectory() as os.environ["COOPBENCH_CACHE"]:
            print(first_call(arguments[1]))
        return
    parts = {part.__name__: part for part in (kernels, operations, shapes, start, cold)}
    missed = [miss for name in arguments or parts for miss in parts[name]()]
    sys.exit("Missed: " + "; ".join(missed) if missed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
