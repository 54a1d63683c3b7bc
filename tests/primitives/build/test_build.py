"""Real kernels, built and linked with no GPU, and what their PTX shows."""

import re

import numpy as np
import pytest
from support import BLOCKED, ROOT, TypingError, copy_kernel, cuda, for_this_compiler, python, sort_kernel, types

import coopbench as cb
from coopbench.primitives.build import codegen, compiler, toolchain
from coopbench.primitives.build.calls import Argument
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch
from coopbench.workloads.kernels import WORKLOADS

INTS = "void(int32[::1], int32[::1])"


def build(kernel, signature=INTS, arch="sm_80"):
    return cb.compile(kernel, signature, arch=arch)


def copier(algorithm, items=4, load=None, store=None, **options):
    load = cb.block.load(
        "int32", 128, items, algorithm, **{"cache_modifier": "default", "min_blocks_per_sm": 0, **(load or {})}
    )
    store = cb.block.store("int32", 128, items, algorithm, **{"cache_modifier": "default", **(store or {})})
    return copy_kernel(load, store, "int32", **options)


@pytest.mark.parametrize("name", WORKLOADS)
def test_wrappers_leave_no_call_and_no_local_memory(name):
    policy = cb.find_policy(
        name, "int32", arch="sm_90", threads_per_block=128, items_per_thread=16, min_blocks_per_sm=1
    )
    signature = "void(int32[:, ::1], int32[:, ::1], int64[:, ::1])" if "topk" in name else INTS
    built = build(WORKLOADS[name].kernel(parse_dtype("int32"), None, policy), signature, arch="sm_90")
    assert not re.search(r"\bcall\b|\.local", built.ptx)
    assert "topk" in name or not re.search(r"\btrap\b", built.ptx), "only top-k has a limit to check on the GPU"
    assert built.local_bytes == 0
    assert built.cubin.startswith(b"\x7fELF")
    assert 8 < built.registers <= 255
    assert ".maxntid 128" in built.ptx


def test_repairs_reach_the_compiled_kernel():
    load = cb.block.load("int32", 32, 2)

    @cuda.jit
    def load_between(x, bounds):
        items = cuda.local.array(2, np.int32)
        x[0] = load(x[bounds[0] : bounds[1]], items)

    assert "__assertfail" in build(load_between).ptx


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a", "sm_120"])
def test_builds_for_other_architectures(arch):
    assert f".target {arch}" in build(copier("direct"), arch=arch).ptx


@pytest.mark.parametrize(("arch", "message"), [("sm_70", "too old"), ("sm_99", "cannot build"), ("ampere", "sm_80")])
def test_refuses_other_architectures(arch, message):
    with pytest.raises(ValueError, match=message):
        build(copier("direct"), arch=arch)


def test_vectorize_makes_128_bit_accesses_and_no_barrier():
    built = build(copier("vectorize"))
    assert re.search(r"ld\.global\.(v4\.[ubs]32|v2\.[ubs]64)", built.ptx)
    assert re.search(r"st\.global\.(v4\.[ubs]32|v2\.[ubs]64)", built.ptx)
    assert "bar.sync" not in built.ptx
    assert built.shared_bytes == 0


def test_cache_modifiers_reach_the_ptx():
    ptx = build(copier("direct", load={"cache_modifier": "ldg"}, store={"cache_modifier": "cs"})).ptx
    assert "ld.global.nc" in ptx
    assert "st.cs" in ptx


def test_wrappers_share_their_scratch():
    assert 128 * 64 * 4 <= build(copier("warp_transpose", 64)).shared_bytes < 1.1 * 128 * 64 * 4


def test_scratch_over_48_kib_is_dynamic():
    built = build(copier("transpose", 101))
    assert built.shared_bytes == built.dynamic_shared_bytes >= 128 * 101 * 4
    with pytest.raises(ValueError, match=r"bytes of shared memory.*sm_75 has 65,536"):
        build(copier("transpose", 129), arch="sm_75")


def test_launch_bounds():
    assert ".minnctapersm 3" in build(copier("direct", load={"min_blocks_per_sm": 3})).ptx
    ptx = build(copier("direct", load={"min_blocks_per_sm": 3}, launch_bounds=256)).ptx
    assert ".maxntid 256" in ptx
    assert ".minnctapersm" not in ptx
    with pytest.raises(ValueError, match=r"launch_bounds of 64.*built for 128"):
        build(copier("direct", launch_bounds=64))


@pytest.mark.parametrize("options", [{"debug": True, "opt": False}, {"lineinfo": True}])
def test_debug_builds_link(options):
    assert build(copier("transpose", **options)).cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize(("threads", "blocks"), [(128, 12), (1024, 0), (96, 7)])
def test_debug_builds_keep_to_the_launch_bounds(threads, blocks):
    sort = cb.block.radix_sort("int32", threads, 8, min_blocks_per_sm=blocks)
    kernel = cuda.jit(debug=True, opt=False)(sort_kernel(sort, "int32").py_func)
    built = build(kernel, "void(int32[::1], int32[::1], int64)", arch="sm_90")
    assert Arch(90).resident_blocks(threads, built.registers, 0) >= max(blocks, 1)


@pytest.mark.not_on_mlir("it cannot type this reshape")
def test_a_kernel_that_reshapes_links():
    add = cb.block.sum("int32", 32)

    def kernel(src, dst):
        dst[0] = add(src.reshape(2, dst.size)[1, cuda.threadIdx.x])

    assert build(kernel).registers


def test_needs_pass_through_device_functions():
    scan = cb.block.inclusive_sum("int32", (16, 4), 4, "raking")

    @cuda.jit(device=True)
    def inner(items):
        return scan(items, items)

    @cuda.jit(device=True)
    def outer(items):
        return inner(items) + inner(items)

    def kernel(src, dst):
        items = cuda.local.array(scan.items_per_thread, types.int32)
        items[:] = src[cuda.threadIdx.x]
        dst[cuda.threadIdx.x] = outer(items) * scan.threads_per_block[0]

    for _ in range(2):
        built = build(cuda.jit(kernel))
        assert ".maxntid 64" in built.ptx
        assert built.shared_bytes >= 64 * 4
        assert not re.search(r"\bcall\b|\.local", built.ptx)


@pytest.mark.parametrize("length", [2, 8])
def test_a_wrong_length_names_both_sides(length):
    load = cb.block.load("int32", 32, 4)

    @cuda.jit(device=True)
    def fetch(src, items):
        load(src, items)

    def kernel(src, dst):
        fetch(src, cuda.local.array(length, types.int32))

    with pytest.raises(ValueError, match=f"4 items per thread, but items is an array of {length}"):
        build(kernel)


def test_example_arrays_are_refused_as_a_signature():
    with pytest.raises(TypeError, match="Give this one its types"):
        cb.compile(lambda x: None, (np.zeros(3),), arch="sm_80")


def test_swapped_arguments_are_refused():
    store = cb.block.store("int32", 32, 4)

    def kernel(src, dst):
        store(cuda.local.array(4, types.int32), dst)

    with pytest.raises(ValueError, match=r"cuda.local.array of 4 as items.*order of the arguments"):
        build(kernel)


def test_wrappers_that_disagree_on_threads():
    with pytest.raises(ValueError, match=r"block.load.*built for 64 threads.*block.store.*built for 128"):
        build(copy_kernel(cb.block.load("int32", 64, 4), cb.block.store("int32", 128, 4), "int32"))


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("void(float64[::1], float32[::1])", "array of float64, but the wrapper was built for float32"),
        ("void(float32[::1], int32[::1])", "array of int32, but the wrapper was built for float32"),
        ("void(float32[:, ::1], float32[::1])", "must be a 1-D array of float32; got a 2-D"),
    ],
)
def test_wrong_arrays_name_both_sides(signature, message):
    with pytest.raises(TypingError, match=message):
        build(copy_kernel(cb.block.load("float32", 32, 4), cb.block.store("float32", 32, 4), "float32"), signature)


def test_wrong_calls_say_what_would_work():
    add, scan = cb.block.sum("int32", 32, 1), cb.block.inclusive_sum("int32", 32, 1)

    def fraction(src, dst):
        add(0.5)

    def keyword(src, dst):
        add(1, count=3)

    def no_output(src, dst):
        scan(src)

    for kernel, message in (
        (fraction, "converts to int32"),
        (keyword, "takes .items, valid"),
        (no_output, "items, out"),
    ):
        with pytest.raises(TypingError, match=message):
            build(kernel)
    with pytest.raises(TypingError, match="built for keys only"):
        build(sort_kernel(cb.block.merge_sort("int32", 32, 1), "int32", "int32"), "void(int32[::1], int32[::1], int64)")


def test_a_plain_kernel_builds_too():
    def kernel(src, dst):
        dst[0] = src[0]

    assert "st.global" in build(kernel, (types.int32[::1], types.int32[::1])).ptx


def test_scratch_bounds_hold_and_are_close():
    """Spaces and refusals rest on formulas, so the compiler checks them."""
    rng, lines = np.random.default_rng(0), ["#include <coopbench.cuh>"]
    for number in range(400):
        dtype = str(rng.choice(["int8", "int16", "float32", "int64"]))
        threads, items = int(rng.choice([1, 7, 32, 33, 64, 100, 256, 992, 1000, 1024])), int(rng.choice([1, 3, 8, 16]))
        array, scan = Argument("", parse_dtype(dtype), 1), str(rng.choice(["raking", "raking_memoize", "warp_scans"]))
        algorithm = str(rng.choice(BLOCKED[2:] if threads % 32 == 0 else ["transpose"]))
        radix = {
            "radix_bits": int(rng.integers(1, 6)),
            "inner_scan": scan,
            "bank_size": rng.choice(["four_byte", "eight_byte"]),
        }
        reduce = str(rng.choice(["raking", "raking_commutative_only", "warp_reductions"]))
        wrapper, arguments = [
            (cb.block.load(dtype, threads, items, algorithm), ["src", "items"]),
            (cb.block.store(dtype, threads, items, algorithm), ["dst", "items"]),
            (cb.block.inclusive_sum(dtype, threads, items, scan), ["items", "out"]),
            (cb.block.sum(dtype, threads, items, reduce), ["items"]),
            (cb.block.radix_sort(dtype, threads, items, **radix), ["keys"]),
            (cb.block.merge_sort(dtype, 1 << threads.bit_length() - 1, items), ["keys"]),
        ][number % 6]
        shim = wrapper._shim(dict.fromkeys(arguments, array))
        size, bound = f"sizeof(case{number}::{shim.symbol}_types::Storage)", shim.scratch_bytes
        slack = 512 if threads % 32 == 0 else 24576
        lines.append(f"namespace case{number} {{ {codegen.declarations(shim)} }}")
        lines.append(f'static_assert({size} <= {bound} && {bound} <= {size} + {slack}, "{wrapper!r}");')
    assert compiler.compile_source("\n".join(lines), Arch(80)).code


def test_scratch_bounds_hold_for_the_other_collectives():
    """With storage=, the compiler checks the bound."""
    rng, shims = np.random.default_rng(0), []
    block, warp, ints = cb.block, cb.warp, Argument("", parse_dtype("int32"), 1)
    for dtype in (
        "int8",
        "float32",
        "complex128",
        [("key", "i1"), ("rest", "i1", (6,))],
        [("key", "f8"), ("rest", "i4", (9,))],
    ):
        keep, item = (lambda a, b: a), Argument("", parse_dtype(dtype), 1)
        order = {"less": lambda a, b: True}
        threads, items, lanes = int(rng.choice([32, 64, 128])), int(rng.choice([1, 3, 8])), int(rng.choice([2, 8, 32]))
        shape, count = (dtype, threads, items), Argument("", parse_dtype("int64"))
        cases = [
            (block.reduce(dtype, 100, items, "raking", op=keep), {"items": item, "valid": count}),
            (block.inclusive_scan(*shape, "raking", op=keep), {"items": item, "out": item, "valid": count}),
            (block.inclusive_scan(*shape, "warp_scans", op=keep), {"items": item, "out": item, "valid": count}),
            (block.merge_sort(*shape, value_dtype="int32", striped=True, **order), {"keys": item, "values": ints}),
            (block.exchange(*shape), {"items": item, "out": item}),
            (block.discontinuity(*shape, op=order["less"]), {"items": item, "heads": ints}),
            (block.adjacent_difference(*shape, op=keep), {"items": item, "out": item}),
            (block.shuffle(*shape, mode="up"), {"items": item, "out": item}),
            (block.run_length_decode(*shape, runs_per_thread=3), {"values": item, "lengths": ints, "out": item}),
            (
                block.histogram("int32", threads, items, bins=int(rng.integers(1, 2000))),
                {"items": ints, "counts": ints},
            ),
            (warp.load(*shape, "transpose", threads_per_warp=lanes), {"src": item, "items": item}),
            (warp.store(*shape, "transpose", threads_per_warp=lanes), {"dst": item, "items": item}),
            (warp.merge_sort(*shape, threads_per_warp=lanes, striped=True, **order), {"keys": item}),
            (warp.exchange(*shape, threads_per_warp=lanes), {"items": item, "out": item}),
        ]
        for algorithm in ("basic", "match", "match_early_counts_atomic_or"):
            digit = {"radix_bits": int(rng.integers(5, 9)), "warp_striped": bool(rng.integers(2))}
            rank = block.radix_rank("int32", threads, items, algorithm, **digit)
            cases.append((rank, {"keys": ints, "ranks": ints}))
        if item.dtype.is_struct:
            cases.append((block.radix_sort(*shape, fields="key", value_dtype="int32"), {"keys": item, "values": ints}))
        words = Argument("", parse_dtype("uint64"), 1)
        cases.append(
            (block.look_back_scan(*shape, op=keep), {"items": item, "out": item, "state": words, "tile": count})
        )
        shims += [wrapper._shim({**passed, "storage": Argument("", parse_dtype("u1"), 1)}) for wrapper, passed in cases]
    assert compiler.compile_source(codegen.translation_unit(shims, dynamic=False), Arch(80)).code


def test_own_storage_leaves_the_barriers_to_the_user():
    add = cb.block.sum("int32", 64, 1, "raking", broadcast=False)

    def automatic(src, dst):
        dst[0] = add(src[cuda.threadIdx.x])

    def manual(src, dst):
        dst[0] = add(src[cuda.threadIdx.x], storage=cuda.shared.array(add.storage_bytes, types.uint8))

    built = build(manual)
    assert add.storage_bytes <= built.shared_bytes < add.storage_bytes + 16
    assert built.ptx.count("bar.sync") == build(automatic).ptx.count("bar.sync") - 1
    assert "trap" not in built.ptx


def test_the_kernels_own_cpp_links_beside_the_wrappers():
    source = cuda.CUSource('extern "C" __device__ int twice(int x) { return 2 * x; }')
    twice, add = cuda.declare_device("twice", "int32(int32)", link=source, abi="c"), cb.block.sum("int32", 64)

    def kernel(src, dst):
        dst[0] = add(twice(src[cuda.threadIdx.x]))

    assert not re.search(r"\bcall\b", build(kernel).ptx)


def test_a_second_process_compiles_nothing(empty_cache, tmp_path):
    example = tmp_path / "scan_tiles.py"
    example.write_text(for_this_compiler((ROOT / "examples/scan_tiles.py").read_text()))
    script = f"""
import runpy, sys
import coopbench as cb
from coopbench.primitives.build import compiler
if sys.argv[1] == "second":
    compiler.NvrtcProgram = compiler.Linker = None
kernel = runpy.run_path({str(example)!r})["scan_tiles"]
print(cb.compile(kernel, {INTS!r}, arch="sm_80").cubin.hex())
"""
    first, second = python("-c", script, "first"), python("-c", script, "second")
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert first.stdout == second.stdout


def test_a_damaged_cache_is_rebuilt(empty_cache):
    kernel = copier("direct")
    registers = build(kernel).registers
    damaged = [path.write_bytes(path.read_bytes()[:100]) for path in empty_cache.rglob("*") if path.is_file()]
    assert damaged
    assert build(kernel).registers == registers


@pytest.mark.parametrize(
    ("tool", "version", "message"),
    [
        ("linker_version", (12, 3), r"nvJitLink 12.3\) is older than the compiler"),
        ("cub_version", (2, 8, 2), "CUB 2.8.2 in .* is too old"),
    ],
)
def test_an_old_tool_is_named(monkeypatch, tool, version, message):
    kernel = copier("direct")
    monkeypatch.setattr(toolchain, tool, lambda: version)
    with pytest.raises(RuntimeError, match=f"{message}.*pip install"):
        build(kernel)
