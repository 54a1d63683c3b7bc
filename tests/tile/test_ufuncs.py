"""Every ufunc and conversion, on each dtype's edge values, against NumPy."""

import contextlib
import itertools

import ml_dtypes
import numpy as np
import pytest
from host_cpp import compile_for_host
from support import INTEGERS, ON_SIMULATOR
from tile_support import launch_on_views

from coopbench import tile
from coopbench.primitives.tile.graph import formulas, nodes
from coopbench.primitives.tile.graph.ranges import Ranges
from coopbench.primitives.tile.lowering.cpp import NAMESPACE, Expressions
from coopbench.primitives.tile.reading.kernel import read_kernel
from coopbench.tile.calls import call_on_host

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
FLOATS = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
DTYPES = list(map(np.dtype, ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]))
UFUNCS = sorted({each for each in vars(np).values() if isinstance(each, np.ufunc)}, key=lambda each: each.__name__)
# These round correctly. The rest of the functions of floats may be a few places off, as NumPy's own are.
EXACT = {"add", "subtract", "multiply", "divide", "sqrt", "square", "reciprocal", "fmod", "remainder", "floor_divide"}
EXACT |= {"negative", "positive", "absolute", "fabs", "copysign", "nextafter", "ldexp", "heaviside"}
EXACT |= {"floor", "ceil", "trunc", "rint", "conjugate"}
CUDA_INTRINSICS = """
#define asm(...) root = exp2f(a * 0.72134752044448170f)
using std::copysign, std::exp2, std::fabs, std::fmax, std::isfinite, std::isinf, std::log1p, std::rint, std::signbit;
float __fadd_rn(float a, float b) { return a + b; }
float __fmul_rn(float a, float b) { return a * b; }
double __dadd_rn(double a, double b) { return a + b; }
double __dmul_rn(double a, double b) { return a * b; }
float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
int __popcll(unsigned long long bits) { return std::popcount(bits); }
int clamp(long long, int);
__half2 __floats2half2_rn(float a, float b) { return {__half(a), __half(b)}; }
__half2 __floats2bfloat162_rn(float a, float b) {
  return {std::bit_cast<__half>(__nv_bfloat16(a)), std::bit_cast<__half>(__nv_bfloat16(b))};
}
#include "conversions.cuh"
#include "operators.cuh"
#include "tile_steps.cuh"
"""


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        wanted = {low, low + 1, high - 1, high, high // 2 + 1, -100, -7, -2, -1, 0, 1, 2, 3, 7, 8, 12, 31, 32, 63, 64}
        return np.array(sorted(each for each in wanted if low <= each <= high), dtype)
    if dtype.kind == "c":
        return np.array([0, 1, -1j, 2 + 3j, -0.3 + 7j, 1e10 - 1e-3j, complex(np.nan, 1)], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2.5, 3, 7.3, 20, 127, 450, 470, 6e4, 62e3]
    sizes = np.array([*sizes, 2**31 - 128, 2**32 - 256, 2.0**63, info.max, np.inf], np.float64)
    return np.array([np.nan, *sizes, *-sizes]).astype(dtype)


def conversion(dtype):
    return lambda t, u: t.astype(dtype)


def on_operands(ufunc):
    if ufunc is np.ldexp:
        return lambda t, u: np.ldexp(t, (tile.arange(len(t)) * 7 % 400 - 200).astype(np.int32))
    if ufunc is np.power:
        return lambda t, u: np.power(t, np.maximum(u, 0) if u.dtype.kind == "i" else u)
    return lambda t, u: ufunc(*(t, u)[: ufunc.nin])


def all_functions(dtype):
    """By their names, those that the language has for the dtype."""
    functions = {f"astype({each})": conversion(each) for each in DTYPES}
    for ufunc in UFUNCS:
        operands = (dtype, np.dtype("int32")) if ufunc is np.ldexp else (dtype,) * ufunc.nin
        with contextlib.suppress(TypeError):
            computed = ufunc.resolve_dtypes((*operands, None))[0]
            is_left_out = ufunc is np.nextafter and formulas.is_narrow_float(computed)
            if formulas.has_formula(ufunc.__name__, computed) and not is_left_out:
                functions[ufunc.__name__] = on_operands(ufunc)
    return functions


class Case:
    """One kernel, which applies all the functions to all pairs of edge values."""

    def __init__(self, dtype):
        functions = all_functions(dtype)
        self.names, applied = list(functions), tuple(functions.values())
        pairs = list(itertools.product(edge_values(dtype), repeat=2))
        self.first, self.second = (np.array(each, dtype) for each in zip(*pairs, strict=True))
        self.expected = [function(self.first, self.second) for function in applied]
        types = tuple(each.dtype for each in self.expected)
        distinct = list(dict.fromkeys(types))
        self.outs = tuple(np.zeros((len(applied), len(pairs)), each) for each in distinct)
        self.places = places = tuple(map(distinct.index, types))

        def apply_all(first, second, outs):
            t, u = tile.load(first, first.dtype), tile.load(second, second.dtype)
            for row, function in enumerate(applied):
                result = function(t, u)
                assert result.dtype == types[row]
                tile.store(outs[places[row]][row], result)

        self.function = apply_all

    def faults(self):
        faults = []
        for row, (name, expected) in enumerate(zip(self.names, self.expected, strict=True)):
            found = self.outs[self.places[row]][row]
            is_wrong = ~agree(name, found, expected, self.first.dtype.kind == "c") & self._is_defined(
                name, expected.dtype
            )
            faults += [
                f"{name} of {self.first.dtype} {self.first[at]}, {self.second[at]} is {found[at]}, not {expected[at]}"
                for at in np.flatnonzero(is_wrong)[:3]
            ]
        return faults

    def _is_defined(self, name, result):
        """NumPy leaves some results to the processor."""
        if name.startswith("astype") and result.kind in "iu" and self.first.dtype.kind not in "biu":
            whole = np.trunc(self.first.real.astype(np.float64))
            return (whole >= np.iinfo(result).min) & (whole < np.iinfo(result).max + 1)
        if name in ("signbit", "copysign"):
            return ~np.isnan(self.first) & ~np.isnan(self.second)
        return self.first != 0 if name == "reciprocal" and result.kind in "iu" else True


def assert_no_faults(faults):
    assert not faults, "\n".join(faults)


def agree(name, found, expected, is_complex):
    if found.dtype.kind in "biu":
        return found == expected
    info = ml_dtypes.finfo(found.dtype)
    found, expected = (each.astype(np.complex128) for each in (found, expected))
    if name.startswith("astype") or (name in EXACT and not is_complex):
        is_same = (found == expected) & (np.signbit(found.real) == np.signbit(expected.real))
        return is_same | (np.isnan(found) & np.isnan(expected))
    # The error of the hardware's exponential grows with its operand, and the terms of a logaddexp may cancel.
    places = 1 if info.bits < 32 else 32 if name == "exp" else 8
    least = float(info.eps if name.startswith("logaddexp") else info.smallest_subnormal)
    return np.isclose(found, expected, places * float(info.eps), places * least, equal_nan=True)


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["int8", "uint64", "bfloat16", "float32"] if ON_SIMULATOR else DTYPES, ids=str)
def test_a_launch_computes_what_numpy_does(dtype):
    case = Case(np.dtype(dtype))
    few_items = {} if ON_SIMULATOR else {"threads_per_block": 1024, "items_per_thread": 2, "vector_items": 2}
    launch = tile.jit(pin=few_items)(case.function)[1]
    arrays = [case.first, case.second, *case.outs]
    launch_on_views(lambda first, second, *outs: launch(first, second, outs), arrays, arrays)
    assert_no_faults(case.faults())


@pytest.mark.slow
def test_the_cpp_computes_what_numpy_does_on_the_host():
    cases = list(map(Case, DTYPES))
    source = [CUDA_INTRINSICS]
    for number, case in enumerate(cases):
        call = call_on_host(None, {"first": case.first, "second": case.second, "outs": case.outs}, (1, 1, 1))
        program = read_kernel(case.function, call.arguments, call.grid, call.shared_memory)
        stores = [each for each in program.body if isinstance(each, nodes.Store)]
        source += [in_host_cpp(f"apply_{number}_{row}", store.value) for row, store in enumerate(stores)]
    run = compile_for_host(["items.cuh"], "\n".join(source))
    for number, case in enumerate(cases):
        for row, place in enumerate(case.places):
            run(f"apply_{number}_{row}", case.first, case.second, case.outs[place][row], len(case.first))
    assert_no_faults([fault for case in cases for fault in case.faults()])


def in_host_cpp(name, node):
    def leaf(each):
        if isinstance(each, nodes.Load):
            return f"(({formulas.cpp_type(each.dtype)}*){each.line.memory.name})[i]"
        return "i" if isinstance(each, nodes.Position) else None

    expressions = Expressions(leaf, Ranges())
    result = expressions.name(node)
    lines = "\n".join([*expressions.once, *expressions.each])
    return f"""
        extern "C" void {name}(void* first, void* second, {formulas.cpp_type(node.dtype)}* out, long count) {{
          {NAMESPACE}
          const tile::Window<1, 1, 1, 1, 0> slots(0, count);
          for (long i = 0; i < count; ++i) {{ {lines} out[i] = {result}; }}
        }}
    """
