"""What `cb.compile` finds in real kernels, and that each remedy makes its finding go."""

import doctest
import math
import pickle

import numpy as np
import pytest
from support import ROOT, cuda, for_this_compiler, types

import coopbench as cb
from coopbench.primitives import frontends
from coopbench.primitives.build.diagnosis.resources import Occupancy
from coopbench.primitives.build.linking import KernelLink
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch
from coopbench.workloads.kernels import WORKLOADS

RECORD = np.dtype([("a", "f8"), ("b", "i8"), ("c", "f4"), ("d", "i4"), ("e", "i8")], align=True)
FACTOR = 2


def array(dtype="float32", ndim=1):
    return types.Array(frontends.active()._types.from_dtype(np.dtype(dtype)), ndim, "C")


VECTOR, MATRIX = array(), array(ndim=2)


def found(kernel, *signature):
    """Each finding's text, by its kind."""
    texts = {}
    for finding in cb.compile(kernel, signature, arch="sm_90").findings:
        texts[finding.kind] = texts.get(finding.kind, "") + str(finding)
    return texts


def normaliser(algorithm, items, dtype, zero=np.float32(0), threads=256, **options):  # noqa: B008
    options = {"memory_dtype": dtype, "cache_modifier": "default", "min_blocks_per_sm": 0} | options
    load = cb.block.load("float32", threads, items, algorithm, **options)
    store = cb.block.store("float32", threads, items, algorithm, **options)
    add = cb.block.sum("float32", threads, items, "warp_reductions")

    def normalise(x, out):
        tile = cuda.local.array(items, np.float32)
        load(x[cuda.blockIdx.x], tile)
        total = zero
        for i in range(items):
            total += tile[i] * tile[i]
        scale = add(total)
        for i in range(items):
            tile[i] *= scale
        store(out[cuda.blockIdx.x], tile)

    return normalise, array(dtype, 2), array(dtype, 2)


def test_a_python_float_brings_in_float64():
    findings = found(*normaliser("vector_striped", 8, "bfloat16", zero=0.0))
    assert list(findings) == ["float64"]
    assert "total" in findings["float64"]
    assert "np.float32" in findings["float64"]
    assert not found(*normaliser("vector_striped", 8, "bfloat16"))


@pytest.mark.not_on_mlir("the manual's example imports numba-cuda")
def test_the_manuals_example():
    failed, attempted = doctest.testfile(
        str(ROOT / "docs/tuning.md"), False, optionflags=doctest.ELLIPSIS, encoding="utf-8"
    )
    assert attempted
    assert not failed


def test_float64_is_found_in_an_operator():
    blend = cb.block.reduce("float32", 32, 1, op=lambda a, b: a * 0.1 + b)

    def kernel(x):
        x[0] = blend(x[cuda.threadIdx.x])

    assert list(found(kernel, VECTOR)) == ["float64"]


def test_float64_is_a_finding_only_if_no_array_has_it():
    def shift(x, by):
        x[cuda.grid(1)] += by

    assert "float64: by." in found(shift, VECTOR, types.float64)["float64"]
    assert not found(shift, VECTOR, types.float32)
    assert not found(shift, array("float64"), types.float64)


def test_float32_functions_and_conversions_are_no_findings():
    """A sine has a float64 product and a local array, for huge angles."""

    def kernel(x, factor, count):
        i = cuda.grid(1)
        if i < count:
            x[i] = math.sin(x[i]) * math.exp(x[i]) * np.float32(factor)
            print(i)

    assert not found(kernel, VECTOR, types.float64, types.uint64)


@pytest.mark.parametrize(
    ("algorithm", "items", "dtype", "problem", "remedy"),
    [
        ("warp_transpose_timesliced", 28, "bfloat16", "2 bytes at a time, where 16", "vector_striped"),
        ("direct", 4, "float32", "4 bytes at a time, where 16", "vectorize"),
    ],
)
def test_narrow_accesses_are_found(algorithm, items, dtype, problem, remedy):
    findings = found(*normaliser(algorithm, items, dtype))
    assert list(findings) == ["narrow_access"]
    assert f"It loads x and stores out {problem}" in findings["narrow_access"]
    assert f'algorithm="{remedy}"' in findings["narrow_access"]


@pytest.mark.parametrize(("algorithm", "items"), [("vectorize", 4), ("warp_transpose", 4), ("direct", 3)])
def test_accesses_that_are_wide_or_coalesced_or_cannot_be_aligned_are_no_findings(algorithm, items):
    assert not found(*normaliser(algorithm, items, "float32"))


def test_a_vector_of_half_the_possible_width_is_found():
    def copy(x, out):
        first = cuda.grid(1) * 2
        for i in range(2):
            out[first + i] = x[first + i]

    assert "8 bytes at a time, where 16" in found(copy, array("int64"), array("int64"))["narrow_access"]


def test_a_loop_over_consecutive_items_names_its_array_whatever_comes_before():
    def kernel(number, nothing, pair, out):
        total = np.float32(0)
        for start in range(0, pair[1].shape[1], 1024):
            for i in range(4):
                total += pair[1][cuda.blockIdx.x, start + cuda.threadIdx.x * 4 + i]
        out[cuda.grid(1)] = total

    findings = found(kernel, types.complex64, types.none, types.Tuple([VECTOR, MATRIX]), VECTOR)
    assert findings["narrow_access"].startswith("It loads pair[1] 4 bytes at a time, where 16 are possible.")


def test_a_stencil_and_a_strided_array_have_no_wider_accesses():
    def kernel(x, strided, out):
        i = cuda.grid(1)
        out[i] = x[i - 1] + x[i] + x[i + 1] + x[i + 2] + strided[2 * i] + strided[2 * i + 1]

    assert not found(kernel, array("uint8"), types.uint8[:], array("uint8"))


def test_a_tile_that_must_be_blocked_is_not_told_to_be_striped():
    load = cb.block.load("int16", 128, 8, "warp_transpose", min_blocks_per_sm=0)
    store = cb.block.store("int16", 128, 8, "warp_transpose")
    scan = cb.block.inclusive_sum("int16", 128, 8, "warp_scans")

    def kernel(x):
        tile = cuda.local.array(8, np.int16)
        load(x, tile)
        scan(tile, tile)
        store(x, tile)

    assert not found(kernel, array("int16"))


def test_a_struct_that_is_stored_bytewise_is_found():
    load = cb.block.load(RECORD, 128, 1, "direct", min_blocks_per_sm=0)
    store = cb.block.store(RECORD, 128, 1, "direct")

    def scatter(x, places, out):
        tile = cuda.local.array(1, RECORD)
        load(x, tile)
        out[places[cuda.threadIdx.x]] = tile[0]

    def copy(x, places, out):
        tile = cuda.local.array(1, RECORD)
        load(x, tile)
        store(out, tile)

    signature = array(RECORD), array("int32"), array(RECORD)
    compiled = cb.compile(scatter, signature, arch="sm_90")
    is_bytewise = compiled.ptx.count("st.global.u8") + compiled.ptx.count("st.global.b8") >= RECORD.itemsize
    expected = ["It stores out a byte at a time, where words of 8 bytes are possible."] if is_bytewise else []
    assert [finding.problem for finding in compiled.findings] == expected
    assert not found(copy, *signature)


def test_spills_name_what_caps_the_registers():
    findings = found(*normaliser("vector_striped", 48, "float32", min_blocks_per_sm=8))
    assert "min_blocks_per_sm=8 caps the registers" in findings["spills"]
    assert "spills" not in found(*normaliser("vector_striped", 48, "float32", min_blocks_per_sm=1))


def test_a_local_array_with_an_unknown_index_is_found():
    def count(x):
        counts = cuda.local.array(64, np.int32)
        for i in range(64):
            counts[i] = 0
        for item in x:
            counts[item] += 1
        x[0] = counts[x[1]]

    assert "256 bytes" in found(count, array("int32"))["local_array"]


def test_low_occupancy_is_found_for_the_block_of_the_launch_bounds():
    @cuda.jit(launch_bounds=64)
    def kernel(x):
        table = cuda.shared.array(10_000, np.float32)
        table[cuda.threadIdx.x] = x[0]
        cuda.syncthreads()
        x[1] = table[x.size]

    compiled = cb.compile(kernel, (VECTOR,), arch="sm_90")
    assert [finding.kind for finding in compiled.findings] == ["occupancy"]
    assert "Occupancy is 16%, limited by shared memory: 5 blocks of 64 threads" in str(compiled)


@pytest.mark.parametrize(
    ("resources", "blocks", "limits", "remedy"),
    [
        ((256, 32, 0), 8, (), ""),
        ((256, 68, 0), 3, ("registers",), "64 registers a thread, not 68"),
        ((128, 32, 100_000), 2, ("shared memory",), "76,800 bytes of shared memory"),
        ((256, 128, 100_000), 2, ("registers", "shared memory"), "80 registers a thread, not 128, and 76,800"),
        ((32, 40, 0), 32, ("block size",), "Blocks of 64 threads"),
        ((768, 24, 0), 2, ("block size",), "Blocks of 512 threads"),
    ],
)
def test_occupancy_names_its_limit_and_what_would_lift_it(resources, blocks, limits, remedy):
    occupancy = Occupancy.of(Arch(90), *resources)
    assert (occupancy.blocks, occupancy.limits) == (blocks, limits)
    assert remedy in occupancy.remedy


def test_only_reading_the_findings_takes_a_second_link(monkeypatch):
    links, ptx = [], KernelLink.ptx
    monkeypatch.setattr(KernelLink, "ptx", lambda *args: links.append(1) or ptx(*args))
    kernel, *signature = normaliser("vectorize", 4, "float32")
    compiled = cb.compile(kernel, tuple(signature), arch="sm_90")
    assert "normalise_256x4" in repr(compiled)
    assert pickle.loads(pickle.dumps(compiled._built)).cubin.image == compiled.cubin
    assert compiled.occupancy.share
    assert not links
    assert (compiled.findings, bool(compiled.ptx), len(links)) == ((), True, 1)


def test_findings_are_never_those_of_other_code(monkeypatch):
    def scale(x):
        x[0] *= FACTOR

    compiled = cb.compile(scale, (array("int32"),), arch="sm_90")
    monkeypatch.setitem(globals(), "FACTOR", 0.1)
    with pytest.raises(RuntimeError, match="has changed since it was compiled"):
        str(compiled)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "name", "signature"),
    [
        ("argmax", "argmax_rows", (MATRIX, array("int32"))),
        ("compaction", "keep_positive", (VECTOR, VECTOR, array("int32"), array("uint64"))),
        ("quantize", "quantize", (VECTOR, array("int8"), VECTOR)),
        ("scan_tiles", "scan_tiles", (array("int32"), array("int32"))),
        ("softmax", "softmax_rows", (MATRIX, MATRIX)),
        (
            "sampler",
            "sample",
            (array("bfloat16", 2), types.int64, types.float64, types.float64, VECTOR, array("int32")),
        ),
    ],
)
def test_the_examples_have_no_findings(example, name, signature, monkeypatch):
    monkeypatch.setenv("COOPBENCH_ARCH", "H100")
    scope = {"__name__": example}
    exec(for_this_compiler((ROOT / "examples" / f"{example}.py").read_text()), scope)
    assert not found(scope[name], *signature)


@pytest.mark.slow
def test_the_arrays_of_a_top_k_are_left_to_it():
    best = cb.block.topk("bfloat16", 128, 16, k=50, min_blocks_per_sm=0)

    def kernel(x, keys, indices):
        best(x[cuda.blockIdx.x], keys[cuda.blockIdx.x], indices[cuda.blockIdx.x])

    assert "narrow_access" not in found(kernel, array("bfloat16", 2), array("bfloat16", 2), array("int64", 2))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["copy", "radix_sort"])
def test_the_workloads_have_no_findings(name):
    kernel = WORKLOADS[name].kernel(parse_dtype("int16"), None, cb.find_policy(name, "int16", arch="H100"))
    assert not found(kernel, array("int16"), array("int16"))
