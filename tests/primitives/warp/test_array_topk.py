import numpy as np
import pytest
from host_cpp import compile_for_host
from support import cuda, launch, rank
from warp_topk_support import check, tiles_of

import coopbench as cb
from coopbench.primitives.items.dtypes import parse_dtype

#: The dtype, the lanes, the items for each, the items of a chunk, and `largest`.
CASES = [
    ("float32", 4, 4, 4, True),
    ("float32", 2, 3, 16, False),
    ("float32", 8, 1, 1, True),
    ("float16", 4, 2, 32, True),
    ("float16", 2, 8, 2, False),
    ("float64", 2, 2, 4, True),
    ("int32", 1, 5, 8, False),
    ("uint16", 4, 1, 8, False),
    ("int8", 2, 2, 32, True),
    ("uint64", 1, 1, 2, False),
]
# What network.cuh and group.cuh need beside the usual stand-ins. The network's one `asm` gives the number 1.
# There is one logical warp, whose lanes all vote alike.
ON_HOST = """
namespace cub { template <int N> struct Log2 { static constexpr int VALUE = std::bit_width(N - 1u); }; }
struct { unsigned x; } blockDim;
int __syncthreads_or(int);
void __syncthreads();
void __syncwarp(unsigned = 0) { warp_barrier->arrive_and_wait(); }
bool __any_sync(unsigned, bool flag) { return flag; }
void __trap() { std::abort(); }
#include "group.cuh"
#include "key_order.cuh"
#define asm(...) one = 1
#include "network.cuh"
#undef asm
#define untraced(address) address
#include "halving_topk.cuh"
"""


@pytest.fixture(scope="module")
def on_host():
    source = "".join(
        f"""extern "C" int case_{number}({cpp}* src, long size, long stride, {cpp}* keys, int* indices, long k) {{
              using TopK = HalvingTopK<{cpp}, {items}, {lanes}, {chunk}, {int(largest)}, {number % 3 != 2:d}>;
              TopK::TempStorage temp;
              int counts[{lanes}];
              on_each_lane({lanes}, [&](int lane) {{
                counts[lane] = TopK::find<int>(temp, lane, {{src, size, stride}}, {{keys, k, sizeof(*keys)}}, {{indices, k, 4}});
              }});
              return counts[0];
            }}"""  # noqa: E501
        for number, (dtype, lanes, items, chunk, largest) in enumerate(CASES)
        for cpp in [parse_dtype(dtype).cpp]
    )
    source += """
        struct Size { using Key = __half; float operator()(float item) const { return std::abs(item); } };
        extern "C" void by_size(float* src, long size, float* items, int* indices) {
          using TopK = HalvingTopK<float, 2, 4, 8, true, false, Size>;
          TopK::TempStorage temp;
          on_each_lane(4, [&](int lane) { TopK::find<int>(temp, lane, {src, size, 4}, {items, 8, 4}, {indices, 8, 4}); });
        }"""  # noqa: E501
    return compile_for_host(["items.cuh", "operators.cuh", "tiles.cuh"], ON_HOST + source)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_algorithm_on_the_host(case, on_host):
    dtype, lanes, items, chunk, largest = case
    most_k = lanes * items
    turn = most_k * chunk
    parts = [np.s_[: 2 * turn], np.s_[1:], np.s_[3 : turn + 2], np.s_[5 : 5 + most_k // 2], np.s_[1:1], np.s_[::-2]]
    for tile in tiles_of(dtype, 3 * turn + 16):
        for part in parts:
            for k in most_k, most_k // 2:
                src, keys, indices = tile[part], np.zeros(k, dtype), np.zeros(k, "i4")
                count = on_host(f"case_{CASES.index(case)}", src, src.size, src.strides[0], keys, indices, k)
                check(src, src.size, largest, count, keys, indices)


def test_items_whose_keys_round_to_the_same_half_tie(on_host):
    src = np.random.default_rng(0).uniform(1, 1.01, 201).astype("f4") * np.resize(np.float32([1, -1]), 201)
    items, indices = np.zeros(8, "f4"), np.zeros(8, "i4")
    on_host("by_size", src, src.size, items, indices)
    np.testing.assert_array_equal(indices, np.argsort(-abs(src).astype("f2"), kind="stable")[:8])
    np.testing.assert_array_equal(items, src[indices])


@pytest.mark.kernel
@pytest.mark.parametrize("case", [*CASES, ("bfloat16", 16, 2, 16, False), ("bfloat16", 32, 1, 4, True)], ids=str)
def test_each_warp_finds_the_best_of_its_own_array(case):
    dtype, lanes, items, chunk, largest = case
    topk = cb.warp.array_topk(dtype, 32, items, threads_per_warp=lanes, largest=largest, chunk_items=chunk)
    warps, width = 32 // lanes, 2 * lanes * items * chunk + 5

    @cuda.jit
    def kernel(src, lengths, counts, keys, indices):
        row = cuda.blockIdx.x * warps + rank() // lanes
        counts[row] = topk(src[row, : lengths[row]], keys[row], indices[row])

    rows = max(warps, 4)
    with np.errstate(invalid="ignore"):
        src = np.resize(tiles_of("float32" if dtype == "bfloat16" else dtype, width).astype(dtype), (rows, width))
    lengths = np.resize([width, width - 7, width, width // 2, 0, 1, width], rows)
    counts, keys = np.zeros(rows, "i4"), np.zeros((rows, topk.tile_size), dtype)
    indices = np.zeros(keys.shape, "i8")
    launch(kernel, rows // warps, 32, src, lengths, counts, keys, indices)
    for row in range(rows):
        check(src[row], lengths[row], largest, counts[row], keys[row], indices[row])


def test_a_block_must_have_whole_warps():
    with pytest.raises(ValueError, match=r"multiple of 32 threads per block; got 48\. Use 64"):
        cb.warp.array_topk("float32", 48, 4, threads_per_warp=4)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_half_types_are_loaded_in_vectors_and_compared_in_pairs_where_the_gpu_can(arch):
    topk = cb.warp.array_topk("bfloat16", 32, 2, chunk_items=8)

    @cuda.jit
    def kernel(src, keys, indices):
        topk(src, keys, indices)

    built = cb.compile(kernel, "void(bfloat16[::1], bfloat16[::1], int32[::1])", arch=arch)
    assert ("max.NaN.bf16x2" in built.ptx) == (arch == "sm_90")
    assert ".v4." in built.ptx and built.local_bytes == 0
