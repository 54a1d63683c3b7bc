"""`coopbench build ops.NAME` finds every kernel that a call of any shape launches. Nothing is compiled here."""

import math
import random

import pytest

from coopbench.calls.building import survey
from coopbench.calls.building.subjects import of_operation, of_recorded_call
from coopbench.calls.loading import OperationCall
from coopbench.ops import registry
from coopbench.primitives.items.dtypes import BOOL, parse_dtype
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.views import View

CALLS = 3000


def launched(call, card, multiprocessors):
    family = survey.Family(call.operation, lambda: survey.WholeCall(call.parsed(), call.overlaps))
    notes = survey._KeyNotes()
    survey._plan(family, card, [multiprocessors], notes)
    return set(notes.keys)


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
    inputs, options = {
        "topk": ({}, {"k": k, "axis": axis}),
        "kth": ({}, {"k": k - 1, "axis": axis}),
        "reduce": ({}, {"axis": generator.choice([None, axis, axis])}),
        "scan": ({}, {"axis": generator.choice([None, axis, axis])}),
        "bincount": ({}, {"bins": random_length(generator, 30)}),
        "select": ({"flags": View.dense(BOOL, x.shape)._replace(misalignment=k % 16), "count": None}, {}),
        "runs": ({"count": None}, {}),
    }.get(operation.name, ({}, {"axis": axis}))
    if len(usual := operation.usual_arguments(item)) > 1:
        options |= generator.choice(usual)
    return OperationCall(operation, 1, {"x": x, **inputs}, options)


@pytest.mark.parametrize(
    ("name", "dtype", "arch", "model", "all_axes"),
    [
        ("topk", "bfloat16", 90, "NVIDIA H200", False),
        ("argsort", "uint8", 80, None, True),
        ("kth", "float32", 90, None, True),
        ("reduce", "float16", 90, "NVIDIA H100 80GB HBM3", True),
        ("scan", "int32", 75, None, True),
        ("softmax", "float64", 90, None, True),
        ("select", "int16", 90, None, True),
        ("runs", "float32", 90, None, True),
        ("bincount", "int32", 90, None, True),
    ],
)
def test_random_shapes_axes_and_alignments_need_no_other_kernel(name, dtype, arch, model, all_axes):
    operation, item, card = registry.operations()[name], parse_dtype(dtype), Target(Arch(arch), model)
    found = {key for subject in of_operation(operation, item, all_axes=all_axes) for key in subject.pieces(card)}
    generator = random.Random(16)
    used = set()
    for _ in range(CALLS):
        call = random_call(generator, operation, item, all_axes)
        multiprocessors = generator.choice([132, generator.randrange(4, 257)])
        try:
            kernels = launched(call, card, multiprocessors)
        except ValueError:
            continue  # Too many blocks, or a k that the rows lack.
        assert kernels <= found, (call.description, call.inputs["x"].misalignment, multiprocessors)
        used |= kernels
    # The calls are varied enough to put the survey to the test.
    assert len(used) > len(found) / 2


def test_a_recorded_call_is_covered_on_any_count_of_multiprocessors_and_before_its_overlap_is_known():
    x = View.dense(parse_dtype("int32"), (8, 100_000))
    card = Target(Arch(90))
    apart = OperationCall(registry.operations()["sort"], 1, {"x": x}, {}, (x._replace(slot=1),))
    in_place = OperationCall(**vars(apart) | {"overlaps": (Overlap.IN_PLACE,)})
    needs = [launched(call, card, count) for call in (apart, in_place) for count in (16, 132)]
    assert len(set(map(frozenset, needs))) == 4
    assert set().union(*needs) == set(of_recorded_call(in_place).pieces(card))
