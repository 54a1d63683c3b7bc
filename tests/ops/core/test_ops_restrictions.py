"""A plan launches the very policy that it was given, in which the facts about its arrays have been reckoned with."""

import random
from dataclasses import replace

import pytest
from test_ops_cards import KINDS, card, random_call

from coopbench.ops import registry
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.runtime.views import View
from coopbench.results import paths, tables
from coopbench.results.entries import Entry
from coopbench.results.policy import Policy
from coopbench.tuning.space.policy_choice import lookup_for

VECTORS = {"lanes": 2, "threads_per_block": 128, "items_per_thread": 16, "vector_items": 4}
TRANSPOSES = {"load_algorithm": "warp_transpose", "store_algorithm": "warp_transpose"}
STAGED = {"load_algorithm": "async", "store_algorithm": "staged", "min_blocks_per_sm": 0}
ROWS = 10_000


def store(workload, item, size, knobs):
    measured = {"source": "measured", "arch": "sm_90", "gpu": card(90).gpu, "items": 1, "versions": {}, "time_ms": 1}
    entry = Entry(problem=workload.problem(item, size), knobs=knobs, winner=True, **measured)
    tables.store_entries([entry], paths.tables_dir() / "card.json")


@pytest.mark.parametrize(
    ("width", "commutes", "changes"),
    [
        (32, True, {}),
        (30, True, {"lanes": 8, "items_per_thread": 4, "vector_items": 2}),
        (31, True, {"lanes": 2, "items_per_thread": 16, "vector_items": 1, **STAGED}),
        (31, False, {"lanes": 2, "items_per_thread": 17, "vector_items": 1, **STAGED}),
    ],
)
def test_a_reduction_has_the_widest_vectors_that_its_rows_allow(width, commutes, changes):
    facts = {"rows": [View.dense(parse_dtype("float32"), (ROWS, width))], "commutes": commutes}
    found = registry.workloads()["ops.reduce"].restricted(VECTORS, Query(32, facts=facts))
    assert found == VECTORS | {"any_width": "held"} | changes


@pytest.mark.parametrize(("ranks", "shape"), [(False, (512, 16)), (True, (256, 32))])
def test_each_thread_of_a_long_argmax_takes_more_items(ranks, shape):
    knobs = VECTORS | {"lanes": 0, "threads_per_block": 512}
    facts = {"rows": [View.dense(parse_dtype("float32"), (1, 1 << 26))], "commutes": True, "ranks": ranks}
    found = registry.workloads()["ops.reduce"].restricted(knobs, Query(LONG, facts=facts))
    assert (found["threads_per_block"], found["items_per_thread"]) == shape


def test_short_rows_that_do_not_adjoin_are_transposed_and_not_staged():
    rows = View.dense(parse_dtype("float32"), (ROWS, 33))._replace(shape=(ROWS, 31))
    found = registry.workloads()["ops.scan"].restricted(VECTORS, Query(32, facts={"rows": [rows], "commutes": False}))
    assert found == VECTORS | {"any_width": "held", "lanes": 8, "items_per_thread": 4, "vector_items": 1, **TRANSPOSES}


@pytest.mark.parametrize(("misalignment", "vector"), [(0, 4), (4, 1)])
def test_the_lookup_is_asked_about_alignment_and_says_what_it_changed(shipped, misalignment, vector):
    workload, item = registry.workloads()["ops.reduce"], parse_dtype("float32")
    store(workload, item, 32, VECTORS)
    rows = View.dense(item, (ROWS, 32))._replace(misalignment=misalignment)
    policy = lookup_for(workload, item, card(90)).policy(Query(32, facts={"rows": [rows], "commutes": True}))
    assert (policy.source, policy.knobs["vector_items"]) == ("measured", vector)
    assert ("4, not 1" in policy.match) == bool(misalignment)


def test_no_plan_alters_a_policy_that_it_looked_up(monkeypatch):
    given, launched = [], []
    look_up = Planner.policy

    def noted(*query, **facts):
        given.append(look_up(*query, **facts))
        return given[-1]

    def with_vectors(workload, dtype, size, target, call):
        others = {"min_blocks_per_sm": 1, **{name: values[0] for name, values in workload.knobs.items()}}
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
