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

from coopbench.primitives.wrappers.policies import all_knobs
from coopbench.tuning.search.replay import replay
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER
from coopbench.tuning.search.samplers.base import Advice
from coopbench.tuning.space.recorded import read_space
from coopbench.tuning.workers.builders import default_jobs
from coopbench.workloads.kernels import find_collective

OWN = sorted(Path(__file__).parent.parent.glob("tests/spaces/*.csv.gz"))
#: Samplers, trials under way at once, and whether minor knobs wait. The tuner has 19 on 16 cores, and they do.
SETUPS = [(DEFAULT_SAMPLER, 1, False), (DEFAULT_SAMPLER, 19, False), ("tpe", 1, False), ("random", 1, False)]
AS_THE_TUNER = (DEFAULT_SAMPLER, 19, True)
MINOR = [knob for knob in all_knobs(find_collective("radix_sort", "int32")) if knob.minor]
space_in = cache(read_space)


def ratio(path: Path, trials: int, setup: tuple[str, int, bool], seed: int) -> float:
    (sampler, jobs, is_staged), recorded = setup, space_in(path)
    plain = {knob.name: str(knob.default) for knob in MINOR}
    advice = Advice(core=recorded.space.where(plain)) if is_staged else None
    best = replay(recorded, trials=trials, seed=seed, sampler=sampler, jobs=jobs, advice=advice).best_ms
    return (best or np.inf) / recorded.times_ms.min()


def main(files: list[Path]) -> None:
    paths, trials, margin, seeds = (files, 200, 1.05, 20) if files else (OWN, 64, 1.02, 50)
    print(f"Runs of {trials} trials that end within {margin - 1:.0%} of the optimum, of {seeds} for each space")
    print(f"| Set-up | {' | '.join(path.name for path in paths)} | All |")
    shares = []
    with ProcessPoolExecutor(default_jobs()) as pool:
        for setup in SETUPS if files else [*SETUPS, AS_THE_TUNER]:
            runs = itertools.product(paths, [trials], [setup], range(seeds))
            hits = np.reshape(list(pool.map(ratio, *zip(*runs, strict=True))), (len(paths), seeds)) <= margin
            print(f"| {setup} | {' | '.join(map(str, hits.sum(axis=1)))} | {hits.mean():.0%} |", flush=True)
            shares.append(hits.mean(axis=1))
    one_by_one, at_once, tpe, random, *_ = shares
    if files:
        worse_share = min(one_by_one.mean(), at_once.mean())
        is_met = worse_share >= 0.95 and worse_share > max(tpe.mean(), random.mean())
    else:
        is_met = one_by_one.min() >= 0.9
    sys.exit(0 if is_met else "A target was missed.")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
