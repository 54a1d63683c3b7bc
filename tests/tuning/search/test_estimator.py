import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scripted import doubling
from support import run_cli

from coopbench.ops.registry import workloads
from coopbench.primitives.build import toolchain
from coopbench.primitives.items.dtypes import INT32, parse_dtype
from coopbench.primitives.machine.gpu_models import find_card
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.wrappers.policies import objection
from coopbench.results.records import Study, Trial, read_records
from coopbench.tuning.measure import estimate
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.estimator import cub_policies, evidence
from coopbench.tuning.search.estimator.ranking import Estimator
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workload.workload import CHECKED_ITEMS
from coopbench.workloads.kernels import WORKLOADS, pair_workload

ALL_WORKLOADS = WORKLOADS | workloads()
COPY = WORKLOADS["copy"].problem(INT32, None)
GIGABYTE = 10**9


def study_of(problem, **fields):
    """Its memcpy takes 1 ms."""
    usual = {"gpu": "NVIDIA H200", "arch": "sm_90", "items": 1 << 26, "bytes_moved": GIGABYTE, "memcpy_gb_per_s": 1000}
    return Study(problem=problem, source="measured", versions={}, **usual | fields)


def estimator_for(name, arch, records, size=None, dtype=INT32):
    space_builder = SpaceBuilder(ALL_WORKLOADS[name], dtype, size, Arch(arch))
    space = space_builder.space()
    card = find_card(arch)
    return space_builder, space, Estimator(space_builder, space, card, evidence.gather_samples(records, card))


def picks(space, estimator, count):
    return [space[row] for row in estimator.suggest(np.arange(len(space)), count)]


@pytest.mark.parametrize(
    ("capability", "name", "expected"),
    [
        (90, "NVIDIA H200 NVL", "H200"),
        (90, None, "H100"),
        (86, "NVIDIA A100", "A10"),
        (103, None, "B200"),
        (70, "", "T4"),
    ],
)
def test_a_card_is_found_by_its_name_or_its_architecture(capability, name, expected):
    assert find_card(capability, name).name == expected


def test_cubs_policy_is_the_one_in_the_installed_header():
    header = (toolchain.header_dir("cccl") / "cub/device/dispatch/tuning/tuning_scan.cuh").read_text()
    entry = re.search(r"struct sm80_tuning<\w+,[^>]*size::_4>\s*\{(.*?)\};", header, re.DOTALL)[1]
    delay, delay_ns, latency_ns = re.search(r"(\w+)_constructor_t<(\d+), (\d+)>", entry).groups()
    expected = {
        "threads_per_block": int(re.search(r"threads\s*= (\d+)", entry)[1]),
        "items_per_thread": int(re.search(r"items\s*= (\d+)", entry)[1]),
        "load_algorithm": re.search(r"BLOCK_LOAD_(\w+)", entry)[1].lower(),
        "delay": delay,
        "delay_ns": int(delay_ns),
        "l2_write_latency_ns": int(latency_ns),
    }
    policy = cub_policies.cub_policy("scan", INT32, Arch(80))
    assert policy.items() >= expected.items()
    assert policy != cub_policies.cub_policy("scan", INT32, Arch(90))


def test_an_operation_may_name_the_algorithm_of_cub_that_it_is_like():
    workload = ALL_WORKLOADS["ops.runs"]
    choice = cub_policies.cubs_choice(SpaceBuilder(workload, INT32, workload.sizes[0], Arch(80)), Arch(80))
    assert choice
    assert choice.items() <= cub_policies.cub_policy("run_length_encode", INT32, Arch(80)).items()


def test_headers_that_cannot_be_read_give_a_warning(monkeypatch, tmp_path):
    (prelude := tmp_path / "changed.cuh").write_text("#include <cub/no_such_tuning.cuh>")
    monkeypatch.setattr(cub_policies, "_PRELUDE", prelude)
    with pytest.warns(UserWarning, match="cannot read CUB .* tuning for sm_80"):
        assert cub_policies._all_policies.__wrapped__(Arch(80)) == {}


@pytest.mark.parametrize("arch", [80, 86])
def test_with_no_records_the_pick_is_cubs_choice(arch):
    _, space, estimator = estimator_for("scan", arch, [])
    cubs = cub_policies.cub_policy("scan", INT32, Arch(arch))
    (pick,) = picks(space, estimator, 1)
    shared = pick.keys() & cubs.keys()
    assert len(shared) == 6
    assert all(pick[name] == cubs[name] for name in shared)


def test_slower_memory_hides_a_slowdown_and_faster_memory_shows_it():
    def slowdown(capability, name=None, **fields):
        logs = evidence.log_slowdowns_on(find_card(capability, name), study_of(COPY, **fields), np.array([1, 1.3]))
        return np.exp(logs[1])

    assert slowdown(90, "H200") == pytest.approx(1.3)
    assert 1 < slowdown(89) < slowdown(80) < 1.15
    assert slowdown(100) > 1.5
    # Neither a kernel that is far from memcpy's speed nor one whose data is in the cache waits for memory.
    assert slowdown(80, bytes_moved=GIGABYTE // 10) == pytest.approx(1.3, abs=1e-3)
    assert slowdown(80, latency=True) == pytest.approx(1.3)


def test_studies_of_small_calls_speak_only_for_small_calls():
    sort = ALL_WORKLOADS["ops.sort"].problem(INT32, 512)
    call = sort._replace(rows=8, width=512)
    small_sort = ALL_WORKLOADS["ops.small_sort"].problem(INT32, 128)
    large = [study_of(sort), study_of(COPY)]
    large_call = study_of(sort._replace(rows=1 << 17, width=512))
    small_call = study_of(call, latency=True)
    small = study_of(small_sort, bytes_moved=1 << 20)

    def relevant(problem, has_small_data):
        records = [(study, []) for study in (*large, large_call, small_call, small)]
        return [study for study, _ in evidence.relevant_records(records, problem, has_small_data=has_small_data)]

    assert relevant(sort, False) == large
    assert relevant(small_sort, True) == [small]
    assert relevant(call._replace(rows=16), True) == [small_call, small]
    assert relevant(call._replace(rows=1 << 16), False) == [*large, large_call]
    assert relevant(call._replace(workload="ops.scan"), True) == large


@pytest.mark.parametrize(
    ("name", "size", "is_small"),
    [("ops.few_rows_topk", 128, True), ("ops.small_sort", 1024, True), ("ops.sort", 512, False)],
)
def test_a_workload_is_small_unless_its_inputs_grow_with_the_items(name, size, is_small):
    workload = ALL_WORKLOADS[name]
    case = Case(workload, INT32, size, CHECKED_ITEMS)
    assert estimate._is_small(case) == is_small


def copy_trial(time_ms, threads, items, **fields):
    space_builder = SpaceBuilder(WORKLOADS["copy"], INT32, None, Arch(90))
    knobs = space_builder.defaults | {"threads_per_block": threads, "items_per_thread": items}
    return Trial(knobs=knobs, time_ms=time_ms, **{"occupancy": 1.0, "spill_bytes": 0} | fields)


def test_the_nearest_architectures_winner_is_picked():
    on_hopper = [copy_trial(2, 128, 4), copy_trial(3, 512, 2), copy_trial(1, 64, 1, disturbance="busy")]
    on_ampere = [copy_trial(3, 128, 4), copy_trial(2, 512, 2)]
    records = [(study_of(COPY), on_hopper), (study_of(COPY, gpu="NVIDIA A100", arch="sm_80"), on_ampere)]
    for arch, winner in ((89, on_hopper[0]), (75, on_ampere[1])):
        _, space, estimator = estimator_for("copy", arch, records)
        assert picks(space, estimator, 1) == [winner.knobs]


@pytest.mark.parametrize(("value_dtype", "threads"), [("int8", 64), ("int64", 256)])
def test_a_sort_of_pairs_learns_from_the_nearest_width_of_values(value_dtype, threads):
    def builder_for(name):
        return SpaceBuilder(pair_workload("merge_sort", parse_dtype(name)), INT32, 2048, Arch(90))

    def record(name, best_threads):
        builder = builder_for(name)
        shapes = [builder.nearest({"threads_per_block": each}) for each in (64, 256)]
        trials = [
            Trial(knobs=knobs, time_ms=2 if knobs["threads_per_block"] == best_threads else 3) for knobs in shapes
        ]
        return study_of(builder.workload.problem(INT32, 2048)), trials

    card = find_card(90)
    builder = builder_for(value_dtype)
    samples = evidence.gather_samples([record("int16", 64), record("int32", 256)], card)
    space = builder.space()
    assert picks(space, Estimator(builder, space, card, samples), 1)[0]["threads_per_block"] == threads


def test_small_tiles_that_tie_behind_slow_memory_lose_with_faster_memory():
    # At 0.6 ns for each, starting the blocks of the smaller tile takes 0.16 ms.
    trials = [copy_trial(0.180, 64, 4), copy_trial(0.181, 256, 8)]
    records = [(study_of(COPY, gpu="NVIDIA H100", bytes_moved=1 << 29, memcpy_gb_per_s=2980), trials)]
    on_h100, on_h200 = (evidence.gather_samples(records, find_card(90, name)) for name in ("H100", "H200"))
    assert [sample.log_slowdown for sample in on_h100] == pytest.approx([0, 0.0055], abs=1e-3)
    assert [sample.log_slowdown for sample in on_h200] == pytest.approx([0.25, 0], abs=0.05)


def test_a_build_that_spills_or_loses_occupancy_scores_worse():
    measured = copy_trial(1, 128, 4)
    *_, estimator = estimator_for("copy", 80, [(study_of(COPY), [measured, copy_trial(2, 256, 8)])])
    same, spilling, crowded = estimator.predict_builds(
        [measured, replace(measured, spill_bytes=64), replace(measured, occupancy=0.5)]
    )
    assert same == pytest.approx(0)
    assert min(spilling, crowded) > 0.05


@pytest.mark.parametrize(("arch", "most_kib"), [(75, 0), (80, 8192)])
def test_a_prefetch_stays_well_within_the_cards_cache(arch, most_kib):
    workload = ALL_WORKLOADS["ops.select"]
    (size,) = workload.sizes
    knobs = SpaceBuilder(workload, INT32, size, Arch(90)).nearest({})
    trials = [Trial(knobs=knobs | {"ahead_kib": kib}, time_ms=ms) for kib, ms in ((8192, 2), (0, 2.4), (1024, 2.6))]
    _, space, estimator = estimator_for(workload.name, arch, [(study_of(workload.problem(INT32, size)), trials)], size)
    assert picks(space, estimator, 1)[0]["ahead_kib"] == most_kib


@pytest.fixture(scope="module")
def shipped_records():
    return evidence.workload_records()


@pytest.mark.parametrize("name", ALL_WORKLOADS)
@pytest.mark.slow
def test_each_workload_gets_candidates_that_each_architecture_allows(name, shipped_records):
    """With its widest items and largest size, and the workload's records of that width, which are of a roomier GPU."""
    workload = ALL_WORKLOADS[name]
    dtype = max(workload.dtypes, key=lambda each: each.size)
    if workload.collective:
        size = 2048 if workload.collective(dtype).fixed_tile else None
    else:
        size = workload.used_sizes(dtype, workload.sizes)[-1]
    own = [record for record in shipped_records if record[0].problem.workload == name]
    records = [record for record in own if record[0].problem.item_bytes == dtype.size] or own
    for arch in (120,) if workload.needs_clusters else (75, 80, 86, 89, 100, 120):
        space_builder, space, estimator = estimator_for(name, arch, records, size, dtype)
        candidates = picks(space, estimator, 4)
        assert len({json.dumps(knobs) for knobs in candidates}) == 4
        for knobs in candidates:
            assert arch >= 90 or knobs.get("blocks_per_cluster", 1) == 1
            (branch,) = (each for each in space_builder.branches if each.own.items() <= knobs.items())
            for use in branch.uses:
                assert objection([use.primitive], {**knobs, **use.given}, Arch(arch)) is None


@pytest.mark.slow
def test_an_operation_is_estimated_for_a_card_with_no_clusters(home):
    options = "--arch", "sm_75", "--dtype", "float32", "--size", 128, "--trials", 1, "--jobs", 1
    run = run_cli("tune", "ops.few_rows_topk", "ops.long_softmax", *options, hide_gpu=True)
    assert run.returncode == 0, run.stderr
    assert "estimated" in run.stdout
    study, (trial,) = read_records(*(home / "trials").iterdir())
    assert (study.source, study.arch, trial.status, trial.time_ms) == ("estimated", "sm_75", "ok", None)
    assert trial.knobs["blocks_per_cluster"] == 1


def test_a_winner_whose_own_shared_memory_does_not_fit_is_refused(home):
    workload = doubling(knobs={"a": [1, 2], "b": [1]}, shared_bytes=lambda a: a * 40_000)._workload
    dtype = parse_dtype("int32")
    knobs = SpaceBuilder(workload, dtype, 32, Arch(90)).nearest({})
    measured = [Trial(knobs=knobs | {"a": 1}, time_ms=9), Trial(knobs=knobs | {"a": 2}, time_ms=3)]
    records = [(study_of(workload.problem(dtype, 32)), measured)]
    with Tuner(Target(Arch(75)), jobs=1, records=records) as tuner:
        outcome = tuner.tune(workload, dtype, 32, Settings(trials=2))
    assert outcome.winners[32].knobs["a"] == 1
    (refused,) = (trial for trial in outcome.trials if trial.status != "ok")
    assert "80,000 bytes of shared memory" in refused.reason
