import itertools
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from host_cpp import compile_for_host
from support import ON_MLIR, ON_SIMULATOR, TypingError, copy_kernel, cuda, launch, write_blocked

import coopbench as cb
from coopbench.primitives.items import fp8
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.runtime.arrays import protocols

FP8 = ["float8_e4m3fn", "float8_e5m2"]
NAN_BITS = 0x7F


def all_values(dtype):
    dtype = np.dtype(dtype)
    return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def hard_floats():
    """Every float32 whose low half is all zeros, as each tie's is, and the two beside it."""
    upper_halves = np.arange(1 << 16, dtype="u4") << 16
    return np.concatenate([upper_halves - 1, upper_halves, upper_halves + 1]).view("f4")


def saturated_bits(floats, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(floats), NAN_BITS, floats.clip(-largest, largest).astype(dtype).view("u1"))


def doubles_beside_ties(dtype):
    """Those that would be ties as float32, and the bits that each must give."""
    values = all_values(dtype)[:128].astype("f4").astype("f8")
    values = values[np.isfinite(values)]
    ties, below = (values[:-1] + values[1:]) / 2, np.arange(len(values) - 1)
    doubles = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), [1e300, np.inf, 1e-300]])
    bits = np.concatenate([below, below + below % 2, below + 1, [len(ties), len(ties), 0]])
    return np.concatenate([doubles, -doubles, [np.nan]]), np.concatenate([bits, bits | 0x80, [NAN_BITS]])


@pytest.fixture(scope="module")
def convert_on_host():
    pairs = [(wide, narrow) for wide in ("float32", "float64", "float16", "int64") for narrow in FP8]
    source = "".join(
        f"""extern "C" void {a}_to_{b}({parse_dtype(a).cpp} (*from)[5], {parse_dtype(b).cpp} (*to)[5], long count) {{
              for (long i = 0; i < count; ++i) convert_all(from[i], to[i]);
            }}"""
        for pair in pairs
        for a, b in (pair, pair[::-1])
    )
    call = compile_for_host(["items.cuh", "conversions.cuh"], source)

    def convert(items, dtype):
        groups = np.resize(items, (-(-len(items) // 5), 5))
        converted = np.empty(groups.shape, dtype)
        call(f"{items.dtype}_to_{dtype}", groups, converted, len(groups))
        return converted.ravel()[: len(items)]

    return convert


@pytest.mark.parametrize("dtype", FP8)
def test_the_plain_conversions_round_once_and_saturate(dtype, convert_on_host):
    for numbers in (hard_floats(), all_values("float16"), np.r_[-70_000:70_000, -(2**63), 2**63 - 1]):
        expected = saturated_bits(numbers.astype("f4"), dtype)
        np.testing.assert_array_equal(convert_on_host(numbers, dtype).view("u1"), expected)
    doubles, expected = doubles_beside_ties(dtype)
    np.testing.assert_array_equal(convert_on_host(doubles, dtype).view("u1"), expected)


@pytest.mark.parametrize("dtype", FP8)
def test_the_simulator_converts_likewise(dtype):
    for numbers, expected in [(hard_floats(), saturated_bits(hard_floats(), dtype)), doubles_beside_ties(dtype)]:
        np.testing.assert_array_equal(fp8.astype(numbers, np.dtype(dtype)).view("u1"), expected)


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("wide", ["float16", "float32", "float64"])
def test_the_plain_conversions_widen_exactly(dtype, wide, convert_on_host):
    found, expected = convert_on_host(all_values(dtype), wide), all_values(dtype).astype("f4").astype(wide)
    np.testing.assert_array_equal(found, expected)
    assert np.signbit(found[[0, 128]]).tolist() == [False, True]


@pytest.mark.parametrize("name", FP8)
def test_spellings(name):
    item = parse_dtype(name)
    assert (item.name, item.kind, item.size, item.is_fp8) == (name, "f", 1, True)
    assert parse_dtype(getattr(ml_dtypes, name)) == parse_dtype(np.dtype(name)) == item
    assert not parse_dtype("uint8").is_fp8


@pytest.mark.parametrize(
    "make",
    [
        lambda fp8: cb.block.sum(fp8),
        lambda fp8: cb.block.inclusive_scan(fp8, op="max"),
        lambda fp8: cb.block.sort(fp8),
        lambda fp8: cb.block.radix_sort("int32", value_dtype=fp8),
        lambda fp8: cb.warp.topk(fp8),
    ],
)
def test_collectives_refuse_it_with_the_remedy(make):
    with pytest.raises(ValueError, match='memory_dtype="float8_e5m2"'):
        make("float8_e5m2")


def test_a_struct_cannot_hold_it():
    with pytest.raises(ValueError, match="an array of their own"):
        parse_dtype([("value", "float8_e4m3fn"), ("scale", "f4")])


def run(kernel, blocks, threads, *arguments):
    """As a plain kernel, except that numba-cuda-mlir's own launcher cannot read an array of float8_e5m2."""
    if ON_MLIR and any(getattr(each, "dtype", None) == "float8_e5m2" for each in arguments):
        cb.jit(kernel)[blocks, threads](*arguments)
    else:
        launch(kernel, blocks, threads, *arguments)


def converter(dtype, source, target, algorithm, items):
    shape = dtype, 32, items, algorithm
    load = cb.block.load(*shape, memory_dtype=source, cache_modifier="default")
    return copy_kernel(load, cb.block.store(*shape, memory_dtype=target, cache_modifier="default"), dtype)


def converted_by_kernel(items, dtype, target, algorithm, count):
    found = np.zeros(len(items), target)
    run(converter(dtype, items.dtype, target, algorithm, count), -(-len(items) // (32 * count)), 32, items, found)
    return found


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize(("algorithm", "items"), [("vectorize", 16), ("vector_striped", 6), ("transpose", 3)])
def test_a_store_rounds_and_saturates_and_a_load_is_exact(dtype, algorithm, items):
    floats = hard_floats()[:: 191 if ON_SIMULATOR else 1].copy()
    found = converted_by_kernel(floats, "float32", dtype, algorithm, items)
    np.testing.assert_array_equal(found.view("u1"), saturated_bits(floats, dtype))
    for wide in ("float32", "bfloat16"):
        found = converted_by_kernel(all_values(dtype), "float32", wide, algorithm, items)
        np.testing.assert_array_equal(found.astype("f4"), all_values(dtype).astype("f4"))


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", FP8)
def test_a_store_rounds_a_double_once(dtype):
    doubles, expected = doubles_beside_ties(dtype)
    np.testing.assert_array_equal(converted_by_kernel(doubles, "float64", dtype, "direct", 4).view("u1"), expected)


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", FP8)
def test_a_tile_can_be_copied_as_it_is(dtype):
    found = converted_by_kernel(all_values(dtype), dtype, dtype, "vectorize", 8)
    assert found.tobytes() == all_values(dtype).tobytes()


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"])
@pytest.mark.parametrize("algorithm", ["vectorize", "vector_striped"])
def test_a_fill_is_not_rounded_to_the_type_in_memory(dtype, algorithm):
    load = cb.block.load("float32", 4, 16, algorithm, memory_dtype=dtype)

    @cuda.jit
    def kernel(src, count, fill, held):
        items = cuda.local.array(16, np.float32)
        load(src[:count], items, fill)
        write_blocked(held, items)

    src, held = np.full(64, 1.5, dtype), np.zeros(64, "f4")
    for count, fill in itertools.product((16, 19), np.array([-np.inf, -0.0, 1.001, 1e30], "f4")):
        run(kernel, 1, 4, src, count, fill, held)
        assert [np.count_nonzero(held.view("u4") == each.view("u4")) for each in (np.float32(1.5), fill)] == [
            count,
            64 - count,
        ]


@pytest.mark.kernel
def test_rows_of_a_launched_kernel():
    load = cb.warp.load("float32", 16, 8, threads_per_warp=8, memory_dtype="float8_e5m2")
    store = cb.warp.store("float32", threads_per_warp=8, memory_dtype="float8_e4m3fn", policy=load.policy)

    @cb.jit
    def scale(x, out, firsts):
        row = cuda.threadIdx.x // 8
        items = cuda.local.array(8, np.float32)
        load(x[row], items)
        for i in range(8):
            items[i] *= 10
        store(out[row, :50], items)
        firsts[row] = x[row, 0]

    x = np.linspace(-60, 60, 100).reshape(2, 50).astype("float8_e5m2")
    out, firsts = np.zeros((2, 51), "float8_e4m3fn"), np.zeros(2, x.dtype)
    scale[1, 16](x, out, firsts)
    np.testing.assert_array_equal(out.view("u1")[:, :50], saturated_bits(x.astype("f4") * 10, out.dtype))
    assert not out.view("u1")[:, 50].any()
    assert firsts.tobytes() == x[:, 0].tobytes()


def test_other_libraries_arrays_keep_their_type():
    torch = pytest.importorskip("torch")
    from cuda.core.utils import StridedMemoryView

    for name in FP8:
        spotter = protocols._Fp8Spotter(torch.zeros(4, dtype=getattr(torch, name)))
        StridedMemoryView.from_dlpack(spotter, -1)
        assert parse_dtype(spotter.dtype) == parse_dtype(getattr(torch, name)) == parse_dtype(name)


@pytest.mark.gpu
@pytest.mark.parametrize("through_dlpack", [False, True])
def test_a_kernel_on_tensors(through_dlpack):
    torch = pytest.importorskip("torch")
    x = torch.linspace(-400, 400, 512, device="cuda").to(torch.float8_e5m2)
    out = torch.zeros(512, dtype=torch.float8_e4m3fn, device="cuda")
    exports = [SimpleNamespace(__dlpack__=t.__dlpack__, __dlpack_device__=t.__dlpack_device__) for t in (x, out)]
    kernel = cb.jit(converter("float32", *FP8[::-1], "vectorize", 16))
    kernel[1](*(exports if through_dlpack else (x, out)))
    assert torch.equal(out.float(), x.float().to(out.dtype).float())


def multiply(x, y):
    y[0] = x[0] * 2


def assign_to(x, y):
    x[0] = y[0]


def assign_from(x, y):
    y[0] = x[0]


def cast(x, y):
    y[0] = float(x[0])


def compare(x, y):
    y[0] = x[0] == x[1]


MISUSES = [multiply, assign_to, assign_from, cast, compare]


@pytest.mark.parametrize("kernel", MISUSES)
def test_a_compiler_refuses_to_compute_in_it(kernel):
    with pytest.raises(TypingError, match='wrappers that have memory_dtype="float8_e4m3fn"') as refusal:
        cb.compile(kernel, "void(float8_e4m3fn[::1], float32[::1])", arch="sm_90")
    assert "test_fp8.py" in str(refusal.value)
    assert "candidate" not in str(refusal.value)


@pytest.mark.kernel
@pytest.mark.parametrize("kernel", MISUSES)
def test_a_launch_refuses_to_compute_in_it(kernel):
    with pytest.raises((TypeError, TypingError), match='wrappers that have memory_dtype="float8_e4m3fn"'):
        cb.jit(kernel)[1, 1](np.ones(2, "float8_e4m3fn"), np.ones(2, "f4"))


@pytest.mark.kernel
@pytest.mark.not_on_mlir("the operations are numba-cuda's kernels")
def test_an_operation_refuses_it():
    with pytest.raises(ValueError, match=r"cb\.ops\.sort cannot work in float8_e5m2"):
        cb.ops.sort(np.ones(8, "float8_e5m2"))


@pytest.mark.parametrize(("arch", "count"), [("sm_80", 0), ("sm_89", 8)])
def test_one_instruction_converts_two_items(arch, count):
    kernel = converter("float32", "bfloat16", "float8_e4m3fn", "vectorize", 16)
    built = cb.compile(kernel, "void(bfloat16[::1], float8_e4m3fn[::1])", arch=arch)
    assert built.ptx.count("cvt.rn.satfinite.e4m3x2.f32") == count
    assert built.local_bytes == 0
