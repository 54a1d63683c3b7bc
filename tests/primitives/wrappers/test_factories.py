import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import python, typeof, types

import coopbench as cb
from coopbench.primitives.machine.targets import Arch
from coopbench.primitives.wrappers.policies import objection

block = cb.block


def test_every_spelling_of_a_dtype_is_one_specialisation():
    spellings = ["int32", "i4", np.int32, np.dtype("int32"), types.int32]
    assert len({typeof(block.load(spelling, 32, 4)) for spelling in spellings}) == 1


@pytest.mark.parametrize(
    "dtype", ["int33", ">i4", object, "int>; system(0); //", None, "U4", "M8[s]", types.int32[:], 4]
)
def test_bad_dtypes(dtype):
    with pytest.raises(ValueError, match="dtype"):
        block.load(dtype)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: block.load("i4", 100, 4, "warp_transpose"), 'got 100. Use 96 or 128, or algorithm="transpose"'),
        (lambda: block.merge_sort("i4", 96, 4), "power of two threads per block; got 96. Use 64 or 128"),
        (lambda: block.load("i4", algorithm="BLOCK_LOAD_DIRECT"), "Use 'direct', 'vectorize'"),
        (lambda: block.store("i4", cache_modifier="ldg"), "cache_modifier='ldg' is not valid. Use 'default', 'wb'"),
        (lambda: block.load("i4", 2048), "from 1 to 1024"),
        (lambda: block.load("i4", 32.0), "from 1 to 1024"),
        (lambda: block.load("i4", True), "from 1 to 1024"),
        (lambda: block.load("i4", (64, 64)), "product is at most 1024"),
        (lambda: block.load("i4", 32, 0), "from 1 to 256"),
        (lambda: block.load("i4", 96, tile_size=2048), "cannot be split into 96 threads. Use 128 threads and 16 items"),
        (lambda: block.load("i4", 32, 4, tile_size=256), "cannot be split into 32 threads and 4 items"),
        (lambda: block.load("i4", tile_size=1031), "cannot be split"),
        (lambda: block.load("i4", tile_size=10**30), "cannot be split"),
        (lambda: block.load("i4", tile_size=-1), "positive integer"),
        (lambda: block.load("i4", 32, threads_in_block=64), "Give only one"),
        (lambda: block.load("i4", 1024, 1, min_blocks_per_sm=3, arch="sm_80"), "at most 2 blocks"),
        (lambda: block.radix_sort("i4", 256, 8, radix_bits=7, arch="sm_75"), r"needs 66,\d+ bytes.*at most 65,536"),
        (lambda: block.radix_sort("i1", 1024, 64), "at most 65,535"),
        (lambda: block.radix_sort("i2", end_bit=17), "end_bit <= 16"),
        (lambda: block.radix_sort("i4", begin_bit="0); x("), "not a range"),
        (lambda: block.radix_sort("i4", memoize=1), "True or False"),
        (lambda: block.merge_sort("i4", descending="no"), "True or False"),
        (lambda: block.reduce("f4", op="&"), "needs an integer dtype"),
        (lambda: block.reduce("i4", op="-"), "not an operator"),
        (lambda: block.reduce("i4", op="max", algorithm="warp_reductions_nondeterministic"), "can only add"),
        (lambda: block.exclusive_scan("u1", initial=-1), "not a value of uint8"),
        (lambda: block.exclusive_scan("i4", initial=0.5), "not a value of int32"),
        (lambda: block.exclusive_scan("f4", initial="1"), "not a value of float32"),
        (lambda: cb.warp.sum("i4", 64, threads_per_warp=7), "Use 1, 2, 4, 8, 16 or 32"),
        (lambda: cb.warp.sum("i4", 40), "do not divide into warps of 32. Use 64"),
        (lambda: cb.warp.load("i4", tile_size=100), "must be threads_per_warp"),
        (lambda: cb.warp.exchange("i4", 32, 4, "shuffle"), "as many items per thread as lanes"),
        (lambda: block.exchange("i4", pattern="scatter_to_striped_guarded", warp_time_slicing=True), "whole tile"),
        (lambda: block.exchange("i4", pattern="sideways"), "Use 'striped_to_blocked'"),
        (lambda: block.histogram("f4", bins=4), "needs an integer dtype"),
        (lambda: block.histogram("i4", bins=0), "from 1 to 32768"),
        (lambda: block.radix_rank("i4", 100, 1, "match"), "whole warps"),
        (lambda: block.radix_rank("i4", 100, 1, warp_striped=True), "multiple of 32 threads"),
        (lambda: block.look_back_scan("i4", (16, 16)), "1-D block of whole warps"),
        (lambda: block.inclusive_sum("i4", initial=1, prefix_op=lambda s, a: a), "both say how a tile starts"),
        (lambda: block.merge_sort("i4", policy=block.load("i4", 96).policy), "got 96.*came from policy="),
        (lambda: block.sort("i4", 96, 4, "merge"), 'power of two threads per block; got 96. Use algorithm="network"'),
        (lambda: block.sort("i1", 1024, 64, "radix"), "at most 65,535"),
        (lambda: block.sort("i4", algorithm="bitonic"), "Use 'network', 'radix' or 'merge'"),
        (lambda: cb.warp.sort("c8"), "integers or floats; got complex64. Use merge_sort"),
        (lambda: block.topk("f4", k=0), "from 1 to 4096"),
        (lambda: block.topk("f4", k=4097), "from 1 to 4096"),
        (lambda: block.topk("c8", k=1), "integers or floats"),
        (lambda: block.topk("f4", 32, 65, k=1), "at most 64 items per thread"),
        (lambda: block.topk("f4", 64, 8, k=4096), "Use 128 or more, or sorted=False"),
        (lambda: block.topk("f8", k=4096, spare_candidates=4096, arch="sm_75"), "at most 65,536"),
        (lambda: block.load_mask("f4"), "bools or integers"),
        (lambda: block.load_mask("u1", 64, 12), "a power of two up to 32"),
        (lambda: block.look_back_select("f4", 64, 33), "Use at most 32"),
        (lambda: block.look_back_select("f4", 64, 4, count_dtype="i2"), "Use int32 or int64"),
        (lambda: block.look_back_select("f4", 64, 4, batch=0), "from 1 to 32"),
        (lambda: block.grid_reduce("i4", op=lambda a, b: b), "needs a named operator"),
        (lambda: block.look_back_scan("f4", repeatable="yes"), "True or False"),
        (lambda: block.load("i4", arch="hopper"), "sm_80"),
        (lambda: block.load("i4", policy=cb.Policy({"load_algorithm": "x>"})), "not valid"),
    ],
)
def test_refusals_say_what_would_work(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_misuse_is_a_type_error():
    with pytest.raises(TypeError, match=r"no argument 'radix_bits'.*cache_modifier"):
        block.load("i4", radix_bits=4)
    with pytest.raises(TypeError, match=r"\.policy"):
        block.store("i4", policy=block.load("i4"))
    with pytest.raises(TypeError, match=r"inside a @cb.jit or @cuda.jit kernel"):
        block.sum("i4")(1)


def test_a_given_knob_beats_the_policy_and_the_rest_follow_it():
    knobs = {"threads_per_block": 64, "items_per_thread": 32, "load_algorithm": "warp_transpose", "load_modifier": "cs"}
    policy = cb.Policy(knobs | {"min_blocks_per_sm": 8})
    assert knobs.items() <= block.load("i4", policy=policy).policy.knobs.items()
    found = block.load("i4", algorithm="transpose", policy=policy).policy.knobs
    assert (found["load_algorithm"], found["load_modifier"], found["min_blocks_per_sm"]) == ("transpose", "cs", 8)
    found = block.load("i4", 100, policy=policy).policy.knobs
    assert not found["load_algorithm"].startswith("warp_")
    assert (found["items_per_thread"], found["load_modifier"], found["min_blocks_per_sm"]) == (32, "cs", 0)


def test_a_policy_from_another_workload_gives_its_shape():
    scan = block.inclusive_sum("f4", (16, 8), 3)
    sort = block.radix_sort("f4", policy=scan.policy)
    assert (sort.threads_per_block, sort.items_per_thread, sort.tile_size) == ((16, 8), 3, 384)


@pytest.mark.parametrize("arch", [None, "sm_90"])
def test_a_sorts_tile_never_comes_from_a_table(arch):
    assert block.radix_sort("i4", arch=arch).tile_size == 2048
    assert block.merge_sort("i4", 128, arch=arch).items_per_thread == 16
    assert block.merge_sort("i4", items_per_thread=4, arch=arch).threads_per_block == 512
    assert block.merge_sort("i4", tile_size=1000, arch=arch).threads_per_block in (4, 8)


def test_knobs_freeze_and_wrappers_pickle():
    load = block.load("i4", 64, 4)
    load.policy.knobs["items_per_thread"] = 5
    assert load.items_per_thread == 4
    assert pickle.loads(pickle.dumps(load)).policy == load.policy


@given(
    factory=st.sampled_from([block.load, block.sum, block.inclusive_sum, block.radix_sort, block.sort, block.select]),
    dtype=st.sampled_from(["int8", "int32", "float32", "float64"]),
    threads=st.integers(1, 512),
    items=st.integers(1, 12),
    pin=st.sampled_from(["threads", "items", "both", "tile"]),
    arch=st.sampled_from(["sm_75", "sm_86", "sm_90"]),
)
def test_whatever_is_pinned_the_policy_honours_it_and_is_valid(factory, dtype, threads, items, pin, arch):
    pins = {
        "threads": {"threads_per_block": threads},
        "items": {"items_per_thread": items},
        "both": {"threads_per_block": threads, "items_per_thread": items},
        "tile": {"tile_size": threads * items},
    }[pin]
    wrapper = factory(dtype, arch=arch, **pins)
    assert {name: getattr(wrapper, name) for name in pins} == pins
    assert objection(wrapper._primitive.pipeline(), wrapper.policy.knobs, Arch(int(arch[3:]))) is None
    assert not {"striped", "ldg"} & set(wrapper.policy.knobs.values())


def test_import_and_lookup_stay_light():
    code = "import sys, coopbench as cb; cb.find_policy('scan', 'i4', arch='sm_90'); print(*sys.modules)"
    loaded = set(python("-c", code).stdout.split())
    assert "coopbench" in loaded
    assert not loaded & {"optuna", "pandas", "sklearn", "numba"}
