import numpy as np
import pytest
from support import launch

import coopbench as cb
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.tuning.measure.cases import Case
from coopbench.workloads.kernels import CUB_WORKLOADS, PAIR_SORTS, WORKLOADS, pair_workload

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", sorted(WORKLOADS.keys() - CUB_WORKLOADS.keys()))
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_workloads_kernel_gives_what_its_reference_does(name, dtype):
    """There are enough items for each pattern of keys to appear."""
    workload, item = WORKLOADS[name], parse_dtype(dtype)
    policy = cb.find_policy(name, dtype, threads_per_block=128, items_per_thread=8)
    case = Case(workload, item, None, 400_009 if "topk" in name else 60_013)
    arrays = {key: array.copy() for key, array in case.arrays.items()}
    launch(workload.kernel(item, None, policy), case.grid(policy.knobs), 128, *arrays.values())
    for key, expected in case.expected(policy.knobs).items():
        np.testing.assert_array_equal(arrays[key][: len(expected.values)], expected.values)


@pytest.mark.parametrize("name", PAIR_SORTS)
@pytest.mark.parametrize(("dtype", "value_dtype"), [("float32", "int8"), ("int8", "int64")])
def test_a_sort_of_pairs_gives_what_its_reference_does(name, dtype, value_dtype):
    workload, item = pair_workload(name, value_dtype), parse_dtype(dtype)
    policy = cb.find_policy(name, dtype, value_dtype=value_dtype)
    case = Case(workload, item, 2048, 60_013)
    arrays = {key: case.arrays[key].copy() for key in ("src", "src_values", "dst", "dst_values")}
    kernel = workload.kernel(item, 2048, policy)
    launch(kernel, case.grid(policy.knobs), policy.knobs["threads_per_block"], *arrays.values())
    assert workload.problem(item, 2048).value_dtype == value_dtype
    for key, expected in case.expected(policy.knobs).items():
        np.testing.assert_array_equal(arrays[key], expected.values)
