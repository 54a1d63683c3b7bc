"""Replays each sampler against recorded spaces, from cold. No GPU is needed.

With no argument: this project's two spaces, 64 trials. With files: those, 200 trials.
Exits with 1 if a target is missed.
"""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from coopbench.tuning.recorded import read_space
from coopbench.tuning.replay import replay
from coopbench.tuning.samplers import DEFAULT_SAMPLER

OWN = sorted(Path(__file__).parent.parent.glob("tests/spaces/*.csv.gz"))
#: Samplers, and trials under way at once. The tuner has 19 on 16 cores.
SETUPS = [(DEFAULT_SAMPLER, 1), (DEFAULT_SAMPLER, 19), ("tpe", 1), ("random", 1)]
space_in = cache(read_space)


def ratio(path: Path, trials: int, sampler: str, jobs: int, seed: int) -> float:
    best = replay(space_in(path), trials=trials, seed=seed, sampler=sampler, jobs=jobs).best_ms
    return (best or np.inf) / space_in(path).times_ms.min()


def main(files: list[Path]) -> None:
    paths, trials, margin, seeds = (files, 200, 1.05, 20) if files else (OWN, 64, 1.02, 50)
    print(f"Runs of {trials} trials that end within {margin - 1:.0%} of the optimum, of {seeds} for each space")
    print(f"| Sampler | At once | {' | '.join(path.name for path in paths)} | All |")
    shares = []
    with ProcessPoolExecutor() as pool:
        for sampler, jobs in SETUPS:
            runs = itertools.product(paths, [trials], [sampler], [jobs], range(seeds))
            hits = np.reshape(list(pool.map(ratio, *zip(*runs, strict=True))), (len(paths), seeds)) <= margin
            print(f"| {sampler} | {jobs} | {' | '.join(map(str, hits.sum(axis=1)))} | {hits.mean():.0%} |", flush=True)
            shares.append(hits.mean(axis=1))
    ours, _, tpe, random = shares
    is_met = ours.mean() >= 0.85 and ours.mean() > max(tpe.mean(), random.mean()) if files else ours.min() >= 0.9
    sys.exit(0 if is_met else "A target was missed.")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
