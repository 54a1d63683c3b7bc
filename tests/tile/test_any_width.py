"""A rule's configurations of tile kernels: each is one kernel, and is right at all the widths that it serves."""

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from support import ON_SIMULATOR, require_clusters
from tile_kernels import CASES, ROWS, blank, rows
from tile_support import check

from coopbench import tile
from coopbench.primitives.tile.knobs import KNOBS
from coopbench.primitives.tile.survey import Survey
from coopbench.results import paths
from coopbench.results.entries import CallSize, Entry
from coopbench.results.policy import Policy
from coopbench.results.regions import Region
from coopbench.results.rules import position_of
from coopbench.results.tables import store_entries
from coopbench.tile.calls import call_on_host
from coopbench.tile.inspection import describe_call
from coopbench.tile.kernel import TileKernel
from coopbench.tile.planner import Planner
from coopbench.tuning.space.any_width import RuledTunable

USUAL = {knob.name: knob.default for knob in KNOBS}
THREADS = 4 if ON_SIMULATOR else 64


def knobs_of(threads, items, vector, mode):
    shape = {"threads_per_program": threads, "threads_per_block": threads, "items_per_thread": items}
    return USUAL | shape | {"vector_items": vector, "any_width": mode}


@pytest.mark.kernel
@pytest.mark.parametrize("mode", ["held", "in_passes", "held_skewed", "in_passes_skewed"])
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_for_any_width_gives_what_interpret_does(monkeypatch, name, mode):
    kernel, make_arguments = CASES[name]

    def chosen(untuned, survey):
        threads = max(untuned["threads_per_program"], THREADS)
        return knobs_of(threads, 2 * -(-32 // threads) if "held" in mode else 2, min(survey.skewed_items, 2), mode)

    give_knobs(monkeypatch, chosen)
    widest = 64 if "held" in mode else 200 if THREADS > 4 else 40
    for width in (24, widest - ("skewed" in mode)):
        check(TileKernel(kernel._definition), ROWS, *make_arguments(width))


def give_knobs(monkeypatch, chosen):
    """To each call that they can serve. `chosen` takes its untuned knobs and its survey."""
    usual_policy = Planner.policy

    def policy(self, call, program, target, **options):
        untuned, survey = usual_policy(self, call, program, target, **options), Survey.of(program)
        knobs = untuned.knobs | chosen(untuned.knobs, survey)
        call_size = CallSize(1, 1, self.problem(call, program).arguments)
        is_served = RuledTunable(survey, {}, target).allows(knobs, call_size)
        return Policy(knobs, arch=untuned.arch) if is_served else untuned

    monkeypatch.setattr(Planner, "policy", policy)


@tile.jit
def last_positive(x, out):
    row = tile.program_id()
    out[row] = tile.reduce(tile.load(x[row]), lambda a, b: b if b > 0 else a)


ELASTIC_CASES = {
    name: CASES[name]
    for name in (
        *("rms_norm", "add_and_quantise", "softmax_in_place", "statistics", "cross_entropy_in_chunks", "counts"),
        *("one_hot_in_chunks", "narrow_integers", "sorts", "gather_and_scatter", "tiles_across_turns", "columns"),
    )
} | {"last_positive": (last_positive, lambda width: (rows(width), blank()))}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("threads", "items", "mode", "transfer"),
    [
        (1024, 4, "held_skewed", "vectorize"),
        (384, 8, "held", "warp_transpose"),
        (128, 8, "in_passes_skewed", "vectorize"),
    ],
)
@pytest.mark.parametrize("name", ELASTIC_CASES)
def test_an_elastic_block_is_right_with_any_count_of_warps(monkeypatch, name, threads, items, mode, transfer):
    kernel, make_arguments = ELASTIC_CASES[name]
    others = {"load_algorithm": transfer, "store_algorithm": transfer, "sort_algorithm": "network"}

    def chosen(untuned, survey):
        return knobs_of(threads, items, min(survey.skewed_items, 4) if "skewed" in mode else 1, mode) | others

    give_knobs(monkeypatch, chosen)
    kernel = TileKernel(kernel._definition)
    for width in (33, 385, 640, 2305):
        check(kernel, ROWS, *make_arguments(width))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("threads", "vector", "mode"), [(128, 4, "held_skewed"), (32, 1, "held"), (8, 2, "in_passes_skewed")]
)
@pytest.mark.parametrize("name", [*ELASTIC_CASES, "sum_after_overwriting", "calls", "complex_numbers"])
def test_a_thread_that_skips_its_spare_slots_leaves_out_no_item(monkeypatch, name, threads, vector, mode):
    kernel, make_arguments = (CASES | ELASTIC_CASES)[name]

    def chosen(untuned, survey):
        return knobs_of(threads, 24, min(survey.skewed_items, vector), mode) | {"skips_spare": True}

    give_knobs(monkeypatch, chosen)
    kernel = TileKernel(kernel._definition)
    for width in (33, 130, 385, 767):
        check(kernel, ROWS, *make_arguments(width))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("blocks", "threads", "mode"), [(8, 1024, "held_skewed"), (2, 256, "held"), (4, 96, "in_passes")]
)
@pytest.mark.parametrize("name", ["rms_norm", "softmax_in_place", "statistics", "cross_entropy_in_chunks", "counts"])
def test_the_elastic_blocks_of_a_cluster_share_a_tile(monkeypatch, name, blocks, threads, mode):
    require_clusters()
    kernel, make_arguments = CASES[name]
    knobs = knobs_of(threads, 8, 4 if "skewed" in mode else 1, mode) | {"blocks_per_cluster": blocks}
    give_knobs(monkeypatch, lambda *_: knobs)
    kernel = TileKernel(kernel._definition)
    for width in (33, 1025, 2305, 4093):
        check(kernel, ROWS, *make_arguments(width))


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("name", "mode", "blocks"),
    [("rms_norm", "held_skewed", 1), ("cross_entropy_in_chunks", "in_passes", 1), ("rms_norm", "held_skewed", 2)],
)
def test_the_runs_of_an_elastic_block_cover_its_tile(monkeypatch, name, mode, blocks):
    if blocks > 1:
        require_clusters()
    kernel, make_arguments = CASES[name]
    give_knobs(monkeypatch, lambda *_: knobs_of(64, 4 // blocks, 2, mode) | {"blocks_per_cluster": blocks})
    check(TileKernel(kernel._definition), ROWS, *make_arguments(200 + ("skewed" in mode)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_an_elastic_block_sorts_ties_and_nans_stably(monkeypatch, dtype):
    def both_sorts(x, out, order):
        row = tile.program_id()
        tile.store(out[row], np.sort(tile.load(x[row])))
        tile.store(order[row], np.argsort(tile.load(x[row])))

    give_knobs(monkeypatch, lambda *_: knobs_of(512, 4, 1, "held") | {"sort_algorithm": "network"})
    kernel, rng = tile.jit(both_sorts), np.random.default_rng(0)
    for width in (1, 100, 129, 383, 641, 1025, 2047):
        x = (rng.integers(-20, 20, (4, width)) * 1000 + rng.random((4, width)) * 1e-3).astype(dtype)
        if x.dtype.kind == "f":
            x[2:] = np.where(rng.random((2, width)) < 0.2, rng.choice([0.0, -0.0, np.nan, -np.nan], (2, width)), x[2:])
        out, order = np.zeros_like(x), np.zeros(x.shape, np.int64)
        kernel[4](x, out, order)
        np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
        assert out.tobytes() == np.take_along_axis(x, order, 1).tobytes()


@pytest.mark.parametrize(
    ("name", "knobs", "launched"),
    [
        ("rms_norm", knobs_of(1024, 8, 4, "held"), [32, 96, 128, 512]),
        ("cross_entropy_in_chunks", knobs_of(128, 8, 4, "in_passes"), [32, 96, 128, 128]),
        ("rms_norm", knobs_of(1024, 8, 4, "held") | {"blocks_per_cluster": 2}, [32, 64, 64, 256]),
        ("sorts", knobs_of(512, 8, 1, "held") | {"sort_algorithm": "network"}, [32, 96, 128, 512]),
        ("sorts", knobs_of(512, 8, 1, "held") | {"sort_algorithm": "radix"}, [None] * 4),
        ("rms_norm", knobs_of(1024, 8, 4, "held") | {"reduce_algorithm": "raking"}, [None] * 4),
    ],
)
def test_a_block_gets_the_warps_that_its_tile_needs_if_all_its_steps_allow_that(name, knobs, launched):
    planner = Planner(CASES[name][0]._definition)
    lowered = [lowered_at(planner, name, width, knobs) for width in (32, 520, 1024, 4096)]
    assert [each.launched_threads for each in lowered] == launched


def lowered_at(planner, name, width, knobs, programs=ROWS):
    kernel, make_arguments = CASES[name]
    arguments = kernel._caller.in_order(tuple(make_arguments(width)), {})
    call = call_on_host(planner, dict(zip(kernel._caller.parameters, arguments, strict=True)), (programs, 1, 1))
    return planner.lower(planner.read(call), Policy(knobs, arch="sm_90"))[0]


@pytest.mark.parametrize(
    ("name", "vector", "mode"),
    [
        ("rms_norm", 1, "held"),
        ("rms_norm", 4, "held_skewed"),
        ("cross_entropy_in_chunks", 1, "in_passes"),
        ("cross_entropy_in_chunks", 4, "in_passes_skewed"),
        ("sorts", 1, "held"),
    ],
)
def test_a_configuration_has_the_same_code_at_every_width_and_alignment(name, vector, mode):
    planner = Planner(CASES[name][0]._definition)
    for width, programs in ((1024, ROWS), (1001, ROWS), (520, ROWS), (34, ROWS), (1024, 1), (1001, 1)):
        lowered = lowered_at(planner, name, width, knobs_of(64, 16, vector, mode), programs)
        assert ("head" in lowered.source) == ("skewed" in mode)
    assert len(planner._kernels) == 1


def test_a_call_gets_a_rules_knobs_only_if_they_suit_it_and_else_the_next_winner_that_does(shipped):
    driver = FakeDriver()
    kernel = TileKernel(CASES["rms_norm"][0]._definition, driver.runtime())

    def arguments(rows, width):
        return DeviceArray((rows, width)), DeviceArray((width,)), DeviceArray((rows, width))

    def store(knobs, rows, width, region=None):
        call, _ = describe_call(kernel._caller, kernel, (rows, 1, 1), arguments(rows, width), {})
        problem = kernel._planner_now().problem(call, kernel._planner_now().read(call))
        if region:
            problem = position_of(problem, problem.size, CallSize(rows, width, problem.arguments)).problem
        facts = {"source": "measured", "arch": "sm_90", "versions": {}, "items": 1, "time_ms": 1.0}
        entry = Entry(problem=problem, knobs=knobs, winner=True, gpu=driver.targets[0].gpu, **facts)
        store_entries([entry.serving(region) if region else entry], paths.tables_dir() / "table.json")

    def threads(rows, width):
        policy = kernel[rows].policy(*arguments(rows, width))
        return policy.knobs["threads_per_block"] if policy.source == "measured" else None

    store(knobs_of(96, 8, 4, "held"), 8, 512, Region(1, 4096, 1, 64, 1, 4))
    calls = (8, 768), (1, 8), (8, 772), (8, 766), (1, 767), (65, 512)
    assert [threads(*call) for call in calls] == [96, 96, None, None, None, None]
    # The nearer of these winners is for rows that are aligned otherwise.
    for count, width in ((160, 2001), (224, 3000)):
        store({name: value for name, value in knobs_of(count, 16, 1, None).items() if value is not None}, 8, width)
    assert threads(8, 2000) == 224


def test_a_plan_for_a_narrower_row_is_not_used_for_one_that_needs_another_warp(monkeypatch):
    """All these widths round alike for the lookup."""
    driver = FakeDriver()
    give_knobs(monkeypatch, lambda *_: knobs_of(1024, 1, 1, "held"))
    kernel = TileKernel(CASES["rms_norm"][0]._definition, driver.runtime())
    for width in (963, 991, 993, 1023, 965):
        kernel[8](DeviceArray((8, width)), DeviceArray((width,)), DeviceArray((8, width)))
    assert [launch.block[0] for launch in driver.launches] == [992, 992, 1024, 1024, 992]
    assert len({launch.function for launch in driver.launches}) == 1
