"""A plan launches the very policy that it was given, in which the facts about its arrays have been reckoned with."""

import random
from dataclasses import replace

import pytest
from test_ops_cards import KINDS, card, random_call

from coopbench.ops import registry
from coopbench.ops.core.planner import Planner
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.runtime.views import View
from coopbench.results import paths, tables
from coopbench.results.entries import Entry
from coopbench.results.policy import Policy
from coopbench.tuning.space.policy_choice import lookup_for

VECTORS = {"lanes": 2, "threads_per_block": 128, "items_per_thread": 16, "warp_load_algorithm": "vectorize"}


@pytest.mark.parametrize(
    ("width", "commutes", "changes"),
    [
        (32, True, {}),
        (31, False, {"warp_load_algorithm": "transpose"}),
        (31, True, {"warp_load_algorithm": "transpose", "is_striped": True, "lanes": 8, "items_per_thread": 4}),
    ],
)
def test_a_reduction_has_vectors_only_for_whole_aligned_tiles(width, commutes, changes):
    facts = {"rows": [View.dense(parse_dtype("float32"), (100, width))], "commutes": commutes}
    assert registry.workloads()["ops.reduce"].restricted(VECTORS, Query(32, facts=facts)) == VECTORS | changes


@pytest.mark.parametrize(("misalignment", "load"), [(0, "vectorize"), (4, "transpose")])
def test_the_lookup_is_asked_about_alignment_and_says_what_it_changed(shipped, misalignment, load):
    workload, item, target = registry.workloads()["ops.reduce"], parse_dtype("float32"), card(90)
    measured = {"source": "measured", "arch": "sm_90", "gpu": target.gpu, "items": 1, "versions": {}, "time_ms": 1}
    entry = Entry(problem=workload.problem(item, 32), knobs=VECTORS, winner=True, **measured)
    tables.store_entries([entry], paths.tables_dir() / "card.json")
    rows = View.dense(item, (100, 32))._replace(misalignment=misalignment)
    policy = lookup_for(workload, item, target).policy(Query(32, facts={"rows": [rows], "commutes": False}))
    assert policy.knobs["warp_load_algorithm"] == load
    assert ("vectorize, not transpose" in policy.match) == bool(misalignment)


def test_no_plan_alters_a_policy_that_it_looked_up(monkeypatch):
    given, launched = [], []
    look_up = Planner.policy

    def noted(*query, **facts):
        given.append(look_up(*query, **facts))
        return given[-1]

    def with_vectors(workload, dtype, size, target, call):
        others = {"min_blocks_per_sm": 1, "chunk_doublings": 0, "counted_items": 8, "vectors": True}
        vectors = {"load_algorithm": "vectorize", "warp_load_algorithm": "vectorize"}
        return Policy(others | workload.guess(dtype, size) | vectors, "measured")

    monkeypatch.setattr(Planner, "policy", noted)
    generator = random.Random(0)
    for kind in KINDS * 20:
        call = random_call(generator, *kind)
        plan = replace(call, callee=replace(call.callee, choose_policy=with_vectors)).plan(card(90))
        launched += [launch.kernel.options.get("policy") for launch in plan.launches]
    looked_up = [policy for policy in launched if policy and policy.source == "measured"]
    assert len(looked_up) > 100
    assert {*map(id, looked_up)} <= {*map(id, given)}
