import itertools
import math
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from coopbench.primitives.policies import objection
from coopbench.primitives.targets import Arch
from coopbench.results.records import Trial
from coopbench.tuning.search import search
from coopbench.tuning.space import Space, space_for
from coopbench.tuning.worker import Worker, WorkerError
from coopbench.workloads import WORKLOADS


def grid(**parameters):
    codes = itertools.product(*(range(len(values)) for values in parameters.values()))
    return Space(parameters, np.array(list(codes), np.int16))


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("tile", [2048, 1000])
def test_spaces_hold_distinct_valid_points_only(name, tile):
    primitive, arch = WORKLOADS[name].primitive("float64"), Arch(75)
    space = space_for(primitive, tile, arch)
    assert len(np.unique(space.codes, axis=0)) == len(space) > 0
    for row in np.random.default_rng(0).choice(len(space), 200):
        knobs = space[row]
        assert knobs["threads_per_block"] * knobs["items_per_thread"] == tile
        assert objection(primitive.pipeline(), knobs, arch) is None
        assert not {"striped", "ldg"} & set(knobs.values())


def test_silent_duplicates_are_collapsed():
    space = space_for(WORKLOADS["scan"].primitive("int32"), None, Arch(90))
    assert space.where({"items_per_thread": 39, "load_algorithm": "direct"}).size
    assert not space.where({"items_per_thread": 39, "load_algorithm": "vectorize"}).size
    assert space.where({"items_per_thread": 6, "load_algorithm": "vectorize"}).size
    assert not space.where({"items_per_thread": 6, "store_algorithm": "vectorize"}).size
    assert not space.where({"store_algorithm": "vectorize", "store_modifier": "cs"}).size
    assert (
        not space_for(WORKLOADS["scan"].primitive("int32"), 100, Arch(90)).where({"scan_algorithm": "warp_scans"}).size
    )


@pytest.mark.parametrize(
    ("arch", "threads", "registers", "shared", "blocks"),
    [(80, 256, 32, 0, 8), (80, 256, 33, 0, 6), (80, 32, 16, 0, 32), (86, 128, 32, 33000, 3), (75, 1024, 65, 0, 0)],
)
def test_resident_blocks(arch, threads, registers, shared, blocks):
    assert Arch(arch).resident_blocks(threads, registers, shared) == blocks


def test_a_small_space_is_tried_once_and_the_search_ends():
    space = grid(a=[1, 2, 3, 4], b=["x", "y", "z"])
    trials = list(search(space, lambda knobs: Trial(knobs=knobs, time_ms=1.0), plan=[None] * 50, parallelism=5))
    assert sorted(tuple(trial.knobs.values()) for trial in trials) == list(itertools.product([1, 2, 3, 4], "xyz"))


def test_the_search_learns_and_gets_past_failures():
    space = grid(a=range(1, 41), b=range(1, 41), c=["p", "q", "r", "s"])

    def evaluate(knobs):
        if knobs["c"] == "s":
            return Trial(knobs=knobs, status="run_failed")
        return Trial(knobs=knobs, time_ms=1 + math.hypot(knobs["a"] - 29, knobs["b"] - 11) + 5 * (knobs["c"] != "q"))

    trials = list(search(space, evaluate, plan=[None] * 120, first=[7]))
    assert trials[0].knobs == space[7]
    assert len({tuple(trial.knobs.values()) for trial in trials}) == 120
    assert min(trial.cost for trial in trials) == 1


def test_a_plan_steers_trials_into_a_region():
    space = grid(a=range(30), b=range(30))
    plan = [None] * 15 + [space.where({"a": 3})] * 5
    trials = list(search(space, lambda knobs: Trial(knobs=knobs, time_ms=50.0 - knobs["a"]), plan=plan))
    assert [trial.knobs["a"] for trial in trials[15:]] == [3] * 5


@pytest.mark.parametrize(
    ("call", "timeout", "message"),
    [
        ((int, "x"), 60, "ValueError: invalid literal"),
        ((os._exit, 3), 60, "died with status 3"),
        ((time.sleep, 60), 1, "no answer in 1 s"),
    ],
)
def test_a_worker_outlives_a_fault(call, timeout, message):
    worker = Worker()
    try:
        with pytest.raises(WorkerError, match=message):
            worker.call(*call, timeout=timeout)
        assert worker.call(print, "noise", timeout=60) is None
        assert worker.call(abs, -2, timeout=60) == 2
    finally:
        worker.close()


def test_a_busy_worker_dies_with_its_parent():
    code = """
import os, time
from coopbench.tuning.worker import Worker
worker = Worker()
print(worker.call(os.getenv, "TMPDIR", timeout=60), flush=True)
worker.call(time.sleep, 600, timeout=600)
"""
    parent = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    folder = parent.stdout.readline().strip()
    assert os.path.isdir(folder)  # noqa: PTH112
    parent.send_signal(signal.SIGKILL)
    # The worker shares the parent's stderr, so that ends only when both have gone.
    parent.communicate(timeout=60)
    assert not os.path.isdir(folder)  # noqa: PTH112
