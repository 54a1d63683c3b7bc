"""Times the batched warp reduce, and the two examples that use top-k. Needs a GPU and PyTorch.

Each time is in µs, from replays of a CUDA graph, after the output is checked.
"""

import functools
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from graph_timing import Run, microseconds
from numba import cuda

import coopbench as cb
from coopbench.primitives.build import toolchain

BLOCKS = 4096
THREADS = 256
TURNS = 64
EXAMPLES = Path(__file__).parent.parent / "examples"


class Race(NamedTuple):
    """`is_right` looks at what `ours` last wrote."""

    ours: Run
    is_right: Callable[[], bool]
    peers: dict[str, Run]


def batching(dtype: str, count: int) -> Race:
    """Each warp folds `count` slots again and again, so that memory takes no part."""
    item = np.dtype(dtype)
    one = item.type(1)

    def kernel_with(algorithm: str) -> Any:
        add = cb.warp.batched_reduce(dtype, THREADS, count, algorithm, min_blocks_per_sm=0)

        @cb.jit
        def fold_slots(x: Any, out: Any) -> None:
            items = cuda.local.array(count, item)
            totals = cuda.local.array(1, item)
            totals[0] = 0
            for i in range(count):
                items[i] = x[i, cuda.grid(1)]
            for turn in range(TURNS):
                for i in range(count):
                    items[i] += one
                add(items, totals)
                out[turn % 2, cuda.grid(1)] = totals[0]

        return fold_slots

    x = torch.randint(0, 100, (count, BLOCKS * THREADS), device="cuda").to(getattr(torch, dtype))
    out = x.new_empty(2, BLOCKS * THREADS)
    batched, separate = kernel_with("batched"), kernel_with("separate")

    def is_right() -> bool:
        expected = (x + TURNS).view(count, -1, 32).sum(2).T.to(x.dtype)
        return torch.equal(out[1].view(-1, 32)[:, :count], expected)

    return Race(lambda: batched[BLOCKS](x, out), is_right, {"separate": lambda: separate[BLOCKS](x, out)})


@functools.cache
def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(EXAMPLES / name))


def sampling(rows: int, width: int) -> Race:
    names = example("sampler.py")
    logits = (3 * torch.randn(rows, width, device="cuda")).bfloat16()
    uniforms = torch.rand(rows, device="cuda")
    out = torch.empty(rows, device="cuda", dtype=torch.int32)

    def is_right() -> bool:
        pairs = zip(logits[:8].float().cpu().numpy(), uniforms[:8].tolist(), strict=True)
        return out[:8].tolist() == [names["reference"](row, 50, 0.9, 0.8, uniform) for row, uniform in pairs]

    return Race(lambda: names["sample"][rows](logits, 50, 0.9, 0.8, uniforms, out), is_right, {})


def finding_neighbours(query_count: int, point_count: int, axes: int, k: int) -> Race:
    kernel = example("nearest_neighbours.py")["find_neighbours"]
    queries = torch.randint(0, 1000, (query_count, axes), device="cuda").float()
    points = torch.randint(0, 1000, (point_count, axes), device="cuda").float()
    coordinates = points.T.contiguous()
    squares = torch.empty(query_count, k, device="cuda")
    neighbours = torch.empty_like(squares, dtype=torch.int64)

    def is_right() -> bool:
        expected = (queries[:64, None] - points).square().sum(-1).sort(stable=True).indices[:, :k]
        return torch.equal(neighbours[:64], expected)

    peers = {"PyTorch": lambda: torch.cdist(queries, points).topk(k, largest=False)}
    return Race(lambda: kernel[query_count](queries, coordinates, squares, neighbours), is_right, peers)


def races() -> Iterator[functools.partial[Race]]:
    race = functools.partial
    for dtype in ("float32", "int32", "float64"):
        for count in (4, 32):
            yield race(batching, dtype, count)
    for rows, width in ((1, 128_256), (64, 128_256), (256, 151_936)):
        yield race(sampling, rows, width)
    yield race(finding_neighbours, 4096, 100_000, 3, 16)


def report(make: functools.partial[Race]) -> bool:
    """Prints one line, and says whether the output was right."""
    label = ", ".join([*map(str, make.args), *(f"{name}={value}" for name, value in make.keywords.items())])
    race = make()
    race.ours()
    if not race.is_right():
        print(f"{make.func.__name__}({label}): wrong output")
        return False
    times = (f"{name} {microseconds(run):.1f}" for name, run in {"ours": race.ours, **race.peers}.items())
    print(f"{make.func.__name__}({label}): {', '.join(times)}", flush=True)
    return True


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), toolchain.found_versions())
    verdicts = [report(make) for make in races()]
    raise SystemExit(not all(verdicts))
