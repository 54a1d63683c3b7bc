"""Tile kernels, untuned and after a quick `tune_on`, beside autotuned Triton and `torch.compile`.

Name some kernels to run only those.
"""

import inspect
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import tile_kernels
import tile_peers
import torch
from common import report
from contests import Contest, measure
from numba import cuda
from tuned_launch import UNTUNED, tuned, tuning_seconds
from wrapper_kernels import PARTICLE

import coopbench as cb
from coopbench.results.records import OURS

PEERS = "Triton", "torch.compile", "PyTorch"
_BUILDERS = 16

# The peers compile on a busy GPU, so what Inductor times then must not be kept. It compiles for each of our shapes.
torch._inductor.config.autotune_local_cache = False
torch._dynamo.config.recompile_limit = 64


def empty(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


class Rows(NamedTuple):
    kernel: str
    rows: int
    width: int

    def arguments(self):
        name, rows, width = self
        if name == "row_statistics":
            return normal(rows, width), empty(rows), empty(rows), empty(rows, dtype=torch.int32)
        if name == "route":
            return normal(rows, width), normal(width) / 10, empty(rows, 8), empty(rows, 8, dtype=torch.int32)
        x = normal(rows, width, dtype=torch.bfloat16)
        if name == "add_norm_quantise":
            outputs = torch.zeros_like(x), torch.zeros_like(x, dtype=torch.float8_e4m3fn), empty(rows)
            return x, torch.randn_like(x), normal(width, dtype=x.dtype), *outputs
        if name == "softmax":
            return x, torch.zeros_like(x)
        target = torch.randint(width, (rows,), device="cuda")
        if name == "cross_entropy_backward":
            return x, target, x.float().logsumexp(1), normal(rows), torch.zeros_like(x)
        return x, target, empty(rows), empty(rows)

    def untuned_entrants(self):
        return {
            UNTUNED: getattr(tile_kernels, self.kernel)[self.rows],
            "Triton": tile_peers.in_triton(self.kernel),
            "torch.compile": tile_peers.compiled(self.kernel),
        }

    def contest(self):
        arguments = self.arguments()
        ours = tuned(getattr(tile_kernels, self.kernel), self.rows, *arguments)
        return Contest({OURS: ours} | self.untuned_entrants(), arguments, routes if self.kernel == "route" else None)


def routes(result, logits, bias, weights, experts):
    """Experts whose scores are within a rounding may come in either order, so their scores stand for them."""
    return (logits.sigmoid() + bias).gather(1, experts.long()), weights.sort().values


def as_structs(rows):
    memory = cuda.as_cuda_array(rows, sync=False).gpu_data
    return cuda.devicearray.DeviceNDArray((len(rows),), (PARTICLE.itemsize,), PARTICLE, gpu_data=memory)


def keep_hot_with_pytorch(words, kept):
    hot = words[words[:, 4] > 0]
    kept[: len(hot)] = hot


class Compaction(NamedTuple):
    """Half of the structs are kept. PyTorch has no structs, so it has rows of eight words."""

    structs: int

    def contest(self):
        programs = -(-self.structs // tile_kernels.STRUCTS_PER_PROGRAM)
        words, counts = normal(self.structs, 8), empty(programs, dtype=torch.int32)
        starts = torch.empty_like(counts)

        def with_tiles(count_hot, keep_hot):
            def compact(words, kept):
                stream = torch.cuda.current_stream()
                count_hot(as_structs(words), counts, stream=stream)
                cb.ops.scan(counts, exclusive=True, out=starts)
                keep_hot(as_structs(words), starts, as_structs(kept), stream=stream)

            return compact

        kept = torch.zeros_like(words)
        untuned = with_tiles(tile_kernels.count_hot[programs], tile_kernels.keep_hot[programs])
        untuned(words, kept)
        ours = with_tiles(
            tuned(tile_kernels.count_hot, programs, as_structs(words), counts),
            tuned(tile_kernels.keep_hot, programs, as_structs(words), starts, as_structs(kept)),
        )
        return Contest(
            {OURS: ours, UNTUNED: untuned, "PyTorch": keep_hot_with_pytorch}, (words, torch.zeros_like(words))
        )


SHAPES = {
    "add_norm_quantise": [(16384, 4096), (16384, 7168), (1, 7168), (16384, 1001), (262144, 128)],
    "cross_entropy": [(4096, 128256), (4096, 50257)],
    "plain_cross_entropy": [(4096, 128256)],
    "cross_entropy_backward": [(4096, 128256), (4096, 50257)],
    "softmax": [(8192, 20000), (4096, 50257), (4096, 128256)],
    "row_statistics": [(2**26 // width, width) for width in (20000, 1001, 100, 40)],
    "route": [(4096, 256)],
}


def lines(function):
    """Those of its source that are not blank, from its `def` on."""
    source = inspect.getsource(function)
    return sum(bool(line.strip()) for line in source[source.index("def ") :].splitlines())


def targets(times):
    for case, each in times.items():
        yield f"{case}: 0.95 of the best peer's speed", each.speed_up(*PEERS) >= 0.95
    untuned = [each[UNTUNED] / each[OURS] for each in times.values()]
    yield "untuned within 1.15 of tuned, as a geometric mean", statistics.geometric_mean(untuned) <= 1.15
    yield "untuned within 1.5 of tuned at worst", max(untuned) <= 1.5
    print("Seconds of each tune_on:", *(f"{seconds:.1f}" for seconds in tuning_seconds))
    yield "tune_on in 10 s", max(tuning_seconds) <= 10
    for name in SHAPES:
        ours, theirs = lines(getattr(tile_kernels, name).py_func), lines(tile_peers.triton_kernel(name).fn.fn)
        print(f"{name}: {ours} lines, and {theirs} in Triton")
        yield f"{name}: no more lines than Triton's", ours <= theirs


def _compile(case):
    arguments = case.arguments()
    for call in case.untuned_entrants().values():
        call(*arguments)


if __name__ == "__main__":
    names = sys.argv[1:] or [*SHAPES, "compaction"]
    cases = [Rows(name, *shape) for name in names for shape in SHAPES.get(name, ())]
    with ProcessPoolExecutor(_BUILDERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_compile, cases))
    benchmarks = {"tile_kernels": cases, "tile_compaction": [Compaction(8_000_000)] * ("compaction" in names)}
    report(measure({name: each for name, each in benchmarks.items() if each}, targets))
