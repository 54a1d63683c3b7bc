"""Runs coopbench's own headers on the host, as an old GPU would. g++ compiles them, and a thread stands for a lane."""

import ctypes
import shutil
import subprocess
import tempfile

import numpy as np
import pytest
from support import ROOT

CUDA_IN_CPP = """
#include <algorithm>
#include <barrier>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <thread>
#include <utility>
#include <vector>
using std::max, std::min;
#define COOPBENCH_INLINE inline
namespace cuda {
namespace std = ::std;
template <class = void> struct minimum { template <class T> T operator()(T a, T b) const { return min(a, b); } };
template <class = void> struct maximum { template <class T> T operator()(T a, T b) const { return max(a, b); } };
}
namespace cub {
struct NullType {};
using CacheLoadModifier = int;
using CacheStoreModifier = int;
constexpr CacheStoreModifier STORE_DEFAULT = 0;
template <int, class T> T ThreadLoad(const T* address) { return *address; }
template <int, class T> void ThreadStore(T* address, T value) { *address = value; }
template <class T> struct Traits {
  using UnsignedBits = std::conditional_t<sizeof(T) == 1, unsigned char, std::conditional_t<sizeof(T) == 2,
      unsigned short, std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>>>;
};
}
struct uint2 { unsigned words[2]; };
struct uint4 { unsigned words[4]; };
using __half = _Float16;
struct __nv_bfloat16 {
  unsigned short bits;
  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float value) {
    const unsigned word = std::bit_cast<unsigned>(value);
    bits = value != value ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
};
struct __half2 { __half low, high; };
__half2 __floats2half2_rn(float, float), __floats2bfloat162_rn(float, float);
float __low2float(__half2), __high2float(__half2);
bool __isShared(const void*), __isGlobal(const void*);
size_t __cvta_generic_to_global(const void*), __cvta_generic_to_shared(const void*);
void* __cvta_global_to_generic(size_t);
unsigned atomicExch(unsigned*, unsigned), atomicAnd(unsigned*, unsigned), atomicOr(unsigned*, unsigned);
void __trap();
int __clz(unsigned), __clzll(unsigned long long);
inline float __double2float_rz(double value) {
  const float nearest = value;
  return std::abs(nearest) > std::abs(value) ? std::nextafter(nearest, 0.0f) : nearest;
}

thread_local int this_lane;
std::barrier<>* warp_barrier;
unsigned long long offered[32];
template <int W> unsigned warp_mask() { return 0; }
template <int N, int THREADS> int valid_slots(int, long long);
template <class T> T __shfl_sync(unsigned, T value, int lane, int width) {
  offered[this_lane] = value;
  warp_barrier->arrive_and_wait();
  value = offered[lane % width];
  warp_barrier->arrive_and_wait();
  return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance, int width = 32) {
  return __shfl_sync(mask, value, this_lane ^ distance, width);
}
// As a template, this gives way to the vote that a test of whole blocks defines.
template <class = void> unsigned __ballot_sync(unsigned mask, bool holds) {
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(__shfl_sync(mask, holds, lane, 32)) << lane;
  return bits;
}
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
template <class Work> void on_each_lane(int lanes, Work work) {
  std::barrier<> barrier(lanes);
  warp_barrier = &barrier;
  std::vector<std::jthread> threads;
  for (int lane = 0; lane < lanes; ++lane) threads.emplace_back([=] { work(this_lane = lane); });
}
"""


def compile_for_host(headers, source):
    """A function that calls one of the source's `extern "C"` functions by its name, on NumPy arrays and integers."""
    if not shutil.which("g++"):
        pytest.skip("needs g++ on PATH")
    includes = "".join(f'#include "{header}"\n' for header in headers)
    with tempfile.TemporaryDirectory() as folder:
        options = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}/primitives/include", "-o", f"{folder}/host.so"]
        text = f"{CUDA_IN_CPP}{includes}using namespace coopbench;\n{source}"
        subprocess.run(["g++", *options, "-x", "c++", "-"], input=text, text=True, check=True)
        library = ctypes.CDLL(f"{folder}/host.so")

    def call(name, *arguments):
        words = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
        return getattr(library, name)(*map(ctypes.c_int64, words))

    return call
