import ml_dtypes
import numpy as np
import pytest
from host_cpp import compile_for_host

import coopbench as cb
from coopbench.primitives.items.dtypes import parse_dtype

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
