"""Tunes tile kernels over a span of shapes with `cb.tune`, and judges each rule at shapes that its study never saw.

    python benchmarks/span_tuning.py [--kernel rms_norm] [--shapes 20] [--time-budget 60]

Each study starts with no table and an empty cache. Each fresh shape then gets a `tune_on` of its own, which takes some
15 s, and the two are timed side by side with the untuned kernel. It needs PyTorch.
"""

import argparse
import contextlib
import functools
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from common import report
from host_clock import microseconds, shares_of_last

import coopbench as cb
from coopbench import tile

MOST_SECONDS, MOST_KERNELS, MOST_MEAN_LOSS, MOST_LOSS = 180, 16, 1.05, 1.25
NARROWEST, MOST_ROWS = 32, 16_384


def rms_norm(x, weight, out):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(out[row], t * (1 / np.sqrt((t * t).mean() + 1e-6)) * tile.load(weight))


def cross_entropy(logits, target, loss):
    row = tile.program_id()
    t = tile.load(logits[row])
    loss[row] = t.max() + np.log(np.exp(t - t.max()).sum()) - logits[row, target[row]]


def sort(x, out):
    row = tile.program_id()
    tile.store(out[row], tile.sort(tile.load(x[row])))


def rms_norm_arrays(rows: int, width: int) -> tuple[torch.Tensor, ...]:
    x = torch.randn(rows, width, device="cuda", dtype=torch.bfloat16)
    return x, torch.randn(width, device="cuda", dtype=x.dtype), torch.zeros_like(x)


def cross_entropy_arrays(rows: int, width: int) -> tuple[torch.Tensor, ...]:
    logits = torch.randn(rows, width, device="cuda", dtype=torch.bfloat16)
    return logits, torch.randint(width, (rows,), device="cuda"), torch.zeros(rows, device="cuda")


def sort_arrays(rows: int, width: int) -> tuple[torch.Tensor, ...]:
    x = torch.randn(rows, width, device="cuda")
    return x, torch.zeros_like(x)


class Subject(NamedTuple):
    function: Callable[..., None]
    arrays: Callable[[int, int], tuple[torch.Tensor, ...]]
    widest: int


SUBJECTS = {
    "rms_norm": Subject(rms_norm, rms_norm_arrays, 32_768),
    "cross_entropy": Subject(cross_entropy, cross_entropy_arrays, 32_768),
    "sort": Subject(sort, sort_arrays, 8192),
}


def fresh_shapes(widest: int, seen: set[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Even in the logarithms of rows and width. Two widths in three are multiples of 8, as most of a model's are."""
    rng = np.random.default_rng(1)
    while True:
        rows, width = map(round, np.exp(rng.uniform(np.log([1, NARROWEST]), np.log([MOST_ROWS, widest]))))
        width -= width % 8 * (rng.random() < 2 / 3)
        if (rows, width) not in seen:
            yield rows, width


@contextlib.contextmanager
def empty_home(folder: Path) -> Iterator[None]:
    """Its studies are kept from all others, which would take first guesses from them."""
    with tempfile.TemporaryDirectory(dir=folder) as home, contextlib.redirect_stdout(io.StringIO()):
        os.environ["COOPBENCH_HOME"] = home
        yield


def launcher(kernel: Any) -> Callable[..., torch.Tensor]:
    def launch(*arrays: torch.Tensor) -> torch.Tensor:
        kernel[len(arrays[0])](*arrays)
        return arrays[-1]

    return launch


def warm_call_share(ruled: Any, untuned: Any, arrays: tuple[torch.Tensor, ...]) -> float:
    """The host's time for a call that the rule serves, over that for an untuned call."""
    calls = [functools.partial(kernel[len(arrays[0])], *arrays) for kernel in (ruled, untuned)]
    return float(shares_of_last(microseconds(calls))[0])


def measure(name: str, options: argparse.Namespace, folder: Path) -> Iterator[tuple[str, bool]]:
    function, arrays, widest = SUBJECTS[name]
    os.environ["COOPBENCH_HOME"], os.environ["COOPBENCH_CACHE"] = str(folder), str(folder / "cache")
    untuned, ruled = (tile.jit(function, table=folder / f"{each}.json") for each in ("untuned", "rule"))
    over = {"rows": range(1, MOST_ROWS + 1), "width": range(NARROWEST, widest + 1)}
    start = time.perf_counter()
    frame = cb.tune(lambda rows, width: ruled[rows](*arrays(rows, width)), over, time_budget=options.time_budget)
    seconds = time.perf_counter() - start
    kernel_count = frame.attrs["compiled_kernels"]
    print(f"{name}: a rule of {kernel_count} compiled kernels in {seconds:.0f} s", flush=True)

    losses, gains, warm_shares = [], [], []
    shapes = fresh_shapes(widest, set(zip(frame.rows, frame.width, strict=True)))
    for _ in range(options.shapes):
        rows, width = next(shapes)
        given = arrays(rows, width)
        table = (options.winners or folder) / f"{name}-{rows}-{width}.json"
        own = tile.jit(function, table=table)
        with empty_home(folder):
            if own[rows].policy(*given).source != "measured":
                own[rows].tune_on(*given)
            kernels = {"tune_on": own, "rule": ruled, "untuned": untuned}
            entrants = {entrant: launcher(kernel) for entrant, kernel in kernels.items()}
            timed = cb.bench(entrants, lambda given=given: given, name=name, quiet=True).set_index("entrant")
        if (timed.status != "ok").any():
            yield f"{name} at {rows} × {width}: {timed.reason.dropna().to_dict()}", False
            continue
        is_served = ruled[rows].policy(*given).source == "measured"
        if is_served:
            warm_shares.append(warm_call_share(ruled, untuned, given))
        losses.append(timed.time_ms["rule"] / timed.time_ms["tune_on"])
        gains.append(timed.time_ms["untuned"] / timed.time_ms["rule"])
        print(
            f"  {rows:6,} × {width:6,}: {timed.time_ms['rule'] * 1000:8.1f} µs{'' if is_served else ' as before'}, "
            f"{losses[-1]:.3f}× tune_on's time, {gains[-1]:.3f}× as fast as untuned; "
            f"mean so far {statistics.geometric_mean(losses):.3f}×",
            flush=True,
        )
    yield f"{name}: at most {MOST_SECONDS} s", seconds <= MOST_SECONDS
    yield f"{name}: at most {MOST_KERNELS} kernels", kernel_count <= MOST_KERNELS
    if losses:
        mean, unserved = statistics.geometric_mean(losses), len(losses) - len(warm_shares)
        print(
            f"{name}: over {len(losses)} fresh shapes, of which {unserved} run as before, {mean:.3f}× tune_on's time "
            f"and {max(losses):.3f}× at worst; {statistics.geometric_mean(gains):.3f}× as fast as untuned and "
            f"{min(gains):.3f}× at least",
            flush=True,
        )
        yield f"{name}: within {MOST_MEAN_LOSS}× of tune_on in the mean", mean <= MOST_MEAN_LOSS
        yield f"{name}: within {MOST_LOSS}× of tune_on at every shape", max(losses) <= MOST_LOSS
    if warm_shares:
        print(f"{name}: a warm call under the rule takes the host {statistics.median(warm_shares):.3f}× as long")


def main() -> Iterator[tuple[str, bool]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kernel", action="append", choices=SUBJECTS, help="may be repeated; all by default")
    parser.add_argument("--shapes", type=int, default=20, help="the count of fresh shapes")
    parser.add_argument("--time-budget", type=float, help="seconds for each span, in place of the default effort")
    parser.add_argument("--winners", type=Path, help="keeps tune_on's winners here, for later runs on this card")
    options = parser.parse_args()
    for name in options.kernel or SUBJECTS:
        with tempfile.TemporaryDirectory() as folder:
            yield from measure(name, options, Path(folder))


if __name__ == "__main__":
    report(main())
