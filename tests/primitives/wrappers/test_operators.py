"""The user's own operators, in Python and C++."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structs import AFFINE, compose
from support import (
    ON_SIMULATOR,
    check_folds,
    cuda,
    fold_kernel,
    from_dtype,
    launch,
    random_items,
    scalar_kernel,
    sort_kernel,
    stable_order,
    typeof,
    types,
)

import coopbench as cb

NUMPY_ALIGNED = np.dtype([("n", "i8"), ("z", "c16")], align=True)
COMPLEX = "#include <cuda/std/complex>\nusing C = cuda::std::complex<double>;\n"
BONUS = 1
THREAD_COUNTS = [12, 33, 7] if ON_SIMULATOR else [96, 32, 33, 7, 128]


def raw(declarations, kind, body, name="op"):
    return cb.RawOp(
        f'{declarations}\nextern "C" __device__ void {name}({kind}* a, {kind}* b, {kind}* r) {{ {body} }}', name
    )


def total(op, dtype="int32", src=None):
    src = np.ones(32, dtype) if src is None else src
    out = np.zeros_like(src)
    launch(scalar_kernel(cb.block.reduce(dtype, 32, op=op)), 1, 32, src, out)
    return out[5]


@pytest.mark.kernel
@pytest.mark.parametrize("scan_algorithm", ["raking", "raking_memoize", "warp_scans"])
@pytest.mark.parametrize("reduce_algorithm", ["raking", "warp_reductions"])
@settings(max_examples=3)
@given(threads=st.sampled_from(THREAD_COUNTS), items=st.integers(1, 4), exclusive=st.booleans(), data=st.data())
def test_an_operator_that_does_not_commute_folds_from_the_left(
    scan_algorithm, reduce_algorithm, threads, items, exclusive, data
):
    src = random_items(AFFINE, threads * items)
    src["a"] |= 1
    factory = cb.block.exclusive_scan if exclusive else cb.block.inclusive_scan
    scan = factory(AFFINE, threads, items, scan_algorithm, op=compose, initial=(3, 5))
    reduce = cb.block.reduce(AFFINE, threads, items, reduce_algorithm, op=compose)
    check_folds(reduce, scan, src, compose, [data.draw(st.integers(1, src.size)), src.size], (3, 5), exclusive)


@pytest.mark.kernel
def test_two_lambdas_and_one_wrapper_built_twice():
    @cuda.jit(device=True)
    def smaller(a, b):
        return min(a, b)

    def adder():
        return cb.block.reduce("int32", 64, 1, "raking_commutative_only", op=lambda a, b: a + b, commutative=True)

    first, again, xor, least = (
        adder(),
        adder(),
        cb.block.reduce("int32", 64, op=lambda a, b: a ^ b),
        cb.block.reduce("int32", 64, op=smaller),
    )

    @cuda.jit
    def kernel(out):
        value = cuda.threadIdx.x + 1
        out[0], out[1], out[2], out[3] = first(value), again(2), xor(value), least(value)

    out = np.zeros(4, "i4")
    launch(kernel, 1, 64, out)
    assert out.tolist() == [2080, 128, 64, 1]


@pytest.mark.kernel
def test_a_changed_global_closure_or_helper_is_rebuilt(monkeypatch):
    def with_global(a, b):
        return a + b + BONUS

    def with_closure(bonus):
        return lambda a, b: a + b + bonus

    def with_helper(bonus):
        helper = cuda.jit(device=True)(lambda a: a + bonus)
        return lambda a, b: helper(a) + b

    for bonus in (1, 2):
        monkeypatch.setitem(globals(), "BONUS", bonus)
        assert [total(op) for op in (with_global, with_closure(bonus), with_helper(bonus))] == [32 + 31 * bonus] * 3


def test_equal_closures_are_one_specialisation():
    def kind(bonus):
        helper = cuda.jit(device=True)(lambda a: a + bonus)
        return typeof(cb.block.reduce("int32", 32, op=lambda a, b: helper(a) if a > b else b))

    assert kind(1) == kind(1) != kind(2)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        ("float16", lambda a, b: a + b),
        ("bfloat16", lambda a, b: a + b),
        ("complex128", lambda a, b: a + b),
        ("bool", lambda a, b: a or b),
    ],
)
def test_python_operators_on_other_scalars(dtype, op):
    assert total(op, dtype) == np.array(32).astype(dtype)


@pytest.mark.kernel
def test_a_struct_that_a_device_function_returns_outlasts_later_calls():
    fold = cb.block.reduce(AFFINE, 32, op=compose)

    @cuda.jit(device=True)
    def fold_row(row):
        return fold(row[cuda.threadIdx.x])

    @cuda.jit(device=True)
    def write_fold(out, index, value):
        out[index] = fold(value)

    @cuda.jit
    def kernel(src, out):
        first, second = fold_row(src[0]), fold_row(src[1])
        write_fold(out, 2, first)
        out[0], out[1] = first, second

    src, out = np.array([[(1, 1)] * 32, [(1, 2)] * 32], AFFINE), np.zeros(3, AFFINE)
    launch(kernel, 1, 32, src, out)
    assert out.tolist() == [(1, 32), (1, 64), (1, 32 * 32)]


@pytest.mark.kernel
def test_a_python_operator_needs_no_cpp_layout():
    src = np.array([(1, 1j)] * 32, NUMPY_ALIGNED)
    assert total(lambda a, b: (a.n + b.n, a.z + b.z), NUMPY_ALIGNED, src).item() == (32, 32j)


@pytest.mark.kernel
@pytest.mark.parametrize("descending", [False, True])
def test_a_custom_order_keeps_padding_out(descending):
    original = np.random.default_rng(0).choice(np.array([np.inf, -np.inf, np.nan, 3.4e38, 0, -2, 2], "f4"), 192)
    sort = cb.block.merge_sort(
        "float32", 64, 3, value_dtype="int32", descending=descending, less=lambda a, b: a == a and not abs(a) >= abs(b)
    )
    kernel = sort_kernel(sort, "float32", "int32")
    for valid in (0, 1, 2, 100, 191, 192):
        keys, indices = original.copy(), np.arange(192, dtype="i4")
        launch(kernel, 1, 64, keys, indices, valid)
        np.testing.assert_array_equal(indices[:valid], stable_order(abs(original[:valid]), descending))
        np.testing.assert_array_equal(keys[:valid], original[indices[:valid]])


@pytest.mark.parametrize("kind", ["python", "choice", "raw"])
def test_operators_are_inlined(kind):
    in_cpp = raw("struct S { unsigned a, b; };", "S", "*r = {b->a * a->a, b->a * a->b + b->b};")
    op = {"python": compose, "choice": lambda x, y: y if y.a > x.a else x, "raw": in_cpp}[kind]
    kernel = fold_kernel(cb.block.reduce(AFFINE, 128, 8, op=op), cb.block.inclusive_scan(AFFINE, 128, 8, op=op), AFFINE)
    array = from_dtype(AFFINE)[::1]
    built = cb.compile(kernel, (array, types.int64, array, array, array), arch="sm_80")
    assert not re.search(r"\bcall\b|\.local\b", built.ptx)


@pytest.mark.gpu
def test_raw_operators_in_cpp_layout():
    dtype = cb.cpp_dtype(NUMPY_ALIGNED)
    add = raw(COMPLEX + "struct S { long long n; C z; };", "S", "*r = {a->n + b->n, a->z + b->z};")
    assert total(add, dtype, np.array([(1, 2 + 1j)] * 32, dtype)).item() == (32, 64 + 32j)
    assert total(raw(COMPLEX, "C", "*r = *a * *b;"), "complex128", np.array([1j] * 31 + [2])) == -2j


@pytest.mark.gpu
def test_a_raw_order():
    less = cb.RawOp('extern "C" __device__ void less(int* a, int* b, bool* r) { *r = *a % 7 < *b % 7; }', "less")
    keys = np.arange(64, dtype="i4")
    launch(sort_kernel(cb.block.merge_sort("int32", 32, 2, less=less), "int32"), 1, 32, keys, keys[:1].copy(), 50)
    np.testing.assert_array_equal(keys[:50], stable_order(np.arange(50) % 7))


@pytest.mark.gpu
def test_a_raw_operator_on_pointers_never_sees_padding():
    values = cuda.to_device(random_items("complex128", 64))
    addresses = (values.__cuda_array_interface__["data"][0] + 16 * np.arange(64)).astype("u8")
    addresses[50:] = 0
    op, dtype = (
        raw(COMPLEX + "using P = C*;", "P", "*r = (*b)->real() > (*a)->real() ? *b : *a;"),
        cb.pointer("complex128"),
    )
    kernel = fold_kernel(cb.block.reduce(dtype, 32, 2, op=op), cb.block.inclusive_scan(dtype, 32, 2, op=op), "u8")
    outputs = [np.zeros(64, "u8") for _ in range(3)]
    launch(kernel, 1, 32, addresses, 50, *outputs)
    assert outputs[0][0] == outputs[1][0] == outputs[2][49] == addresses[values.copy_to_host().real[:50].argmax()]


@pytest.mark.gpu
def test_raw_operators_from_ltoir_and_with_one_name():
    from cuda.core import Program, ProgramOptions

    source = 'extern "C" __device__ void larger(int* a, int* b, int* r) { *r = max(*a, *b); }'
    options = ProgramOptions(arch="sm_75", link_time_optimization=True, relocatable_device_code=True)
    ops = (
        cb.RawOp(Program(source, "c++", options).compile("ltoir"), name="larger"),
        raw("", "int", "*r = *a + *b;"),
        raw("", "int", "*r = *a | *b;"),
    )
    most, add, either = (cb.block.reduce("int32", 32, op=op) for op in ops)

    @cuda.jit
    def kernel(out):
        out[0], out[1], out[2] = most(cuda.threadIdx.x), add(2), either(2)

    out = np.zeros(3, "i4")
    launch(kernel, 1, 32, out)
    assert out.tolist() == [31, 64, 2]


@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        (NUMPY_ALIGNED, "field 'z' is at offset 8, where C.. has it at 16"),
        ([("inner", NUMPY_ALIGNED)], "field 'inner.z' is at offset 8, where C.. has it at 16"),
        ([("many", NUMPY_ALIGNED, (2,))], r"field 'many\[0\].z' is at offset 8"),
        ([("p", cb.pointer(NUMPY_ALIGNED))], "field 'p->z' is at offset 8"),
        (types.CPointer(from_dtype(NUMPY_ALIGNED)), "field 'z' is at offset 8"),
        (np.dtype([("z", "c16"), ("n", "i8")], align=True), "has 24 bytes, where C.. has 32, with an alignment of 16"),
        ([("tag", "u1"), ("n", "i4")], "field 'n' is at offset 1, where C.. has it at 4"),
    ],
)
def test_a_layout_that_cpp_would_not_choose_is_refused_by_field(dtype, message):
    op = raw("", "void", "")
    with pytest.raises(ValueError, match=f"{message}.*cpp_dtype"):
        cb.block.reduce(dtype, op=op)
    assert cb.block.reduce(cb.cpp_dtype(dtype), 32, 1, op=op).tile_size == 32


def test_cpp_dtype_agrees_with_the_compiler():
    dtype = cb.cpp_dtype([("a", "i1"), ("s", [("h", "f2"), ("z", "c8")], (2,)), ("w", "c16"), ("b", "?")])
    offsets = [f"(char*)&r->{name} - (char*)r == {dtype.fields[name][1]}" for name in dtype.names]
    struct = "struct I { short h; cuda::std::complex<float> z; }; struct S { char a; I s[2]; C w; bool b; };"
    body = f'if ({" && ".join(offsets)} && sizeof(S) == {dtype.itemsize}) asm volatile("// agrees");'
    array = from_dtype(dtype)[::1]
    kernel = scalar_kernel(cb.block.reduce(dtype, 32, op=raw(COMPLEX + struct, "S", body + " else __trap();")))
    ptx = cb.compile(kernel, (array, array), arch="sm_80").ptx
    assert "// agrees" in ptx
    assert "trap" not in ptx


def test_a_raw_operators_mistake_is_one_line():
    kernel = scalar_kernel(cb.block.reduce("int32", 32, op=raw("", "int", "*r = nonsense;")))
    with pytest.raises(RuntimeError, match=r'^[^\n]*op.cu\(2\): error: identifier "nonsense" is undefined$'):
        cb.compile(kernel, "void(int32[::1], int32[::1])", arch="sm_80")


@pytest.mark.kernel
def test_a_slice_of_global_memory_is_refused_as_items():
    block_sum = cb.block.sum("int32", 32, 4)

    @cb.jit
    def kernel(x):
        start = 4 * cuda.threadIdx.x
        x[start] = block_sum(x[start : start + 4])

    with pytest.raises(ValueError, match=r"got a part of global memory.*through a local array"):
        kernel[1, 32](np.ones(128, "int32"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cb.RawOp("void f() {}", name="f(); //"), "not a C identifier"),
        (lambda: cb.RawOp("__device__ void f() {}", name="f"), 'no extern "C" function f'),
        (lambda: cb.block.reduce(AFFINE, op="+"), "needs a numeric dtype.*a function"),
        (lambda: cb.block.reduce("complex64", op="max"), "needs a real dtype"),
        (lambda: cb.block.reduce("int32", op=np.subtract), "not an operator"),
        (lambda: cb.block.reduce(AFFINE, op=lambda a, b: (a.a,)), "returns a tuple .uint32.*all the fields"),
        (lambda: cb.block.reduce(AFFINE, op=lambda a, b: a.c), "does not compile for"),
        (lambda: cb.block.reduce("int32", op=lambda a, b: a / b), "returns float64, which is not int32"),
        (lambda: cb.block.reduce("int32", op=lambda a: a), r"two arguments, but takes \(a\)"),
        (lambda: cb.block.reduce(AFFINE, op=lambda left, right, result: None), "not pointers, and returns its result"),
        (lambda: cb.block.reduce(AFFINE, 64, 1, "raking_commutative_only", op=compose), "commutative=True"),
        (lambda: cb.block.merge_sort(AFFINE), "needs less="),
        (lambda: cb.block.radix_sort(AFFINE), "needs fields="),
        (lambda: cb.block.radix_sort(AFFINE, fields=["c"]), "does not have"),
        (lambda: cb.block.load([("big", "f8", (100,))]), "limit is 512"),
        (lambda: cb.block.load([("text", "U4")]), "not supported"),
        (lambda: cb.block.load([("n", ">i4")]), "big-endian"),
        (lambda: cb.block.load("complex64", memory_dtype="float32"), "do not convert"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_no_policy_reorders_an_operator_that_may_not_commute():
    reordering = cb.block.sum("int32", 128, 4, "raking_commutative_only").policy
    for source in ({"policy": reordering}, {"arch": "sm_90"}):
        assert (
            cb.block.reduce("int32", op=lambda a, b: a, **source).policy.knobs["reduce_algorithm"]
            != "raking_commutative_only"
        )
    declared = cb.block.reduce("int32", op=lambda a, b: a + b, commutative=True, policy=reordering)
    assert declared.policy.knobs["reduce_algorithm"] == "raking_commutative_only"


def test_field_names_never_reach_cpp():
    dtype = np.dtype([("x>; #error", "i4"), ("y", "i4")])
    array = from_dtype(dtype)[::1]
    sort = cb.block.radix_sort(dtype, 32, 2, fields=["x>; #error"])
    assert cb.compile(sort_kernel(sort, dtype), (array, array, types.int64), arch="sm_80").registers
