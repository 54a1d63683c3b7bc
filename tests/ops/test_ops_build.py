"""The operations' kernels as the compiler and the tuner see them. No GPU is needed."""

import re

import numpy as np
import pytest

import coopbench as cb
from coopbench.ops import binaries, reducing, rows, scanning, selecting, softmaxing, sorting
from coopbench.ops.folds import fold
from coopbench.ops.plans import Plan
from coopbench.ops.views import View, dense_strides
from coopbench.ops.workloads import WORKLOADS, used_sizes
from coopbench.primitives import frontends
from coopbench.primitives.dtypes import parse_dtype
from coopbench.primitives.targets import Arch, Target
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.space.builder import SpaceBuilder

HOPPER = Arch(90)
ROWS, WHOLE = fold("+", -1, None, None), fold("+", None, None, None)


def planned(planner, dtype, shape, *options):
    item, plan = parse_dtype(dtype), Plan(Target(HOPPER), [], (0,), (), 1)
    planner(plan, View(0, 0, item, shape, dense_strides(shape, item.size)), *options)
    return plan


@pytest.mark.parametrize(
    "call",
    [
        (reducing._plan, "int32", (1 << 26,), WHOLE),
        (reducing._plan, "float64", (9, 1 << 20), ROWS),
        (reducing._plan, "int8", (1 << 20,), WHOLE),
        (scanning._plan, "float16", (9, 33), ROWS, False),
        (scanning._plan, "int32", (1 << 32,), WHOLE, False),
        (sorting._plan_keys, "float32", (9, 2048), True, True),
        (selecting._plan, "float32", (9, 2048), 32, True),
        (softmaxing._plan, "bfloat16", (9, 4096)),
    ],
    ids=["reduce", "wide_reduce", "narrow_reduce", "scan", "long_scan", "sort", "topk", "softmax"],
)
def test_kernels_are_whole_and_are_built_once(home, monkeypatch, call):
    built, compile_kernel = [], frontends.compile_kernel
    monkeypatch.setattr(frontends, "compile_kernel", lambda *args: built.append(compile_kernel(*args)) or built[-1])
    plan = planned(*call)
    assert len(plan.steps) == 1
    assert binaries.build(plan.steps[0], HOPPER) == binaries.build(planned(*call).steps[0], HOPPER)
    (kernel,) = built
    assert kernel.local_bytes == 0
    assert not re.search(r"\bcall\b", kernel.ptx)
    assert plan.workspace_bytes + plan.state_bytes < np.prod(call[2]) / 100


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_has_a_space_and_a_reference_at_its_smallest_and_largest_size(name):
    workload = WORKLOADS[name]
    for end in (0, -1):
        size = used_sizes(workload, dtype := workload.dtypes[end], workload.sizes)[end]
        space_builder, case = SpaceBuilder(workload, dtype, size, HOPPER), Case(workload, dtype, size, 40_000)
        knobs = space_builder.nearest(workload.guess(dtype, size))
        assert space_builder.space().where(knobs).size == 1
        assert set(space_builder.branches[0].parameters) <= case.arguments.keys()
        assert case.grid(knobs)[0] >= 1
        assert all(output.values.size for output in case.expected(knobs).values())


@pytest.mark.parametrize("width", [3, 700, 8192, 20_000])
def test_the_shipped_knobs_suit_other_widths_and_a_gpu_with_little_shared_memory(home, width):
    plan = Plan(Target(Arch(75)), [], (0,), (), 1)
    item = parse_dtype("float32")
    sorting._plan_keys(plan, View(0, 0, item, (9, width), (4 * width, 4)), False, True)
    launch = plan.steps[-1]
    assert launch.kernel.options["policy"].source == "measured"
    assert binaries.build(launch, Arch(75))[2] <= Arch(75).shared_bytes_per_block


def test_a_width_is_tuned_under_the_size_that_calls_look_up():
    found = {name: used_sizes(each, parse_dtype("int32"), [33, 1000, 10**6]) for name, each in WORKLOADS.items()}
    assert found["ops.reduce"] == [40, 1024, 1 << 26]
    assert (found["ops.scan"], found["ops.long_scan"]) == ([40, 1024], [1 << 26])
    assert (found["ops.topk"], found["ops.softmax"]) == ([1024], [])


@pytest.mark.parametrize(("arch", "instruction"), [(75, "prefetch.global.L2"), (90, "cp.async.bulk.prefetch.L2")])
def test_a_long_scan_can_ask_for_later_tiles(arch, instruction):
    workload, item = WORKLOADS["ops.long_scan"], parse_dtype("int32")
    knobs = SpaceBuilder(workload, item, rows.LONG, Arch(arch)).nearest({"ahead_kib": 4096})
    kernel = workload.kernel(item, rows.LONG, cb.Policy(knobs, arch=f"sm_{arch}"))
    signature = "void(int32[:, ::1], int32[:, ::1], uint64[:, ::1], int64)"
    assert instruction in cb.compile(kernel, signature, arch=f"sm_{arch}").ptx
