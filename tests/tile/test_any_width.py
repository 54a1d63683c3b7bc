"""A rule's configurations of tile kernels: each is one kernel, and is right at all the widths that it serves."""

import pytest
from fake_driver import DeviceArray, FakeDriver
from support import ON_SIMULATOR
from tile_kernels import CASES, ROWS
from tile_support import check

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
    usual_policy = Planner.policy

    def policy(self, call, program, target, **options):
        untuned = usual_policy(self, call, program, target, **options)
        threads = max(untuned.knobs["threads_per_program"], THREADS)
        vector = min(Survey.of(program).skewed_items, 2)
        knobs = untuned.knobs | knobs_of(threads, 2 * -(-32 // threads) if "held" in mode else 2, vector, mode)
        call_size = CallSize(1, 1, self.problem(call, program).arguments)
        is_served = RuledTunable(Survey.of(program), {}, target).allows(knobs, call_size)
        return Policy(knobs, arch=untuned.arch) if is_served else untuned

    monkeypatch.setattr(Planner, "policy", policy)
    widest = 64 if "held" in mode else 200 if THREADS > 4 else 40
    for width in (24, widest - ("skewed" in mode)):
        check(TileKernel(kernel._definition), ROWS, *make_arguments(width))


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
    kernel, make_arguments = CASES[name]
    planner = Planner(kernel._definition)
    policy = Policy(knobs_of(64, 16, vector, mode), arch="sm_90")
    for width in (1024, 1001, 520, 34):
        arguments = kernel._caller.in_order(tuple(make_arguments(width)), {})
        call = call_on_host(planner, dict(zip(kernel._caller.parameters, arguments, strict=True)), (ROWS, 1, 1))
        lowered, _ = planner.lower(planner.read(call), policy)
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
