"""The tuner on a real GPU, against kernels that misbehave."""

import os
import subprocess
import sys
import time
from contextlib import closing

import numba
import numpy as np
import pytest
from llvmlite import ir
from numba import cuda
from numba.cuda.extending import intrinsic
from support import ROOT, python

import coopbench as cb
from coopbench.primitives.machine.targets import current_gpu
from coopbench.results.records import read_records
from coopbench.results.tables import read_table
from coopbench.tuning.measure import gpu_runner
from coopbench.tuning.measure.timing import StopRule, TimedWork, timer
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.tuner import Tuner

pytestmark = pytest.mark.gpu

SHAPE = {"threads_per_block": 128, "items_per_thread": 1}


@intrinsic
def trap(context):
    def emit(context, builder, signature, arguments):
        builder.asm(ir.FunctionType(ir.VoidType(), []), "trap;", "", [], side_effect=True)

    return numba.void(), emit


@pytest.fixture(scope="module")
def tuner():
    with Tuner(current_gpu(), jobs=4, records=[]) as tuner:
        yield tuner


def tune(tuner, tunable):
    """Each value of the kernel's knob `kind`, with its trial."""
    workload = tunable._workload
    outcome = tuner.tune(workload, workload.dtypes[0], None, Settings(trials=50))
    return {trial.knobs["kind"]: trial for trial in outcome.trials}, outcome


def elementwise(kinds, inputs, reference, **options):
    return cb.autotune(
        inputs=inputs,
        reference=reference,
        grid=lambda x: -(-len(x) // 128),
        dtypes=["int32"],
        pin=SHAPE,
        knobs={"kind": kinds},
        **options,
    )


def test_bad_candidates_fail_alone(home, tuner, monkeypatch):
    # While other tests share the GPU, the driver can take seconds to report a fault, which must not pass for a hang.
    monkeypatch.setattr(gpu_runner, "_BASE_TIMEOUT_S", 20)
    mine = cuda.to_device(np.arange(5))
    faults = {
        "trap": ("run_failed", "CUDA_ERROR"),
        "wild": ("run_failed", "CUDA_ERROR"),
        "hang": ("run_failed", "no answer"),
        "crash": ("build_failed", "died with status -11"),
        "half": ("wrong_output", "was not written"),
        "overrun": ("wrong_output", "wrote outside out"),
        "underrun": ("wrong_output", "wrote outside out"),
        "last": ("wrong_output", "1 of 100,000 items differ, and out[99999] is 1, not 0"),
    }

    # The right output is all zeros, which memory that was merely cleared would pass for.
    @elementwise(
        ["right", *faults, "also_right"],
        lambda: {"x": np.zeros(100_000, np.int32), "out": np.zeros(100_000, np.int32)},
        lambda x: {"out": x},
    )
    def treacherous(policy, kind):
        if os.environ.get("COOPBENCH_WORKER") and kind != "right":
            time.sleep(1)  # Once a candidate has been timed, a hang is given up on sooner.
            if kind == "crash":
                os.kill(os.getpid(), 11)
        traps, wild, hangs, half, over, under, last = (kind == name for name in faults if name != "crash")

        @cuda.jit
        def copy(x, out):
            i = cuda.grid(1)
            if traps and x.size:
                trap()
            while hangs and cuda.atomic.add(x, 0, 0) == 0:
                pass
            if i < x.size + over and not (half and i % 2):
                out[i + (wild << 44)] = x[min(i, x.size - 1)] + (last and i == x.size - 1)
            if under and i == 0:
                out[-out.size - 1] = 0

        return copy

    trials, outcome = tune(tuner, treacherous)
    for kind, (status, reason) in faults.items():
        assert trials[kind].status == status, trials[kind]
        assert reason in trials[kind].reason
    assert trials["right"].time_ms > 0
    assert trials["also_right"].time_ms > 0
    assert outcome.winners[None].knobs["kind"].endswith("right")
    assert mine.copy_to_host().tolist() == [0, 1, 2, 3, 4]


def test_a_kernel_that_works_in_place_always_gets_fresh_input(home, tuner):
    """This one hangs if it ever sees its own output."""
    host, on_gpu = np.arange(1 << 20, dtype=np.int32), cuda.to_device(np.ones(4, np.int64))

    @elementwise(
        ["a", "b"], lambda: {"x": host, "total": on_gpu}, lambda x, total: {"x": ~x, "total": total + x.size // 4}
    )
    def accumulate(policy, kind):
        @cuda.jit
        def kernel(x, total):
            i = cuda.grid(1)
            while cuda.atomic.add(x, i, 0) < 0:
                pass
            x[i] = ~x[i]
            cuda.atomic.add(total, i % 4, 1)

        return kernel

    trials, _ = tune(tuner, accumulate)
    assert [trial.status for trial in trials.values()] == ["ok", "ok"]
    assert np.array_equal(host, np.arange(1 << 20))
    assert on_gpu.copy_to_host().tolist() == [1] * 4


def test_a_winner_must_be_right_on_the_large_input_too(home, tuner, monkeypatch):
    # The right kernel is slow on purpose, and on a busy GPU it would be taken for hung.
    monkeypatch.setattr(gpu_runner, "_BASE_TIMEOUT_S", 60)

    def inputs(items):
        return {"x": np.ones(min(items, 1 << 22), np.int32), "out": np.empty(min(items, 1 << 22), np.int32)}

    @elementwise(["right", "lazy"], inputs, lambda x: {"out": x})
    def copy(policy, kind):
        limit = 1 << (20 if kind == "lazy" else 30)
        # Only a would-be winner is checked on the large input, so the lazy one must lead even on a busy GPU.
        nanoseconds = 0 if kind == "lazy" else 500_000

        @cuda.jit
        def kernel(x, out):
            i = cuda.grid(1)
            if i < min(x.size, limit):
                cuda.nanosleep(nanoseconds)
                out[i] = x[i]

        return kernel

    trials, outcome = tune(tuner, copy)
    assert trials["lazy"].status == "wrong_output"
    assert outcome.winners[None].knobs["kind"] == "right"


def test_arguments_of_every_kind_reach_the_kernel_and_floats_have_a_tolerance(home, tuner):
    pair = np.dtype([("n", "i1"), ("z", "c8")], align=True)
    grid = np.random.default_rng(0).uniform(1, 2, (3, 2000)).astype(np.float32)

    def inputs():
        arrays = {"x": grid[1, ::-2], "table": np.asfortranarray(grid), "pairs": np.empty(1000, pair)}
        halves = {"half": np.empty(1000, np.float16), "brain": np.empty(1000, "bfloat16")}
        return arrays | halves | {"shift": np.int8(-3), "scale": 0.5, "turn": np.complex64(2j), "flag": True}

    def reference(x, table):
        pairs = np.zeros(1000, pair)
        pairs["n"], pairs["z"] = -3, x * 2j
        return {"pairs": pairs, "half": np.where(np.arange(1000), table[2, :1000] / 2, np.nan), "brain": x}

    @elementwise([0.0, 1e-6, 1e-2], inputs, reference)
    def mixed(policy, kind):
        @cuda.jit
        def kernel(x, table, pairs, half, brain, shift, scale, turn, flag):
            i = cuda.grid(1)
            if i < x.size and flag:
                pairs[i]["n"], pairs[i]["z"] = shift, x[i] * turn * numba.float32(1 + kind)
                half[i] = table[2, i] * scale if i else np.nan
                brain[i] = x[i]

        return kernel

    trials, _ = tune(tuner, mixed)
    assert {kind: trial.status for kind, trial in trials.items()} == {0: "ok", 1e-6: "ok", 1e-2: "wrong_output"}, trials


def test_a_small_input_is_timed_cold_and_without_the_hosts_delays():
    @cuda.jit
    def chase(links, out):
        at = 0
        for _ in range(1000):
            at = links[at]
        out[0] = at

    links, out = cuda.to_device(np.arange(1 << 20, dtype=np.int32) + 1024), cuda.device_array(1, np.int32)

    def slow_launch():
        time.sleep(0.005)
        chase[1, 1](links, out)

    runs = [TimedWork(slow_launch, streams=False), TimedWork(slow_launch, streams=True)]
    cold, warm = timer().time(runs, StopRule(3, 3, 0, 0))
    assert warm.time_ms < cold.time_ms < 5


def test_a_busy_gpu_is_noticed():
    hog = """
from coopbench.tuning.measure.instruments import *
spin = instruments(0).single("watch", 20_000_000, allocate(24, 0))
print(flush=True)
while True:
    spin(), spin(), synchronize()
"""
    with subprocess.Popen([sys.executable, "-c", hog], stdout=subprocess.PIPE, cwd=ROOT) as process:
        with closing(process.stdout):
            process.stdout.readline()
        try:
            (timing,) = timer().time([TimedWork(lambda: None)], StopRule(3, 3, 0, 0))
        finally:
            process.kill()
    assert timing.disturbance == "busy"


def test_a_script_tunes_and_a_later_process_only_looks_up(home, tmp_path):
    script = tmp_path / "recurrence.py"
    code = (ROOT / "examples/linear_recurrence.py").read_text()
    script.write_text(code.replace(".tune()", ".tune(trials=6, jobs=3)").replace("-(-items // size)", "3"))
    assert "with default knobs" in python(script).stdout
    tuned = python(script, "--tune")
    assert "with measured knobs" in tuned.stdout, tuned.stderr
    assert "with measured knobs" in python(script).stdout
    (entry,) = read_table(tmp_path / "tuned.json")
    assert (entry.gpu, entry.problem.size) == (current_gpu().gpu, 8192)
    _, trials = read_records(*(home / "trials").iterdir())
    assert [trial.status for trial in trials if not trial.final] == ["ok"] * 6
