"""`load_mask` and `look_back_select`, in kernels, and their C++ on the host."""

import numpy as np
import pytest
from host_cpp import compile_for_host
from structs import AFFINE
from support import ON_SIMULATOR, assert_same, cuda, launch, random_items, types

import coopbench as cb

COUNT = 601 if ON_SIMULATOR else 1_000_003


def random_flags(dtype, count):
    """Half are zero. Of the others, many have only their top bit set."""
    top = 1 << 8 * np.dtype(dtype).itemsize - 1
    bits = np.random.default_rng(0).choice(np.array([0, 0, 0, 1, top, top | 6], np.uint64), count)
    return bits.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("dtype", "flag", "items", "count_dtype", "spare"),
    [("int32", "uint8", 8, "int32", 3), (AFFINE, "int32", 4, "int64", 0), ("uint8", "int64", 1, "int32", -100)],
)
def test_flagged_items_and_their_indices_are_kept_as_far_as_there_is_room(dtype, flag, items, count_dtype, spare):
    select = cb.block.look_back_select(dtype, 64, items, count_dtype=count_dtype, batch=2)
    load_mask = cb.block.load_mask(flag, policy=select.policy)

    @cuda.jit
    def kernel(src, flags, dst, indices, counts, state):
        tile = cuda.blockIdx.x
        before = cuda.local.array(1, types.int64)
        mask = load_mask(flags[tile * select.tile_size :])
        kept = select(src[tile * select.tile_size :], mask, dst[1:-1], state, tile, indices=indices, before=before)
        counts[tile] = before[0] + kept

    # The flags past the end of the items keep nothing.
    src, flags, tiles = random_items(dtype, COUNT), random_flags(flag, COUNT + 9), -(-COUNT // select.tile_size)
    wanted = np.flatnonzero(flags[:COUNT])
    room = len(wanted) + spare
    dst, indices, counts = np.zeros(room + 2, dtype), np.zeros(room, np.int64), np.zeros(tiles, np.int64)
    expected = dst.copy()
    expected[1 : 1 + len(wanted[:room])] = src[wanted[:room]]
    launch(kernel, tiles, 64, src, flags, dst, indices, counts, select.new_state(tiles))
    assert_same(dst, expected)
    assert_same(indices[: len(wanted)], wanted[:room])
    assert_same(counts, np.searchsorted(wanted, select.tile_size * np.arange(1, tiles + 1)))


SHAPES = [("uint8", 32), ("uint8", 8), ("uint8", 2), ("uint32", 16)]
CPP_TYPES = {"uint8": "unsigned char", "uint32": "unsigned"}


@pytest.fixture(scope="module")
def on_host():
    masks = (
        f"""extern "C" void masks_{flag}_{items}({CPP_TYPES[flag]}* data, long size, long stride, unsigned* masks) {{
          for (int first : {{0, 32}}) on_each_lane(32, [=](int lane) {{
            const int rank = first + lane;
            masks[rank] = MaskLoader<{CPP_TYPES[flag]}, {items}, 64>::load({{data, size, stride}}, rank);
          }});
        }}"""
        for flag, items in SHAPES
    )
    compact = """extern "C" int compact(unsigned* masks, long valid, unsigned* src, unsigned* dst, long* positions) {
      KeptList<31, 8> list;
      unsigned kept = 0;
      for (int rank = 0; rank < 8; ++rank) {
        const unsigned mask = masks[rank] & valid_bits<31, 8>(rank, valid);
        list.add(kept, rank, mask);
        kept += std::popcount(mask);
      }
      const auto note = [=](long long place, unsigned position) { positions[place] = position; };
      const Span<unsigned> from{src, valid, 16}, to{dst, 300, 12};
      for (int rank = 0; rank < 8; ++rank) list.copy<4, 3>(from, to, 2, kept, rank, note);
      return kept;
    }"""
    return compile_for_host(["items.cuh", "tiles.cuh", "compaction.cuh"], "\n".join([*masks, compact]))


@pytest.mark.parametrize(("flag", "items"), SHAPES)
@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:], np.s_[::2], np.s_[:77], np.s_[:0]], ids=str)
def test_the_cpp_makes_masks_at_any_alignment_stride_and_length(on_host, flag, items, index):
    flags, masks = random_flags(flag, 2 * 64 * items)[index], np.zeros(64, np.uint32)
    on_host(f"masks_{flag}_{items}", flags, len(flags), flags.strides[0], masks)
    bits = (masks[:, None] >> np.arange(32) & 1).astype(bool)
    assert_same(np.flatnonzero(bits[:, :items]), np.flatnonzero(flags[: 64 * items]))
    assert not bits[:, items:].any()


@pytest.mark.parametrize("valid", [0, 100, 248])
@pytest.mark.parametrize("masks", [random_items("uint32", 8), np.full(8, 2**32 - 1, np.uint32)], ids=["half", "all"])
def test_the_cpp_copies_the_listed_items_word_by_word(on_host, masks, valid):
    src, dst, positions = random_items("uint32", 248 * 4).reshape(-1, 4), np.zeros((300, 3), "u4"), np.zeros(300, "i8")
    wanted = np.flatnonzero((masks[:, None] >> np.arange(31) & 1).ravel()[:valid])
    assert on_host("compact", masks, valid, src, dst, positions) == len(wanted)
    assert_same(dst, np.pad(src[wanted, :3], ((2, 298 - len(wanted)), (0, 0))))
    assert_same(positions[2 : 2 + len(wanted)], wanted)
