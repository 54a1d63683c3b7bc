"""Times the batched warp reduce, and four of the examples beside PyTorch. Needs a GPU and PyTorch."""

import functools
import runpy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from contests import OURS, Contest, main
from numba import cuda

import coopbench as cb

BLOCKS = 4096
THREADS = 256
TURNS = 64


@functools.cache
def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / name))


class Batching(NamedTuple):
    """Each warp folds its slots again and again, so that memory takes no part."""

    dtype: str
    slots: int

    def contest(self) -> Contest:
        dtype, count = self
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

            return fold_slots[BLOCKS]

        x = torch.randint(0, 100, (count, BLOCKS * THREADS), device="cuda").to(getattr(torch, dtype))
        entrants = {OURS: kernel_with("batched"), f"{OURS}, separate": kernel_with("separate")}
        inputs = x, x.new_zeros(2, BLOCKS * THREADS)
        return Contest(entrants, inputs, lambda _, x, out: out[1].view(-1, 32)[:, :count])


class Sampling(NamedTuple):
    rows: int
    width: int

    def contest(self) -> Contest:
        names = example("sampler.py")

        def checked_tokens(_: None, logits: Any, uniforms: Any, out: Any) -> Any:
            """It has no peer, so the example's own reference checks it."""
            pairs = zip(logits[:8].float().cpu().numpy(), uniforms[:8].tolist(), strict=True)
            assert out[:8].tolist() == [names["reference"](row, 50, 0.9, 0.8, uniform) for row, uniform in pairs]
            return out

        def sample(logits: Any, uniforms: Any, out: Any) -> None:
            names["sample"][self.rows](logits, 50, 0.9, 0.8, uniforms, out)

        logits = (3 * torch.randn(self, device="cuda")).bfloat16()
        uniforms = torch.rand(self.rows, device="cuda")
        return Contest({OURS: sample}, [logits, uniforms, uniforms.int()], checked_tokens)


class Neighbours(NamedTuple):
    queries: int
    points: int
    k: int

    def contest(self) -> Contest:
        def find(queries: Any, points: Any, coordinates: Any) -> Any:
            squares = queries.new_empty(self.queries, self.k)
            neighbours = torch.empty_like(squares, dtype=torch.int64)
            example("nearest_neighbours.py")["find_neighbours"][self.queries](queries, coordinates, squares, neighbours)
            return neighbours

        def in_pytorch(queries: Any, points: Any, coordinates: Any) -> Any:
            return torch.cdist(queries, points).topk(self.k, largest=False).indices

        def distances(neighbours: Any, queries: Any, points: Any, coordinates: Any) -> Any:
            return (queries[:, None] - points[neighbours]).square().sum(-1)

        queries, points = (torch.randint(0, 1000, (count, 3), device="cuda").float() for count in self[:2])
        return Contest({OURS: find, "PyTorch": in_pytorch}, [queries, points, points.T.contiguous()], distances)


class GroupBy(NamedTuple):
    rows: int
    most_keys: int
    skew: str

    def contest(self) -> Contest:
        def in_pytorch(keys: Any, values: Any) -> tuple[Any, Any]:
            distinct, groups = torch.unique(keys, return_inverse=True)
            return distinct, values.new_zeros(len(distinct)).index_add_(0, groups, values)

        draws = torch.rand(self.rows, device="cuda")
        keys = (self.most_keys**draws if self.skew == "zipf" else self.most_keys * draws).int()
        # Sums of small integers are exact in any order.
        inputs = keys, torch.randint_like(draws, 4)
        return Contest({OURS: example("group_by.py")["sum_by_key"], "PyTorch": in_pytorch}, inputs)


class Routing(NamedTuple):
    tokens: int
    experts: int
    k: int

    def contest(self) -> Contest:
        def in_pytorch(logits: Any, k: int) -> tuple[Any, Any, Any]:
            """`torch.bincount` would wait for the GPU."""
            best, experts = logits.topk(k)
            choices = experts.flatten()
            counts = choices.new_zeros(self.experts).index_add_(0, choices, torch.ones_like(choices))
            return best.softmax(-1), choices.argsort(stable=True), torch.nn.functional.pad(counts.cumsum(0), (1, 0))

        # A token's logits all differ, since PyTorch may pick any of several equal ones.
        logits = torch.rand(self[:2], device="cuda").argsort().float() / self.experts
        return Contest({OURS: example("moe_routing.py")["route"], "PyTorch": in_pytorch}, [logits, self.k])


BENCHMARKS = {
    "batched_folds": [Batching(dtype, slots) for dtype in ("float32", "int32", "float64") for slots in (4, 32)],
    "sampler": [Sampling(1, 128_256), Sampling(64, 128_256), Sampling(256, 151_936)],
    "nearest_neighbours": [Neighbours(4096, 100_000, 16)],
    "group_by": [GroupBy(1 << 24, keys, skew) for keys in (1000, 1_000_000) for skew in ("uniform", "zipf")],
    "moe_routing": [Routing(256, 64, 8), Routing(8192, 8, 2), Routing(8192, 256, 8), Routing(65_536, 128, 8)],
}

if __name__ == "__main__":
    main(BENCHMARKS)
