"""`coopbench build ops.NAME` lists every kernel that a call of any shape launches. Nothing is compiled here."""

import contextlib
import math
import random
from dataclasses import replace

import pytest

from coopbench.calls.building.any_shape import takes
from coopbench.calls.building.operation_kernels import kernel_key, launches_of, of_operation
from coopbench.calls.building.subjects import of_recorded_call
from coopbench.calls.loading import description_of
from coopbench.ops import registry
from coopbench.ops.core.planner import TooManyBlocksError
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.folds.variants import sum_dtypes
from coopbench.primitives.items.dtypes import BOOL, parse_dtype
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.views import View
from coopbench.results import paths
from coopbench.results.entries import Entry
from coopbench.results.regions import Region
from coopbench.results.tables import store_entries, table_for
from coopbench.tuning.space.policy_choice import choose_policy

pytestmark = pytest.mark.slow

CALLS = 3000


def launched(call, card, multiprocessors):
    return set(map(kernel_key, launches_of(call, card, multiprocessors)))


def random_length(generator, most_bits):
    length = int(2 ** generator.uniform(0, most_bits))
    multiple = generator.choice([1, 1, 8, 1000, 2 ** length.bit_length() // 2])
    return 0 if generator.random() < 0.005 else math.ceil(length / multiple) * multiple


def random_call(generator, operation, item, all_axes):
    shape = [random_length(generator, generator.choice([2, 8, 16])) for _ in range(generator.choice([1, 2, 2, 3, 5]))]
    axis = generator.choice([-1, generator.randrange(len(shape))]) if all_axes else -1
    shape[axis] = random_length(generator, generator.choice([14, 14, 22, 33]))
    if math.prod(shape) * item.size > 1 << 38 or math.prod(filter(None, shape)) > 1 << 38:
        return random_call(generator, operation, item, all_axes)
    x = View.dense(item, tuple(shape))._replace(misalignment=generator.choice([0, *range(0, 16, item.size)]))
    k = min(random_length(generator, max(shape[axis].bit_length(), 1)), shape[axis])
    if (operation.name == "kth" and not k) or (operation.name == "argmax" and not shape[axis]):
        return random_call(generator, operation, item, all_axes)
    inputs, options = {
        "topk": ({}, {"k": k, "axis": axis}),
        "kth": ({}, {"k": k - 1, "axis": axis}),
        "reduce": ({}, {"axis": generator.choice([None, axis, axis])}),
        "scan": ({}, {"axis": generator.choice([None, axis, axis])}),
        "bincount": ({}, {"bins": random_length(generator, 30)}),
        "select": ({"flags": View.dense(BOOL, x.shape)._replace(misalignment=k % 16), "count": None}, {}),
        "runs": ({"count": None}, {}),
    }.get(operation.name, ({}, {"axis": axis}))
    if operation.name in ("reduce", "scan"):
        options["dtype"] = generator.choice(sum_dtypes(item))
    return operation.describe({"x": x, **inputs, **options})


def check_random_calls(name, dtype, card, all_axes, calls=CALLS):
    """Gives the kernels that were declared, and those of them that the random calls launched."""
    operation, item = registry.operations()[name], parse_dtype(dtype)
    subjects = of_operation(operation, item, card, all_axes=all_axes)
    declared = {key for subject in subjects for key in subject.pieces(card)}
    generator = random.Random(16)
    used = set()
    for _ in range(calls):
        call = random_call(generator, operation, item, all_axes)
        multiprocessors = card.multiprocessors or generator.choice([132, generator.randrange(4, 257)])
        with contextlib.suppress(TooManyBlocksError):
            kernels = launched(call, card, multiprocessors)
            assert kernels <= declared, (description_of(call), call["x"].misalignment, multiprocessors)
            used |= kernels
    return declared, used


@pytest.mark.parametrize(
    ("name", "dtype", "card", "all_axes"),
    [
        ("topk", "bfloat16", Target(Arch(90), "NVIDIA H200"), False),
        ("argsort", "uint8", Target(Arch(80)), True),
        ("kth", "float32", Target(Arch(90)), True),
        ("reduce", "float16", Target(Arch(90), "NVIDIA H100 80GB HBM3"), True),
        ("argmax", "int64", Target(Arch(90), multiprocessors=132), False),
        ("scan", "int32", Target(Arch(75)), True),
        ("softmax", "float64", Target(Arch(90)), True),
        ("select", "int16", Target(Arch(90)), True),
        ("runs", "float32", Target(Arch(90)), True),
        ("bincount", "int32", Target(Arch(90)), True),
    ],
)
def test_random_shapes_axes_and_alignments_need_no_other_kernel(name, dtype, card, all_axes):
    declared, used = check_random_calls(name, dtype, card, all_axes)
    # The calls are varied enough to put the declaration to the test.
    assert len(used) > len(declared) / 2


def test_the_columns_of_a_top_k_need_no_other_kernel_on_one_small_card():
    declared, used = check_random_calls("topk", "bfloat16", Target(Arch(90), "NVIDIA H200", multiprocessors=16), True)
    assert len(used) > len(declared) / 10


def store_winner(problem, card, knobs, **region):
    measured = {"source": "measured", "arch": "sm_90", "gpu": card.gpu, "versions": {}, "items": 1, "time_ms": 1.0}
    entry = Entry(problem=problem, knobs=knobs, winner=True, **measured, **region)
    store_entries([entry], table_for(entry, paths.tables_dir()))


@pytest.mark.parametrize(("name", "workload"), [("reduce", "ops.reduce"), ("runs", "ops.runs")])
def test_the_kernels_of_winners_that_were_tuned_on_real_calls_are_declared_too(home, name, workload):
    card = Target(Arch(90), "A card of the user's", multiprocessors=132)
    untuned, _ = check_random_calls(name, "float16", card, False, calls=0)
    problem = registry.workloads()[workload].problem(parse_dtype("float16"), LONG)
    for rows, width, items in (1, 1 << 14, 11), (64, 1 << 16, 15), (4, 1 << 28, 19):
        knobs = {"threads_per_block": 128, "items_per_thread": items}
        store_winner(problem._replace(rows=rows, width=width), card, knobs)
    _, used = check_random_calls(name, "float16", card, False)
    assert used - untuned


def test_the_kernels_of_a_rule_are_declared_at_each_alignment(home):
    card = Target(Arch(90), "A card of the user's", multiprocessors=132)
    untuned, _ = check_random_calls("runs", "float16", card, False, calls=0)
    workload, item = registry.workloads()["ops.runs"], parse_dtype("float16")
    usual = choose_policy(workload, item, LONG, card).knobs
    for alignment, items in (1, 11), (2, 15), (4, 19), (8, 23):
        region = Region(1, 1 << 40, 1, 1 << 40, alignment, alignment)
        store_winner(workload.problem(item, LONG), card, {**usual, "items_per_thread": items}, **region._asdict())
    _, used = check_random_calls("runs", "float16", card, False)
    assert len(used - untuned) >= 4


def test_each_operation_declares_its_variants_and_says_which_dtypes_it_takes():
    def taking(dtype):
        return {name for name, operation in registry.operations().items() if takes(operation, parse_dtype(dtype))}

    everything = set(registry.operations())
    assert taking("float32") == everything - {"bincount"}
    assert taking("int8") == taking("bool") == everything - {"softmax"}


def test_a_recorded_call_is_covered_on_any_count_of_multiprocessors_and_before_its_overlap_is_known():
    x = View.dense(parse_dtype("int32"), (8, 100_000))
    card = Target(Arch(90))
    apart = registry.operations()["sort"].describe({"x": x}, [x])
    in_place = replace(apart, overlaps=(Overlap.IN_PLACE,))
    needs = [launched(call, card, count) for call in (apart, in_place) for count in (16, 132)]
    assert len(set(map(frozenset, needs))) == 4
    assert set().union(*needs) == set(of_recorded_call(in_place).pieces(card))
