"""Every operation's plan fits each kind of card, at random shapes. Only the last tests compile anything."""

import functools
import math
import random
from dataclasses import replace

import pytest

from coopbench.calls.loading import description_of
from coopbench.ops import registry
from coopbench.ops.core import planner
from coopbench.ops.core.planner import Kernel
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.items.dtypes import BOOL, INT32, INT64, parse_dtype
from coopbench.primitives.machine.gpu_models import find_card
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.policies import objection
from coopbench.primitives.wrappers.wrapper import Wrapper
from coopbench.tuning.space.policy_choice import choose_policy

ARCHS = (75, 80, 86, 89, 100, 120)
CALLS_OF_EACH_KIND = 2
RAGGED = ("reduce", "argmax", "scan", "softmax", "sort", "argsort", "topk")
#: Each operation, and whether it has offsets.
KINDS = [*((name, False) for name in registry.operations()), *((name, True) for name in RAGGED)]
FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("bool", "int8", "uint16", "int32", "int64")
_MOST_ITEMS = 1 << 32

choose = functools.cache(choose_policy)


def card(number):
    return Target(Arch(number), multiprocessors=find_card(number).multiprocessors)


def random_length(generator, most):
    """Many are at a power of two or just past it, where the limits of kernels lie."""
    length = int(max(most, 1) ** generator.random())
    power = 1 << length.bit_length()
    return min(generator.choice([length, length, power, power + 1]), most)


def random_call(generator, name, is_ragged):
    dtypes = {"softmax": FLOATS, "bincount": INTEGERS}.get(name, FLOATS + INTEGERS)
    width = random_length(generator, generator.choice([1 << 14, 1 << 18, 1 << 28]))
    rows = random_length(generator, min(_MOST_ITEMS // width, 1 << 20))
    shape, axis = generator.choice([((rows, width), 1), ((rows, width), 1), ((width, rows), 0)])
    if is_ragged:
        shape, axis = (width,), 0
    item = parse_dtype(generator.choice(dtypes))
    x = View.dense(item, shape)._replace(misalignment=generator.choice([0, item.size]))
    k = generator.choice([random_length(generator, width), min(generator.randrange(1, 4097), width)])
    inputs, options = {
        "reduce": ({}, {"axis": axis, "op": generator.choice(["+", "max"])}),
        "scan": ({}, {"axis": axis, "op": generator.choice(["+", "max"])}),
        "sort": (generator.choice([{}, {"values": View.dense(INT64, shape)}]), {"axis": axis}),
        "topk": ({}, {"axis": axis, "k": k, "sorted": generator.random() < 0.7}),
        "kth": ({}, {"axis": axis, "k": k - 1}),
        "bincount": ({}, {"bins": random_length(generator, 1 << 20)}),
        "select": ({"flags": View.dense(BOOL, shape), "count": None}, {}),
        "runs": ({"count": None}, {}),
    }.get(name, ({}, {"axis": axis}))
    if is_ragged:
        inputs["offsets"] = View.dense(INT64, (rows + 1,))
    elif name == "topk" and generator.random() < 0.3:
        inputs["lengths"] = View.dense(INT32, (rows,))
    return registry.operations()[name].describe({"x": x, **inputs, **options})


class WrapperNotes:
    """Makes each kernel's wrappers and checks them, in place of building it."""

    def __init__(self, monkeypatch):
        self._made = {}
        self._wrappers = []
        make_wrapper = Wrapper.__init__

        def noted(wrapper, *args, **kwargs):
            make_wrapper(wrapper, *args, **kwargs)
            self._wrappers.append(wrapper)

        monkeypatch.setattr(Wrapper, "__init__", noted)
        monkeypatch.setattr(planner, "built_kernels", {})
        monkeypatch.setattr(Kernel, "_build", lambda kernel, signature, arch: self._build(kernel, arch))

    def _build(self, kernel, arch):
        key = kernel.make, identify(*kernel.options.values()).key, arch
        if key not in self._made:
            self._wrappers.clear()
            kernel.make(**kernel.options)
            self._made[key] = self._described(kernel, arch)
        return self._made[key]

    def _described(self, kernel, arch):
        # The wrappers of a block share their scratch, and so do those of each width of warp.
        areas = {}
        for wrapper in self._wrappers:
            primitive, knobs = wrapper._primitive, wrapper.policy.knobs
            assert objection([primitive], knobs, arch) is None
            assert wrapper.threads_per_block >= kernel.threads
            assert wrapper.threads_per_block == kernel.threads or kernel.options.get("is_elastic")
            areas[primitive.lanes] = max(areas.get(primitive.lanes, 0), primitive.block_scratch_bytes(knobs))
        blocks = max((wrapper.blocks_per_cluster for wrapper in self._wrappers), default=1)
        # The wrappers of a kernel with a slab have their scratch within that.
        scratch_bytes = 0 if "slab" in kernel.options else sum(areas.values())
        return BuiltKernel(
            kernel.make.__name__, Cubin(b"", static_shared_bytes=scratch_bytes), blocks_per_cluster=blocks
        )


def check_plan(call, target):
    arch = target.arch
    for launch in replace(call, callee=replace(call.callee, choose_policy=choose)).plan(target).build().launches:
        kernel = launch.kernel
        where = description_of(call), kernel.name, arch.name
        shared_bytes = kernel.cubin.static_shared_bytes + launch.shared_bytes
        assert shared_bytes <= arch.shared_bytes_per_block, where
        assert math.prod(launch.block) <= 1024, where
        assert arch.resident_blocks(math.prod(launch.block), kernel.cubin.registers, shared_bytes), where
        assert kernel.blocks_per_cluster == 1 or arch.has_clusters, where
        assert launch.grid[0] > 0 and launch.grid[0] % kernel.blocks_per_cluster == 0, where


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("number", ARCHS)
def test_every_operation_has_a_plan_that_fits(monkeypatch, number):
    generator = random.Random(number)
    WrapperNotes(monkeypatch)
    for kind in KINDS * CALLS_OF_EACH_KIND:
        check_plan(random_call(generator, *kind), card(number))


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize(("dtype", "k"), [("float32", 2049), ("int64", 1025), ("int64", 4096)])
@pytest.mark.slow
def test_a_large_k_of_few_rows_builds_for_the_oldest_card(dtype, k):
    call = registry.operations()["topk"].describe({"x": View.dense(parse_dtype(dtype), (8, 50_000)), "k": k})
    check_plan(call, card(75))
