"""The time to reach a configuration within 2% of the best, beside Kernel Tuner's. Needs a GPU and kernel_tuner.

Both search a space of spaces.py from cold, Kernel Tuner through the kernel's CUDA C++ twin. Only ours checks outputs.
The recorded space says which configurations are within 2%. Times count from the process's start.
Usage: versus_kernel_tuner.py SPACE. Exits with 1 if the target is missed.
"""

import fcntl
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import tune_cold
from spaces import FOLDER, SPACES

from coopbench.primitives.build import toolchain
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.wrappers.policies import all_knobs
from coopbench.results.records import read_records
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER
from coopbench.tuning.space.recorded import read_space
from coopbench.workloads.kernels import WORKLOADS

SEEDS = 3
#: Its two best on the recorded radix sort space, and random search.
STRATEGIES = ("bayes_opt", "adaptive_tabu_greywolf", "random_sample")
LIMIT_S = 75
ITEMS = 1 << 26


def good_points(name: str) -> list[dict[str, Any]]:
    """As text, since a recorded space has "True" for True."""
    recorded = read_space(FOLDER / f"{name}.csv.gz")
    rows = np.flatnonzero(recorded.times_ms <= 1.02 * recorded.times_ms.min())
    return [{key: str(value) for key, value in recorded.space[row].items()} for row in rows]


def is_good(knobs: Any, good: list[dict[str, Any]]) -> bool:
    return {key: str(knobs[key]) for key in good[0]} in good


def ours(name: str, sampler: str, seed: int) -> tuple[float, int]:
    spaces = Path(__file__).with_name("spaces.py")
    with tune_cold(f"{spaces}:{name}", "--sampler", sampler, "--seed", seed) as (home, seconds):
        started = time.time() - seconds
        trials = [trial for trial in read_records(*(home / "trials").iterdir())[1] if not trial.final]
        # A study's clock starts after Python's. All that it misses of the wall time, finals aside, is charged here.
        searched = max((home / "studies").iterdir()).stat().st_mtime - started
    late = searched - (trials[-1].elapsed_s or 0)
    good = good_points(name)
    hits = ((late + (t.elapsed_s or 0), n) for n, t in enumerate(trials, 1) if t.time_ms and is_good(t.knobs, good))
    return next(hits, (np.inf, len(trials)))


def theirs(name: str, strategy: str, seed: str, lock: str, started: str) -> None:
    """Runs in a process of its own, and prints the seconds and the trials. Waits for the GPU are not charged."""
    import kernel_tuner
    from kernel_tuner.observers import BenchmarkObserver

    from coopbench.primitives.machine.targets import current_gpu
    from coopbench.tuning.space.builder import SpaceBuilder

    preparing = time.time()
    workload, good = SPACES[name]._workload, good_points(name)
    space = SpaceBuilder(workload, INT32, workload.sizes[0], current_gpu().arch).space()
    fixed = {key: values[0] for key, values in space.parameters.items() if len(values) == 1}
    parameters = {key: list(values) for key, values in space.parameters.items() if key not in fixed}
    if workload.sizes[0]:
        del parameters["items_per_thread"]  # It follows from the threads, and a free knob would mislead its search.
    valid = {tuple(space[row][key] for key in parameters) for row in range(len(space))}
    clock = {"start": float(started) + time.time() - preparing, "trials": 0}

    def complete(chosen: Any) -> dict[str, Any]:
        return {"items_per_thread": (workload.sizes[0] or 0) // chosen["threads_per_block"], **fixed, **chosen}

    def is_valid(chosen: Any) -> bool:
        return tuple(chosen[key] for key in parameters) in valid

    class Watcher(BenchmarkObserver):
        def register_configuration(self, params: Any) -> None:
            self.knobs, waiting = complete(params), time.time()
            self.file = Path(lock).open("w")  # noqa: SIM115
            fcntl.flock(self.file, fcntl.LOCK_EX)
            clock["start"] += time.time() - waiting

        def get_results(self) -> dict[str, Any]:
            self.file.close()
            clock["trials"] += 1
            seconds = time.time() - clock["start"]
            if is_good(self.knobs, good) or seconds > LIMIT_S:
                print(seconds if is_good(self.knobs, good) else np.inf, clock["trials"], flush=True)
                os._exit(0)
            return {}

    src = workload.inputs({"rng": np.random.default_rng(0), "dtype": INT32.numpy, "items": ITEMS})["src"]
    defines: dict[str, Any] = {f"K_{name.upper()}": 1}
    for knob in all_knobs(WORKLOADS[name].collective(INT32)):
        defines[f"K_{knob.name.upper()}"] = lambda chosen, knob=knob: knob.cpp(complete(chosen))
    random.seed(int(seed))
    np.random.seed(int(seed))
    kernel_tuner.tune_kernel(
        "twin",
        Path(__file__).with_name("twins.cu").read_text(),
        ITEMS,
        [src, np.zeros_like(src), np.int64(ITEMS)],
        parameters,
        block_size_names=["threads_per_block"],
        grid_div_x=lambda chosen: chosen["threads_per_block"] * complete(chosen)["items_per_thread"],
        restrictions=is_valid,
        defines=defines,
        lang="nvcuda",
        compiler_options=["--std=c++17", *(f"-I{folder}" for folder in toolchain.include_dirs()[1:])],
        strategy=strategy,
        strategy_options={"max_fevals": len(space)},
        observers=[Watcher()],
        quiet=True,
    )
    print(np.inf, clock["trials"])


def main(name: str) -> None:
    results = {sampler: [ours(name, sampler, seed) for seed in range(SEEDS)] for sampler in (DEFAULT_SAMPLER, "random")}
    # Each of its runs uses one core, so they go side by side, and take turns on the GPU.
    with tempfile.NamedTemporaryFile() as lock:
        runs = {
            strategy: [
                subprocess.Popen(
                    [sys.executable, __file__, name, strategy, str(seed), lock.name, str(time.time())],
                    stdout=subprocess.PIPE,
                    text=True,
                    env=os.environ | {"CUDA_CACHE_DISABLE": "1"},
                )
                for seed in range(SEEDS)
            ]
            for strategy in STRATEGIES
        }
        for strategy, processes in runs.items():
            lines = [process.communicate()[0].split()[-2:] for process in processes]
            results[strategy] = [(float(seconds), int(trials)) for seconds, trials in lines]
    print(f"{name}: seconds (trials) to come within 2%, for {SEEDS} seeds")
    print(f"inf is not within our default effort, or its {LIMIT_S} s")
    medians = {tuner: statistics.median(seconds for seconds, _ in each) for tuner, each in results.items()}
    for tuner, each in results.items():
        print(f"| {tuner} | {', '.join(f'{s:.1f} ({n})' for s, n in each)} | {medians[tuner]:.1f} |")
    gain = min(LIMIT_S, *(medians[strategy] for strategy in STRATEGIES)) / medians[DEFAULT_SAMPLER]
    print(f"Against its best strategy: {gain:.1f} times as fast")
    sys.exit(0 if gain >= 5 else "Missed: five times as fast")


if __name__ == "__main__":
    (main if len(sys.argv) == 2 else theirs)(*sys.argv[1:])
