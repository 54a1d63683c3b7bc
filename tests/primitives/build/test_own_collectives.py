"""The collectives that CUB lacks, as the compiler sees them. No GPU is needed."""

import re

import numpy as np
import pytest
from numba import cuda
from numba.cuda.core.errors import TypingError
from support import sort_kernel

import coopbench as cb
from coopbench.primitives.build import codegen, compiler
from coopbench.primitives.build.calls import Argument
from coopbench.primitives.dtypes import parse_dtype
from coopbench.primitives.targets import Arch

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
    assert compiler.compile_source("\n".join(lines), Arch(80)).code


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
