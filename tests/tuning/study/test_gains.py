"""A winner's gain over before is the time of what a lookup gave before its study, over that of what it gives after."""

import zlib
from dataclasses import replace

import pytest
from made_up import final, trial, write
from scripted import TARGET, ScriptedBuilders, ScriptedGpu, doubling

import coopbench as cb
from coopbench.primitives.items.dtypes import INT32, parse_dtype
from coopbench.results.records import Trial
from coopbench.results.tables import read_table
from coopbench.tuning.measure.finals import hold_finals
from coopbench.tuning.measure.gpu_runner import timed_items
from coopbench.tuning.measure.runner import Contest
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.space.policy_choice import choose_policy
from coopbench.tuning.study.tuner import Tuner
from coopbench.workloads.kernels import WORKLOADS


def time_of(knobs):
    return 1 + zlib.crc32(repr(sorted(knobs.items())).encode()) % 1000 / 1000


class NamingBuilders(ScriptedBuilders):
    """A kernel's name is its time, which depends on every knob."""

    def build(self, recipe, knobs, abandoned):
        built, candidate = super().build(recipe, knobs, abandoned)
        return built, candidate._replace(kernel=replace(candidate.kernel, name=str(time_of(knobs))))


class NameReadingGpu(ScriptedGpu):
    def point_of(self, program):
        return (float(program.plan.launches[0].kernel.name),)


@pytest.mark.parametrize(
    ("workload", "size"), [(WORKLOADS["copy"], None), (WORKLOADS["merge_sort"], 512), (doubling()._workload, 32)]
)
def test_the_gain_follows_the_lookups_through_resumed_and_fresh_studies(home, workload, size):
    def times_looked_up(sizes):
        return {each: time_of(choose_policy(workload, INT32, each, card).knobs) for each in sizes}

    card = replace(TARGET, memory_bytes=1 << 20)
    gains = []
    with Tuner(
        card, builders=NamingBuilders(), gpu=NameReadingGpu(lambda ms: ms, lambda ms: None), records=[]
    ) as tuner:
        for settings in ({"trials": 5}, {"trials": 5}, {"trials": 12}, {"trials": 1, "fresh": True}):
            sizes = [size] if size else [None, 2048]
            before = times_looked_up(sizes)
            outcome = tuner.tune(workload, INT32, size, Settings(sampler="random", **settings))
            after = times_looked_up(sizes)
            stored = {each.problem.size: each.gain_over_previous for each in read_table(outcome.table) if each.winner}
            assert stored == {each: round(before[each] / after[each], 3) for each in sizes}
            gains.append(max(stored.values()))
    assert (gains[1], gains[3]) == (1, 1)
    assert max(gains) > 1


def test_every_time_that_a_gain_compares_is_from_the_last_round():
    """The GPU slows down after the first round, in which the second contest's finalists all prove wrong."""
    trials = [Trial(knobs={"n": n}, time_ms=1 + n) for n in range(12)]
    rounds = []

    def time_together(finalists):
        rounds.append(None)
        return [replace(each, time_ms=(1 + each.knobs["n"]) * len(rounds)) for each in finalists]

    def verify(each):
        return replace(each, status="wrong_output") if 2 <= each.knobs["n"] < 8 else each

    verdict = hold_finals([Contest(trials[:2], trials[1]), Contest(trials[2:], None)], trials[1], time_together, verify)
    assert [each.time_ms for each in verdict.winners] == [2, 18]
    assert [each.time_ms for each in verdict.finals if each.knobs == {"n": 1}] == [4]


def test_a_report_does_not_lend_the_free_tiles_gain_to_the_common_tile(tmp_path):
    winner = trial(128, 16, 0.5)
    write(tmp_path / "a.jsonl", [winner, final(winner, winner=True, gain_over_previous=1.5)], size=None)
    gains = cb.gain_over_defaults(cb.load_results(tmp_path))
    assert dict(zip(gains["size"].fillna(0), gains.gain_over_previous.fillna(0), strict=True)) == {0: 1.5, 2048: 0}


@pytest.mark.parametrize(("l2_mib", "least_mib"), [(4, 256), (50, 256), (60, 256), (72, 512), (96, 512), (126, 512)])
def test_the_timed_input_is_several_times_the_cards_cache(l2_mib, least_mib):
    card = replace(TARGET, memory_bytes=24 << 30, l2_bytes=l2_mib << 20)
    mib = [timed_items(item, card) * item.size >> 20 for item in map(parse_dtype, ["i1", "f2", "f4", "f8"])]
    assert mib == [least_mib, least_mib, least_mib, 512]
