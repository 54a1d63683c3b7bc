import numpy as np
import pytest
from host_cpp import compile_for_host
from support import cuda, launch, rank, read_blocked
from warp_topk_support import check, tiles_of

import coopbench as cb
from coopbench.primitives.items.dtypes import parse_dtype

CASES = [
    ("float32", 32, 8, True),
    ("float32", 4, 3, False),
    ("float16", 8, 5, True),
    ("float64", 2, 4, True),
    ("int32", 8, 2, False),
    ("uint32", 1, 1, True),
    ("int64", 4, 4, True),
    ("int8", 1, 7, False),
]


@pytest.fixture(scope="module")
def on_host():
    source = "".join(
        f"""extern "C" int case_{number}({cpp} (*tile)[{items}], long valid, {cpp}* keys, int* indices, long k) {{
              int counts[{lanes}];
              on_each_lane({lanes}, [&](int lane) {{
                using TopK = WarpTopK<{cpp}, {items}, {lanes}, {int(largest)}>;
                counts[lane] = TopK::find<int>(tile[lane], lane, valid, {{keys, k, sizeof(*keys)}}, {{indices, k, 4}});
              }});
              return counts[0];
            }}"""
        for number, (dtype, lanes, items, largest) in enumerate(CASES)
        for cpp in [parse_dtype(dtype).cpp]
    )
    return compile_for_host(["items.cuh", "operators.cuh", "tiles.cuh", "key_order.cuh", "warp_topk.cuh"], source)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_algorithm_on_the_host(case, on_host):
    dtype, lanes, items, largest = case
    size = lanes * items
    for tile in tiles_of(dtype, size):
        for valid, k in [(size, 40), (size // 2 + 1, 40), (size + 1, 3), (-1, 3), (size, 0)]:
            keys, indices = np.zeros(k, dtype), np.zeros(k, "i4")
            count = on_host(f"case_{CASES.index(case)}", tile, valid, keys, indices, k)
            check(tile, valid, largest, count, keys, indices)


@pytest.mark.kernel
@pytest.mark.parametrize("case", [*CASES, ("bfloat16", 16, 2, False)], ids=str)
def test_each_warp_finds_its_own_best(case):
    dtype, lanes, items, largest = case
    topk = cb.warp.topk(dtype, 4 * lanes, items, threads_per_warp=lanes, largest=largest)
    item, size = np.dtype(dtype), lanes * items

    @cuda.jit
    def kernel(src, valid, counts, keys, indices):
        warp = rank() // lanes
        mine = cuda.local.array(items, item)
        read_blocked(src, mine)
        counts[warp] = topk(mine, keys[warp], indices[warp], valid=valid[warp])

    tiles = tiles_of("float32" if dtype == "bfloat16" else dtype, size).astype(dtype)
    for valid, k in [([size] * 4, 8), ([0, size + 1, size // 2 + 1, size - 1], 40)]:
        counts, keys, indices = np.zeros(4, "i4"), np.zeros((4, k), dtype), np.zeros((4, k), "i8")
        launch(kernel, 1, 4 * lanes, tiles.ravel(), np.array(valid), counts, keys, indices)
        for warp, tile in enumerate(tiles):
            check(tile, valid[warp], largest, counts[warp], keys[warp], indices[warp])


@pytest.mark.kernel
def test_rows_into_shared_memory_while_other_warps_have_left():
    load = cb.warp.load("float32", 32, 4, threads_per_warp=8)
    topk = cb.warp.topk("float32", 32, 4, threads_per_warp=8)

    @cuda.jit
    def kernel(x, out):
        keys, indices = cuda.shared.array((4, 3), np.float32), cuda.shared.array((4, 3), np.int32)
        row, lane = cuda.threadIdx.x // 8, cuda.threadIdx.x % 8
        if row >= len(x):
            return
        items = cuda.local.array(4, np.float32)
        load(x[row], items)
        if lane < topk(items, keys[row], indices[row]):
            out[row, lane] = indices[row, 2 - lane]

    x, out = -np.random.default_rng(0).random((3, 21), "f4"), np.zeros((3, 3), "i4")
    launch(kernel, 1, 32, x, out)
    np.testing.assert_array_equal(out, np.argsort(x)[:, -3:])


@pytest.mark.parametrize(("arch", "has_redux"), [("sm_75", False), ("sm_80", True)])
def test_a_whole_warp_takes_its_minimum_in_one_instruction(arch, has_redux):
    topk = cb.warp.topk("float32", 32, 8)

    @cuda.jit
    def kernel(src, keys, indices):
        items = cuda.local.array(8, np.float32)
        read_blocked(src, items)
        topk(items, keys, indices)

    built = cb.compile(kernel, "void(float32[::1], float32[::1], int32[::1])", arch=arch)
    assert ("redux.sync" in built.ptx) == has_redux
    assert built.local_bytes == built.shared_bytes == 0
