"""What the tuner times for an operation is what a call launches, before the tuning and after it."""

import random
import zlib
from dataclasses import replace

import numpy as np
import pytest
from fake_driver import FakeDriver
from op_functions import function_on
from op_support import fresh
from scripted import ScriptedBuilders, ScriptedGpu

from coopbench.calls.loading import Recorded, description_of
from coopbench.calls.tuning import recorded_spans
from coopbench.ops import registry
from coopbench.ops.core import planner
from coopbench.ops.core.planner import Kernel
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.policy_choice import choose_policy
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers import builders
from coopbench.tuning.workload.workload import CHECKED_ITEMS

TARGET = FakeDriver().targets[0]
FOLDS = "reduce", "scan", "softmax"


@pytest.fixture
def unbuilt(monkeypatch):
    """In place of its code, each kernel has a description of all that it would be built from."""

    def describe(kernel, signature, arch):
        options = {
            name: sorted(value.knobs.items()) if isinstance(value, Policy) else value
            for name, value in kernel.options.items()
        }
        return BuiltKernel(kernel.make.__name__, Cubin(repr((options, signature)).encode()))

    monkeypatch.setattr(planner, "built_kernels", {})
    monkeypatch.setattr(Kernel, "_build", describe)


def launches(plan):
    return [(each.kernel.name, each.kernel.cubin.image, each.grid, each.block) for each in plan.launches]


def call_of(name, dtype, shape, inputs=None, **options):
    inputs = {"x": View.dense(parse_dtype(dtype), shape), **(inputs or {})}
    return registry.operations()[name].describe(inputs | options)


def run_with(call, choose):
    return launches(replace(call, callee=replace(call.callee, choose_policy=choose)).plan(TARGET).build())


def drawn_knobs(workload, dtype, size, count):
    """The tables' own, and then those with other values drawn for the loads and the items."""
    builder, generator = SpaceBuilder(workload, dtype, size, TARGET.arch), random.Random(0)
    stored = choose_policy(workload, dtype, size, TARGET).knobs
    yield stored
    for number in range(count):
        accesses = {name: generator.choice(["direct", "vectorize"]) for name in stored if "load_algorithm" in name}
        items = stored["items_per_thread"] + generator.randrange(3)
        others = {"vectors": number % 2 == 0, "load_modifier": ("cs", "default")[number % 2]}
        others["chunk_doublings"] = number - 1
        yield builder.nearest(stored | accesses | others | {"items_per_thread": items})


def storing(workload, size, knobs):
    """A lookup that finds these knobs as a measured winner."""

    def choose(asked, dtype, its_size, target, call):
        if (asked.name, its_size) == (workload.name, size):
            return Policy(knobs, "measured", arch=target.arch.name)
        return choose_policy(asked, dtype, its_size, target, call)

    return choose


CALLS = [
    call_of("scan", "bfloat16", (43_086, 111), axis=-1),
    call_of("reduce", "float32", (5000, 111), axis=-1),
    call_of("reduce", "int32", (2000, 20_001), axis=-1),
    call_of("softmax", "bfloat16", (9000, 77)),
    call_of("reduce", "bfloat16", (1000, 1000), axis=0),
    call_of("scan", "float32", (100_000, 64), axis=0),
    call_of("softmax", "float32", (64, 128, 512), axis=1),
    call_of("sort", "bfloat16", (1835, 2365)),
    call_of("kth", "float32", (2000, 901), k=450),
    call_of("topk", "float32", (200, 20_001), k=100),
    call_of("topk", "bfloat16", (9000, 301), k=9),
    call_of("runs", "int32", (2_000_000,), {"count": None}),
]


@pytest.mark.usefixtures("home", "unbuilt")
@pytest.mark.parametrize("call", CALLS, ids=description_of)
def test_a_recorded_calls_candidate_launches_what_its_knobs_do_once_they_are_stored(call):
    groups, _ = recorded_spans([Recorded(call, 1)], TARGET)
    assert groups
    for (workload, dtype, size), _ in groups:
        layout = Case(workload, dtype, size, 0).layout
        for knobs in drawn_knobs(workload, dtype, size, 3):
            timed = workload.program(Policy(knobs, arch=TARGET.arch.name), dtype, size, layout, TARGET)
            assert launches(timed.plan) == run_with(call, storing(workload, size, knobs))


@pytest.mark.usefixtures("home", "unbuilt")
@pytest.mark.parametrize(
    ("name", "size", "operation", "options"),
    [
        ("ops.reduce", 112, "reduce", {"axis": -1}),
        ("ops.reduce", LONG, "reduce", {"axis": -1}),
        ("ops.scan", 2560, "scan", {"axis": -1}),
        ("ops.softmax", 80, "softmax", {}),
        ("ops.column_reduce", LONG, "reduce", {"axis": 0}),
        ("ops.column_scan", LONG, "scan", {"axis": 0}),
        ("ops.column_softmax", LONG, "softmax", {"axis": 0}),
        ("ops.sort", 640, "sort", {}),
        ("ops.argsort", 640, "sort", {"return_indices": True}),
        ("ops.small_sort", 640, "sort", {"return_indices": True}),
        ("ops.halving_topk", 640, "topk", {"k": 16}),
        ("ops.large_halving_topk", 640, "topk", {"k": 80}),
        ("ops.kth", 640, "kth", {"k": 320}),
    ],
)
def test_a_workloads_candidate_launches_what_a_call_on_its_rows_does(name, size, operation, options):
    workload, dtype = registry.workloads()[name], parse_dtype("float16")
    case = Case(workload, dtype, size, CHECKED_ITEMS)
    call = call_of(operation, "float16", case.arrays["x"].shape, **options)
    seen = set()
    for knobs in drawn_knobs(workload, dtype, size, 3):
        timed = launches(workload.program(Policy(knobs, arch=TARGET.arch.name), dtype, size, case.layout, TARGET).plan)
        assert timed == run_with(call, storing(workload, size, knobs))
        seen.add(repr(timed))
    assert len(seen) > 1


@pytest.mark.usefixtures("home", "unbuilt")
@pytest.mark.parametrize("shape", [(1835, 2365), (43_086, 111)], ids=str)
def test_the_gain_that_is_reported_is_that_of_the_call_before_over_the_call_after(shape):
    class ByKernel(ScriptedGpu):
        def point_of(self, program):
            return (program.plan.launches[0].kernel.cubin.image,)

    class InThisProcess(ScriptedBuilders):
        def build(self, recipe, knobs, abandoned):
            return builders.build(recipe, knobs)

    def image_now():
        ((_, image, _, _),) = run_with(call, choose_policy)
        return image

    def made_up_time(image):
        """What ran before is the slowest, so that there is always a winner."""
        return 12 if image == before else 1 + zlib.crc32(image) % 1000 / 100

    call = call_of("scan", "bfloat16", shape, axis=-1)
    before = image_now()
    (group,), _ = recorded_spans([Recorded(call, 1)], TARGET)
    with Tuner(TARGET, builders=InThisProcess(1), gpu=ByKernel(made_up_time, lambda image: None)) as tuner:
        outcome = tuner.tune(*group.job, Settings(trials=12), lambda trial, share: None)
    (winner,) = outcome.entries
    assert winner.gain_over_previous == pytest.approx(made_up_time(before) / made_up_time(image_now()), abs=1e-3)
    assert winner.gain_over_previous > 1


@pytest.mark.kernel
@pytest.mark.parametrize(
    "name", [*FOLDS, *(f"column_{each}" for each in FOLDS), "sort", "argsort", "small_sort", "kth"]
)
def test_a_workloads_whole_call_gives_what_its_reference_does(name):
    workload, size = registry.workloads()[f"ops.{name}"], 32
    case = Case(workload, parse_dtype("float32"), size, 5 * size)
    expected = case.expected({})
    out = [np.empty_like(case.arrays[output]) for output in expected]
    function_on(None, registry.operation_of(workload.name).name)(
        case.arrays["x"], **workload.tuned_whole.options(size), out=out
    )
    for found, right in zip(out, expected.values(), strict=True):
        np.testing.assert_allclose(found, right.values, rtol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [f"{kind}_{name}" for kind in ("column", "segment") for name in FOLDS])
def test_any_configuration_of_columns_or_segments_gives_what_the_reference_does(name):
    workload, dtype = registry.workloads()[f"ops.{name}"], parse_dtype("float32")
    case, generator = Case(workload, dtype, LONG, CHECKED_ITEMS), random.Random(0)
    inputs = {key: array for key, array in case.arrays.items() if key != "out"}
    for _ in range(3):
        knobs = {key: generator.choice(values) for key, values in {**workload.knobs, **workload.pin}.items()}
        knobs = SpaceBuilder(workload, dtype, LONG, TARGET.arch).nearest(knobs)
        choose = lambda *problem, knobs=knobs: replace(choose_policy(*problem), knobs=knobs)  # noqa: E731
        function = fresh(registry.operation_of(workload.name).name, choose)
        found = function(**inputs, **workload.tuned_whole.options(LONG))
        np.testing.assert_allclose(found, case.expected({})["out"].values, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "in_numpy"),
    [("reduce", lambda x: [x.sum()]), ("scan", np.cumsum), ("softmax", lambda x: np.exp(x) / np.exp(x).sum())],
)
def test_the_reference_of_segments_covers_them_all(name, in_numpy):
    case = Case(registry.workloads()[f"ops.segment_{name}"], parse_dtype("float32"), LONG, 50_000)
    segments = np.split(case.arrays["x"], case.arrays["offsets"][1:-1])
    np.testing.assert_allclose(case.expected({})["out"].values, np.concatenate([*map(in_numpy, segments)]), rtol=1e-5)
