"""The findings with which a tuning ends, from kernels that are really built and a GPU that is scripted."""

import functools

import numpy as np
import pytest
from numba import cuda
from scripted import TARGET, ScriptedBuilders, ScriptedGpu
from support import run_cli

import coopbench as cb
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.tuning.measure import bench
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.fleet import Fleet
from coopbench.tuning.study.running import run_studies
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers import builders


class InThisProcess(ScriptedBuilders):
    def build(self, recipe, knobs, abandoned):
        return builders.build(recipe, knobs)


def scaling(*, is_sequence=False):
    """Its loads and stores are narrow, its arithmetic is float64, and its blocks are too small to fill a GPU."""

    @cb.autotune(
        inputs=lambda: {"x": np.arange(128, dtype=np.float32), "out": np.empty(128, np.float32)},
        reference=lambda x: {"out": 0.1 * x},
        grid=None if is_sequence else lambda: 1,
        dtypes=["float32"],
        pin={"threads_per_block": 32, "items_per_thread": 4, "min_blocks_per_sm": 0},
    )
    def tenths(policy):
        load = cb.block.load("float32", algorithm="direct", cache_modifier="default", policy=policy)
        store = cb.block.store("float32", algorithm="direct", cache_modifier="default", policy=policy)

        @cb.jit
        def scale(x, out):
            items = cuda.local.array(4, np.float32)
            load(x, items)
            for i in range(4):
                items[i] *= 0.1
            store(out, items)

        def twice(x, out):
            scale[1](x, out)
            scale[1](x, out)

        return twice if is_sequence else scale

    return tenths._workload


def summary_of(workload, capsys, gpu=None, **pool):
    fleet = Fleet([TARGET], 1, open_tuner=functools.partial(Tuner, gpu=gpu or ScriptedGpu(), **pool))
    run_studies([(workload, parse_dtype("float32"), None)], fleet, Settings(trials=1))
    lines = capsys.readouterr().out.partition("Table:")[0].splitlines()
    assert max(map(len, lines)) <= 100
    return " ".join(" ".join(lines).split())


@pytest.mark.parametrize("is_sequence", [False, True])
def test_the_summary_has_each_kernels_findings_once(home, capsys, is_sequence):
    text = summary_of(scaling(is_sequence=is_sequence), capsys, builders=InThisProcess())
    assert text.count("scale_32x4: Occupancy is 50%, limited by block size") == 1
    assert text.count("It computes in float64") == 1
    assert "It loads x and stores out 4 bytes at a time, where 16 are possible. Use cb.block.load" in text


@pytest.mark.slow
def test_the_findings_come_back_from_a_builders_process(home, capsys):
    assert "It computes in float64" in summary_of(scaling(), capsys)


def test_a_winner_at_the_memorys_speed_is_not_told_to_widen_its_accesses(home, capsys):
    class SlowMemory(ScriptedGpu):
        def answer(self, function, *args):
            return 1e-6 if function is bench.memcpy_gb_per_s else super().answer(function, *args)

    text = summary_of(scaling(), capsys, SlowMemory(), builders=InThisProcess())
    assert "It computes in float64" in text
    assert "at a time" not in text


def test_a_builder_that_fails_to_read_the_code_costs_no_winner(home, capsys):
    class Failing(ScriptedBuilders):
        def build(self, recipe, knobs, abandoned):
            if b"_build_and_report" in recipe.code:
                raise RuntimeError("the scheduler is gone")
            return super().build(recipe, knobs, abandoned)

    assert "could not be read for findings: the scheduler is gone" in summary_of(scaling(), capsys, builders=Failing())
    assert list(home.glob("tables/*.json"))


@pytest.mark.slow
def test_the_command_line_says_what_limits_an_operations_occupancy(home):
    result = run_cli(
        "tune", "ops.sort", "--dtype", "int32", "--size", "2048", "--arch", "sm_80", "--trials", "1", "--jobs", "1"
    )
    assert result.returncode == 0, result.stderr
    assert "limited by" in result.stdout.partition("sort_row_")[2]
    assert "float64" not in result.stdout
