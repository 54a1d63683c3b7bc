"""Which kernels the sorts and top-k launch."""

import re

import numpy as np
import pytest
from op_support import AFFINE

from coopbench.calls.building.operation_kernels import kernel_key, launches_of
from coopbench.ops import registry
from coopbench.ops.topk.halving import select_by_halving
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.views import View

H200 = Target(Arch(90), "NVIDIA H200", multiprocessors=132)


def launches(name, dtype, shape, **options):
    call = registry.operations()[name].describe({"x": View.dense(parse_dtype(dtype), shape), **options})
    return launches_of(call, H200, H200.multiprocessors)


@pytest.mark.parametrize(("name", "most"), [("sort", 19), ("topk", 13)])
def test_a_few_rows_that_grow_need_few_kernels(name, most):
    widths = {*range(1, 40), *(int(1.07**step) for step in range(181)), *(1 << bits for bits in range(18))}
    options = {width: {"k": min(width, 50)} if name == "topk" else {} for width in widths}
    keys = {kernel_key(each) for width in widths for each in launches(name, "float32", (8, width), **options[width])}
    assert len(keys) <= most


@pytest.mark.parametrize(
    ("dtype", "shape", "k", "halves"),
    [
        ("bfloat16", (1 << 20, 40), 16, True),
        ("bfloat16", (2236, 30_000), 16, True),
        ("float32", (65_536, 1000), 32, False),
        ("float32", (4096, 4096), 512, True),
        ("float32", (4096, 4096), 513, False),
        ("float32", (1 << 20, 33), 32, False),
        ("float32", (1000, 4096), 16, False),
        ("float32", (32_768, 2048), 32, False),
        ("int64", (4096, 4096), 16, False),
    ],
)
def test_many_rows_of_which_little_is_wanted_go_by_halving(dtype, shape, k, halves):
    (launch,) = launches("topk", dtype, shape, k=k)
    assert (launch.kernel.make is select_by_halving) == halves


def test_columns_of_structs_follow_their_keys_through_a_slab():
    keys, values = (View.dense(parse_dtype(dtype), (301, 9000)) for dtype in ("int16", AFFINE))
    call = registry.operations()["sort"].describe({"x": keys, "values": values, "axis": 0})
    (launch,) = call.plan(H200).build().launches
    assert launch.kernel.name.startswith("order_slab")


def test_each_key_function_gets_a_kernel_of_its_own_and_no_temporary():
    x = View.dense(parse_dtype("bfloat16"), (8192, 200))
    calls = [registry.operations()["topk"].describe({"x": x, "k": 4, "key": key}) for key in (abs, np.negative)]
    plans = [call.plan(H200).build() for call in calls]
    assert [(len(plan.launches), plan.workspace_bytes) for plan in plans] == [(1, 0), (1, 0)]
    assert plans[0].launches[0].kernel.cubin.image != plans[1].launches[0].kernel.cubin.image


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("sort", (70, 20_000), {"axis": 0}),
        ("kth", (70, 20_000), {"axis": 0, "k": 3}),
        ("sort", (1, 20_000), {}),
        ("topk", (1, 20_000), {"k": 5000, "sorted": False}),
    ],
)
def test_keys_of_64_bits_are_never_rounded_to_floats(name, shape, options):
    """Numba makes a float64 where a uint64 meets a signed integer. The simulator does not, and so cannot show that."""
    call = registry.operations()[name].describe({"x": View.dense(parse_dtype("int64"), shape), **options})
    for kernel in {launch.kernel for launch in call.plan(H200).build().launches}:
        assert not re.search(r"\bcvt\S*\.f64", kernel.gather_evidence().ptx), kernel.name
