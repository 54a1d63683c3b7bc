"""Times the group-by and the routing of the examples beside the same steps in PyTorch. Needs a GPU and PyTorch.

Times are in µs. An eager time is the clock's, until the GPU has finished. It exits with 1 if an output is wrong.
"""

import runpy
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from graph_timing import REPLAYS, Run, microseconds, report

EXAMPLES = Path(__file__).parent.parent / "examples"
#: Rows, distinct keys at most, and how the keys are drawn.
GROUP_BYS = [(1 << 24, keys, skew) for keys in (1000, 1_000_000) for skew in ("uniform", "zipf")]
#: Tokens, experts and k.
ROUTINGS = [(256, 64, 8), (8192, 8, 2), (8192, 256, 8), (65_536, 128, 8)]

sum_by_key = runpy.run_path(str(EXAMPLES / "group_by.py"))["sum_by_key"]
route = runpy.run_path(str(EXAMPLES / "moe_routing.py"))["route"]


def eager(run: Run) -> float:
    times = []
    for _ in range(REPLAYS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def compared(name: str, ours: float, theirs: float) -> str:
    return f"{name} {ours:.1f}, PyTorch {theirs:.1f}, {theirs / ours:.2f} ×"


def pytorch_sum_by_key(keys: Any, values: Any) -> tuple[Any, Any]:
    distinct, groups = torch.unique(keys, return_inverse=True)
    return distinct, values.new_zeros(len(distinct)).index_add_(0, groups, values)


def pytorch_route(logits: Any, k: int, *, is_captured: bool = False) -> tuple[Any, Any, Any]:
    """`torch.bincount` waits for the GPU, so a graph counts with `index_add_`."""
    best, experts = logits.topk(k)
    choices = experts.flatten()
    if is_captured:
        counts = choices.new_zeros(logits.shape[1]).index_add_(0, choices, torch.ones_like(choices))
    else:
        counts = torch.bincount(choices, minlength=logits.shape[1])
    return best.softmax(-1), choices.argsort(stable=True), torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def time_group_by(rows: int, most_keys: int, skew: str) -> tuple[str, bool]:
    draws = torch.rand(rows, device="cuda")
    keys = (most_keys**draws if skew == "zipf" else most_keys * draws).int()
    values = torch.rand(rows, device="cuda")
    distinct, totals = sum_by_key(keys, values)
    expected_keys, expected_totals = pytorch_sum_by_key(keys, values.double())
    is_right = torch.equal(distinct, expected_keys) and torch.allclose(totals.double(), expected_totals, rtol=1e-4)
    times = eager(lambda: sum_by_key(keys, values)), eager(lambda: pytorch_sum_by_key(keys, values))
    return f"group-by of {rows:,} rows, {len(distinct):,} {skew} keys: {compared('eager', *times)}", is_right


def time_routing(tokens: int, experts: int, k: int) -> tuple[str, bool]:
    # A token's logits all differ, since PyTorch may pick any of several equal ones.
    logits = torch.rand(tokens, experts, device="cuda").argsort().float() / experts
    weights, *indices = route(logits, k)
    expected_weights, *expected_indices = pytorch_route(logits, k)
    is_right = torch.allclose(weights, expected_weights) and all(map(torch.equal, indices, expected_indices))
    eagerly = eager(lambda: route(logits, k)), eager(lambda: pytorch_route(logits, k))
    replayed = microseconds(lambda: route(logits, k)), microseconds(lambda: pytorch_route(logits, k, is_captured=True))
    times = f"{compared('eager', *eagerly)}; {compared('in a graph', *replayed)}"
    return f"routing of {tokens:,} tokens to {k} of {experts} experts: {times}", is_right


def results() -> Iterator[tuple[str, bool]]:
    """Each line of the report, and whether its outputs are right."""
    for case in GROUP_BYS:
        yield time_group_by(*case)
    for case in ROUTINGS:
        yield time_routing(*case)


def main() -> None:
    torch.manual_seed(0)
    report(results())


if __name__ == "__main__":
    main()
