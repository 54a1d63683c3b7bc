"""Narrow items and structs move in wide accesses."""

import re

import numpy as np
import pytest
from host_cpp import compile_for_host
from support import assert_same, copy_kernel, cuda, from_dtype, launch, random_items, types, write_blocked

import coopbench as cb
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.runtime.snapshots import aligned_bytes

POINT = np.dtype([("x", "f4"), ("y", "f4"), ("z", "i4")], align=True)
RECORD = np.dtype([("key", "i8"), ("weight", "f8"), ("tags", "i4", (3,)), ("kind", "u1")], align=True)
#: The dtype, the items per thread, and the bytes of a vector.
TILES = [("uint8", 32, 16), ("int8", 8, 8), ("float16", 8, 16), (POINT, 4, 16), (POINT, 2, 8), (RECORD, 1, 16)]
THREADS = 3


@pytest.fixture(scope="module")
def on_host():
    source = "".join(
        f"""extern "C" int case_{number}({cpp}* src, {cpp}* dst, long count, {cpp} (*held)[{items}], {cpp}* fill) {{
              using Tile = Vectors<{cpp}, {items}, {THREADS}, {size}, false, {number % 2}>;
              bool has_vectors = true;
              const auto give_up = [&](auto&) {{ has_vectors = false; }};
              for (int rank = 0; rank < {THREADS}; ++rank) {{
                Tile::load<0>({{src, count, sizeof(*src)}}, rank, held[rank], *fill, give_up);
                Tile::store<0>({{dst, count, sizeof(*dst)}}, rank, held[rank], give_up);
              }}
              return has_vectors;
            }}"""
        for number, (dtype, items, size) in enumerate(TILES)
        for cpp in [parse_dtype(dtype).cpp]
    )
    return compile_for_host(["items.cuh", "tiles.cuh", "vectors.cuh"], source)


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_vectors_move_exactly_the_items_that_are_there(tile, on_host):
    dtype, items, vector_bytes = np.dtype(tile[0]), *tile[1:]
    size = THREADS * items
    for count, offset in [*((count, 0) for count in range(size + 2)), (size, 4)]:
        src, dst = (aligned_bytes((size + 1) * dtype.itemsize, offset) for _ in range(2))
        src[:] = np.arange(len(src)) % 200 + 1
        held, fill = np.zeros(size * dtype.itemsize, "u1"), np.full(dtype.itemsize, 255, "u1")
        moved = min(count, size) * dtype.itemsize
        has_vectors = on_host(f"case_{TILES.index(tile)}", src, dst, count, held, fill)
        is_packed = TILES.index(tile) % 2
        assert has_vectors == (not offset and (moved % vector_bytes == 0 if is_packed else count >= size))
        if has_vectors:
            assert held.tobytes() == src[:moved].tobytes().ljust(len(held), b"\xff")
            assert dst.tobytes() == src[:moved].tobytes().ljust(len(dst), b"\0")


@pytest.mark.kernel
@pytest.mark.parametrize("tile", TILES, ids=str)
@pytest.mark.parametrize(("family", "modifier"), [(cb.block, "default"), (cb.warp, "cs")])
def test_vectorize_at_any_alignment_and_length(tile, family, modifier):
    dtype, items, _ = tile
    item, lanes = np.dtype(dtype), {"threads_per_warp": 4} if family is cb.warp else {}
    load = family.load(dtype, 4, items, "vectorize", cache_modifier=modifier, **lanes)
    store = family.store(dtype, 4, items, "vectorize", cache_modifier="default", **lanes)

    @cuda.jit
    def kernel(src, begin, end, held, dst):
        mine = cuda.local.array(items, item)
        load(src[begin:end], mine, src[0])
        write_blocked(held, mine)
        store(dst[begin:end], mine)

    size = load.tile_size
    src = random_items(dtype, size + 16)
    for begin, count in [(0, size), (1, size), (4, size), (16, size // 2), (0, size - 1), (0, 0)]:
        held, dst, expected = np.zeros(size, dtype), np.zeros_like(src), np.zeros_like(src)
        launch(kernel, 1, 4, src, begin, begin + count, held, dst)
        expected[begin : begin + count] = src[begin : begin + count]
        assert_same(held, src[np.r_[begin : begin + count, [0] * (size - count)].astype(int)])
        assert_same(dst, expected)


def accesses(kernel, dtype):
    """The widths in bytes of a kernel's loads and of its stores."""
    array = types.Array(from_dtype(np.dtype(dtype)), 1, "C")
    ptx = cb.compile(kernel, (array, array), arch="sm_90").ptx
    found = [re.findall(rf"\b{verb}\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx) for verb in ("ld", "st")]
    return [{int(count or 1) * int(bits) // 8 for count, bits in each} for each in found]


@pytest.mark.parametrize(("dtype", "items"), [("float16", 8), ("uint8", 16), (RECORD, 1)], ids=str)
def test_vectorize_moves_16_bytes_at_a_time(dtype, items):
    shape = dtype, 64, items, "vectorize"
    load, store = cb.block.load(*shape, cache_modifier="default"), cb.block.store(*shape, cache_modifier="default")
    assert [max(widths) for widths in accesses(copy_kernel(load, store, dtype), dtype)] == [16, 16]


def test_a_kernels_own_copy_of_an_aligned_struct_moves_words():
    load = cb.block.load(RECORD, 64, 2, "direct", cache_modifier="default")

    @cuda.jit
    def kernel(src, dst):
        items = cuda.local.array(2, RECORD)
        load(src, items)
        write_blocked(dst, items)
        dst[-1] = src[-1]

    assert [min(widths) for widths in accesses(kernel, RECORD)] == [8, 8]
