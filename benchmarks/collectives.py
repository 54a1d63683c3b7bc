"""Times kernels over the collectives that CUB lacks, and the two examples that use top-k. Needs a GPU and PyTorch.

Each time is the median of replays of a CUDA graph, in µs, after the output is checked. The shapes are pinned here.
"""

import functools
import runpy
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import cuda

import coopbench as cb

ITEMS = 1 << 26
PREFETCHED_ITEMS = 1 << 20
REPLAYS = 11
EXAMPLES = Path(__file__).parent.parent / "examples"

Run = Callable[[], Any]


class Race(NamedTuple):
    """`is_right` looks at what `ours` last wrote."""

    ours: Run
    is_right: Callable[[], bool]
    peers: dict[str, Run]


def microseconds(run: Run) -> float:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    # The GPU is kept busy while the replays are queued, so that the host's time stays out.
    torch.cuda._sleep(2_000_000)
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:]))


@functools.cache
def sort_kernel(dtype: str, threads: int, items: int, has_indices: bool, **knobs: Any) -> Any:
    value_dtype = "uint16" if has_indices else None
    knobs = {"min_blocks_per_sm": 0, **knobs}
    sort = cb.block.sort(dtype, threads, items, "network", value_dtype=value_dtype, striped=True, **knobs)
    load = cb.block.load(dtype, threads, items, "warp_transpose")
    store = cb.block.store(dtype, threads, items, "striped")
    store_indices = cb.block.store("uint16", threads, items, "striped", memory_dtype="int64")
    item = np.dtype(dtype)

    @cb.jit
    def sort_rows(x: Any, out: Any, indices: Any) -> None:
        row = cuda.blockIdx.x
        keys = cuda.local.array(items, item)
        origins = cuda.local.array(items, np.uint16)
        valid = load(x[row], keys)
        if has_indices:
            for i in range(items):
                origins[i] = cuda.threadIdx.x * items + i
            sort(keys, origins, valid=valid)
            store_indices(indices[row], origins)
        else:
            sort(keys, valid=valid)
        store(out[row], keys)

    return sort_rows


def sorting(dtype: str, threads: int, items: int, has_indices: bool, **knobs: Any) -> Race:
    kernel = sort_kernel(dtype, threads, items, has_indices, **knobs)
    x = torch.randn(ITEMS // (threads * items), threads * items, device="cuda", dtype=getattr(torch, dtype))
    out = torch.empty_like(x)
    indices = torch.empty_like(x, dtype=torch.int64)

    def is_right() -> bool:
        expected = x.sort(stable=True)
        return torch.equal(out, expected.values) and (not has_indices or torch.equal(indices, expected.indices))

    return Race(lambda: kernel[len(x)](x, out, indices), is_right, {})


@functools.cache
def topk_kernel(k: int, threads: int, items: int, **knobs: Any) -> Any:
    topk = cb.block.topk("float32", threads, items, k=k, **knobs)

    @cb.jit
    def best_of_rows(x: Any, keys: Any, indices: Any) -> None:
        row = cuda.blockIdx.x
        topk(x[row], keys[row], indices[row])

    return best_of_rows


def patterned(pattern: str, rows: int, width: int) -> Any:
    noise = torch.randn(rows, width, device="cuda")
    columns = torch.arange(width, device="cuda").expand(rows, width)
    makers = {
        "normal": lambda: noise,
        "periodic": lambda: columns % 128,
        "rising": lambda: columns,
        "equal": lambda: torch.ones_like(noise),
        "narrow": lambda: 1 + noise * 1e-6,
        "sine": lambda: torch.sin(columns / 300) + noise / 100,
        "mostly NaN": lambda: noise.where(torch.rand_like(noise) < 0.1, torch.nan),
    }
    return makers[pattern]().float().contiguous()


def selecting(rows: int, width: int, k: int, threads: int, items: int, pattern: str = "normal", **knobs: Any) -> Race:
    kernel = topk_kernel(k, threads, items, **knobs)
    x = patterned(pattern, rows, width)
    keys = torch.empty(rows, k, device="cuda")
    indices = torch.empty_like(keys, dtype=torch.int64)

    def is_right() -> bool:
        expected = x.sort(stable=True, descending=True).indices[:, :k]
        arrange = torch.clone if knobs.get("sorted", True) else torch.msort
        has_its_keys = torch.equal(keys.view(torch.int32), x.gather(1, indices).view(torch.int32))
        return has_its_keys and torch.equal(arrange(indices.T), arrange(expected.T))

    peers = {"PyTorch": lambda: x.topk(k, sorted=knobs.get("sorted", True))}
    return Race(lambda: kernel[rows](x, keys, indices), is_right, peers)


def scan_kernel(threads: int, items: int, repeatable: bool, **knobs: Any) -> Any:
    knobs = {"min_blocks_per_sm": 0, "delay": "no_delay", **knobs}
    scan = cb.block.look_back_scan("float32", threads, items, "warp_scans", repeatable=repeatable, **knobs)
    load = cb.block.load("float32", threads, items, "warp_transpose", cache_modifier="default")
    store = cb.block.store("float32", threads, items, "warp_transpose", cache_modifier="default")
    prefetch = cb.block.prefetch("float32", threads, items)

    @cb.jit
    def scan_tiles(x: Any, out: Any, state: Any) -> None:
        tile = cuda.blockIdx.x
        sums = cuda.local.array(items, np.float32)
        prefetch(x[tile * scan.tile_size + PREFETCHED_ITEMS :])
        load(x[tile * scan.tile_size :], sums)
        scan(sums, sums, state, tile)
        store(out[tile * scan.tile_size :], sums)

    return scan_tiles


def scanning(threads: int, items: int, repeatable: bool, **knobs: Any) -> Race:
    kernel = scan_kernel(threads, items, repeatable, **knobs)
    x = torch.rand(ITEMS, device="cuda")
    out = torch.empty_like(x)
    tiles = -(-ITEMS // (threads * items))
    state = torch.empty(tiles, device="cuda", dtype=torch.int64)

    def run() -> None:
        kernel[tiles](x, out, state.zero_().view(torch.uint64))

    def is_right() -> bool:
        first = out.clone()
        run()
        return torch.allclose(out, x.double().cumsum(0).float(), 1e-4) and (torch.equal(out, first) or not repeatable)

    return Race(run, is_right, {"a copy": lambda: out.copy_(x)})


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
    for dtype, threads, items, has_indices in (
        ("float32", 32, 16, False),
        ("float32", 32, 64, False),
        ("bfloat16", 32, 16, True),
        ("float32", 64, 32, True),
    ):
        yield race(sorting, dtype, threads, items, has_indices, multiply_add=True)

    small_k = {"threads": 512, "items": 16, "min_blocks_per_sm": 2}
    large_k = small_k | {"spare_candidates": 4096}
    yield race(selecting, 256, 128_256, 50, 256, 32, min_blocks_per_sm=2)
    yield race(selecting, 1024, 10_000, 100, 128, 16, min_blocks_per_sm=8)
    yield race(selecting, 256, 32_768, 256, **small_k)
    yield race(selecting, 64, 32_768, 2048, **large_k)
    yield race(selecting, 64, 32_768, 2048, sorted=False, **large_k)
    yield race(selecting, 64, 131_072, 2048, 1024, 16, spare_candidates=8192)
    yield race(selecting, 32_768, 2048, 32, 32, 16, spare_candidates=256)
    for pattern in ("normal", "periodic", "rising", "mostly NaN"):
        yield race(selecting, 1024, 65_536, 2048, pattern=pattern, **large_k)
    for pattern in ("normal", "periodic", "rising", "equal", "narrow", "sine", "mostly NaN"):
        yield race(selecting, 256, 128_256, 50, pattern=pattern, **small_k)

    yield race(scanning, 128, 39, repeatable=True)
    yield race(scanning, 128, 39, repeatable=False)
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
    print(torch.cuda.get_device_name())
    verdicts = [report(make) for make in races()]
    raise SystemExit(not all(verdicts))
