"""The collectives that CUB lacks, as the compiler sees them. No GPU is needed."""

import re

import numpy as np
import pytest
from support import TypingError, cuda, read_blocked, sort_kernel

import coopbench as cb
from coopbench.primitives.build import codegen, compiler, toolchain
from coopbench.primitives.build.calls import Argument
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch
from coopbench.tuning.space.builder import SpaceBuilder

TOPK_SIGNATURE = "void(float32[::1], int64[::1])"


def random_shim(rng, number):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def array(dtype):
        return Argument("", parse_dtype(dtype), 1)

    dtype = pick("int8", "float16", "float32", "int32", "float64")
    threads, items = pick(1, 7, 32, 64, 100, 256), pick(1, 3, 8, 16)
    value_dtype = pick(None, "int8", "int64", [("a", "i4"), ("b", "i4", (2,))])
    algorithm = pick("network", "network", "radix", "merge")
    sorting = {"value_dtype": value_dtype, "striped": pick(False, True), "radix_bits": pick(1, 4, 6)}
    sorted_arrays = {"keys": array(dtype)} | ({"values": array(value_dtype)} if value_dtype else {})
    flagged = {"items": array(dtype), "out": array(dtype), "valid": Argument("", parse_dtype("int64"))}
    scan = pick("raking", "warp_scans")
    match number % 5:
        case 0:
            threads = 1 << threads.bit_length() - 1 if algorithm == "merge" else threads
            return cb.block.sort(dtype, threads, items, algorithm, **sorting)._shim(sorted_arrays)
        case 1:
            sort = cb.warp.sort(dtype, 64, items, algorithm, threads_per_warp=pick(1, 4, 32), **sorting)
            return sort._shim(sorted_arrays)
        case 2:
            options = {"spare_candidates": pick(0, 33, 1024), "radix_bits": pick(1, 9), "sorted": pick(False, True)}
            options["blocks_per_cluster"] = pick(None, 1, 3, 8)
            topk = cb.block.topk(dtype, threads, items, k=min(pick(1, 51, 4096), 32 * threads), **options)
            return topk._shim({"src": array(dtype), "keys": array(dtype), "indices": array("int32")})
        case 3:
            return cb.block.select(dtype, threads, items, scan)._shim(flagged | {"flags": array("bool")})
    segmented = cb.block.segmented_scan(dtype, threads, items, scan, op=pick("+", "max"))
    return segmented._shim(flagged | {"heads": array("bool")})


def test_scratch_bounds_hold_and_are_close():
    rng, lines = np.random.default_rng(0), ["#include <coopbench.cuh>"]
    for number in range(300):
        shim = random_shim(rng, number)
        size = f"sizeof(case{number}::{shim.symbol}_types::Storage)"
        threads = shim.block_dim[0]
        bound = shim.scratch_bytes // (threads // (shim.lanes or threads))
        slack = 1024 if threads % 32 == 0 else 24576
        lines.append(f"namespace case{number} {{ {codegen.declarations(shim)} }}")
        lines.append(f'static_assert({size} <= {bound} && {bound} <= {size} + {slack}, "case {number}");')
    assert compiler.compile_source("\n".join(lines), Arch(90)).code


def test_one_warps_network_stays_in_registers():
    kernel = sort_kernel(cb.warp.sort("int32", 64, 16, "network"), "int32")
    built = cb.compile(kernel, "void(int32[::1], int32[::1], int64)", arch="sm_75")
    assert not re.search(r"\bcall\b|\.local|st\.shared|bar\.sync", built.ptx)


def test_the_largest_topk_fits_the_smallest_gpu():
    topk = cb.block.topk("float64", k=4096, arch="sm_75")

    def kernel(src, indices):
        topk(src, src, indices)

    built = cb.compile(kernel, "void(float64[::1], int64[::1])", arch="sm_75")
    assert built.shared_bytes <= Arch(75).shared_bytes_per_block


def test_a_short_state_is_refused():
    topk = cb.block.topk("float32", 64, 4, k=10)

    def kernel(keys, indices):
        state = cuda.shared.array(100, np.uint8)
        topk.start(state)

    with pytest.raises(ValueError, match=f"needs {topk.storage_bytes} bytes of storage, but got an array of 100"):
        cb.compile(kernel, TOPK_SIGNATURE, arch="sm_80")


def test_wrong_calls_of_topk_say_what_would_work():
    topk = cb.block.topk("float32", 64, 4, k=10)

    def float_indices(keys, indices):
        topk(keys, keys, keys)

    def state_and_storage(keys, indices):
        state = cuda.shared.array(topk.storage_bytes, np.uint8)
        topk.start(state, storage=state)

    for kernel, message in ((float_indices, "32-bit or 64-bit integers"), (state_and_storage, "no use for storage=")):
        with pytest.raises(TypingError, match=message):
            cb.compile(kernel, TOPK_SIGNATURE, arch="sm_80")


def two_sums(first, second):
    def kernel(out):
        out[0] = first(1) + second(1)

    return kernel


def test_a_cluster_is_compiled_into_the_kernel_and_needs_sm_90():
    clustered = cb.block.sum("int32", 64, 1, blocks_per_cluster=4, arch="sm_90")
    kernel = two_sums(clustered, cb.block.sum("int32", policy=clustered.policy))
    assert ".reqnctapercluster 4, 1, 1" in cb.compile(kernel, "void(int32[::1])", arch="sm_90").ptx
    with pytest.raises(ValueError, match="blocks_per_cluster=4 needs sm_90 or later, and the target is sm_80"):
        cb.compile(kernel, "void(int32[::1])", arch="sm_80")
    with pytest.raises(ValueError, match="needs sm_90 or later"):
        cb.block.topk("int32", k=5, blocks_per_cluster=2, arch="sm_89")


def test_a_policys_cluster_is_taken_only_when_asked_for_and_possible():
    policy = cb.Policy({"threads_per_block": 64, "items_per_thread": 4, "blocks_per_cluster": 8})
    for arch, argument, blocks in (("sm_90", "auto", 8), ("sm_90", None, 1), ("sm_90", 2, 2), ("sm_80", "auto", 1)):
        options = {"blocks_per_cluster": argument, "policy": policy, "arch": arch}
        assert cb.block.sum("float32", **options).blocks_per_cluster == blocks
        assert cb.block.topk("float32", k=9, **options).blocks_per_cluster == blocks


def test_two_sizes_of_cluster_in_one_kernel_are_refused():
    sums = [cb.block.sum("int32", 64, 1, blocks_per_cluster=blocks, arch="sm_90") for blocks in (2, 4)]
    with pytest.raises(ValueError, match="Give both the same blocks_per_cluster"):
        cb.compile(two_sums(*sums), "void(int32[::1])", arch="sm_90")


@pytest.mark.parametrize(("arch", "sizes"), [(90, [1, 2, 4, 8]), (80, [1])])
@pytest.mark.not_on_mlir("the operations are numba-cuda's kernels")
def test_the_tuner_tries_clusters_where_there_are_any(arch, sizes):
    workload = cb.ops.registry.workloads()["ops.few_rows_topk"]
    space = SpaceBuilder(workload, parse_dtype("float32"), 128, Arch(arch)).space()
    assert [blocks for blocks in range(1, 9) if space.where({"blocks_per_cluster": blocks}).size] == sizes


def test_the_batched_reduce_saves_shuffles_where_cub_has_it():
    def count_shuffles(algorithm):
        add = cb.warp.batched_reduce("float32", 32, 32, algorithm)

        def kernel(x):
            items, totals = cuda.local.array(32, np.float32), cuda.local.array(1, np.float32)
            read_blocked(x, items)
            add(items, totals)
            x[cuda.threadIdx.x] = totals[0]

        return cb.compile(kernel, "void(float32[::1])", arch="sm_80").ptx.count("shfl")

    assert count_shuffles("separate") == 6 * 32
    assert count_shuffles("batched") == (31 if toolchain.cub_version() >= (3, 4) else 6 * 32)
