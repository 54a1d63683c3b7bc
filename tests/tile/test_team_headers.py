"""The C++ with which a block folds columns and a warp stages its rows, run on the host with a thread for each lane."""

import numpy as np
import pytest
from host_cpp import compile_for_host
from test_ufuncs import CUDA_INTRINSICS

pytestmark = pytest.mark.slow

BLOCK_IN_CPP = """
#include <deque>
#define __shared__ static
thread_local struct { unsigned x; } threadIdx;
std::barrier<>* block_barrier;
std::deque<std::barrier<>> warp_barriers;
long long shuffled[256];
bool has_returned[256];
void __syncthreads() { block_barrier->arrive_and_wait(); }
void __syncwarp() { warp_barriers[threadIdx.x / 32].arrive_and_wait(); }
bool __isGlobal(const void*) { return false; }
size_t __cvta_generic_to_global(const void*) { return 0; }
void* __cvta_global_to_generic(size_t) { return nullptr; }
template <class T> T __shfl_sync(unsigned, T value, int lane) {
  memcpy(&shuffled[threadIdx.x], &value, sizeof(T));
  __syncwarp();
  memcpy(&value, &shuffled[threadIdx.x / 32 * 32 + lane], sizeof(T));
  __syncwarp();
  return value;
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int distance) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane < distance ? lane : lane - distance);
}
unsigned __ballot_sync(unsigned mask, bool vote) {
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) {
    votes |= (__shfl_sync(mask, vote, lane) && !has_returned[threadIdx.x / 32 * 32 + lane]) << lane;
  }
  return votes;
}
namespace cub {
template <int, class T> T ShuffleUp(T value, int distance, int, unsigned mask) {
  return __shfl_up_sync(mask, value, distance);
}
}
namespace coopbench {
template <class T, int N, class Op> T fold(const T (&items)[N], Op op) {
  T total = items[0];
  for (int i = 1; i < N; ++i) total = op(total, items[i]);
  return total;
}
}
#include "columns.cuh"
#include "staging.cuh"

// The threads that `returns` picks leave at once.
template <class Returns, class Work> void on_block(int count, Returns returns, Work work) {
  std::barrier<> barrier(count);
  block_barrier = &barrier;
  warp_barriers.clear();
  for (int first = 0; first < count; first += 32) warp_barriers.emplace_back(min(count - first, 32));
  for (int rank = 0; rank < count; ++rank) has_returned[rank] = returns(rank);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < count; ++rank) threads.emplace_back([&, rank] {
    threadIdx.x = rank;
    if (!has_returned[rank]) work(rank);
    warp_barriers[rank / 32].arrive_and_drop();
    barrier.arrive_and_drop();
  });
}

// Each item is a map `x -> a * x + b` modulo 2^32, with `a` in its high half.
using Map = unsigned long long;
const auto then = [](Map f, Map g) { return (f >> 32) * (g >> 32) << 32 | unsigned(f * (g >> 32) + g); };

template <int LEVELS, int GROUPS> void scan_columns(Map (*x)[LEVELS][2], Map* totals, long long columns) {
  using Fold = ColumnFold<Map, LEVELS, GROUPS>;
  typename Fold::TempStorage temp[GROUPS];
  on_block(LEVELS * GROUPS, [&](int rank) { return rank % GROUPS >= columns; }, [&](int rank) {
    Map total;
    auto& own = x[rank % GROUPS][rank / GROUPS];
    Fold(temp[rank % GROUPS]).InclusiveScan(own, own, then, total);
    if (rank / GROUPS == LEVELS / 2) totals[rank % GROUPS] = total;
  });
}

// Each item gets its place in its row added, in a block of two warps whose threads have consecutive items.
template <class T, int THREADS, int N>
void number_rows(char* x, char* out, long long rows, long long width, long long pitch) {
  using Direct = tile::Transfer<1, sizeof(T), sizeof(T)>;
  using Staged = tile::StagedTransfer<THREADS < 32 ? THREADS : 32, 2, tile::Copy::STAGED, Direct>;
  on_block(64, [&](int rank) { return rank / THREADS >= rows; }, [&](int rank) {
    const tile::Window<THREADS, N, N, 1, 0> slots(rank % THREADS, width);
    const long long start = rank / THREADS * pitch * sizeof(T);
    T items[N];
    Staged::template load<0>(slots, x + start, sizeof(T), items);
    for (int i = 0; i < N; ++i) items[i] += slots.position(i);
    Staged::template store<0>(slots, out + start, sizeof(T), items);
  });
}

// The same for a row that starts and ends at whole vectors, which only the store stages.
template <class T, int VECTOR, int N>
void number_aligned_row(char* x, char* out, long long width) {
  using Direct = tile::Transfer<VECTOR, VECTOR * sizeof(T), sizeof(T)>;
  on_block(64, [](int) { return false; }, [&](int rank) {
    const tile::Window<64, N, N, VECTOR, 0> slots(rank, width);
    T items[N];
    Direct::template load<0>(slots, x, sizeof(T), items);
    for (int i = 0; i < N; ++i) items[i] += slots.position(i);
    tile::StagedTransfer<32, 2, tile::Copy::STAGED, Direct>::template store<0>(slots, out, sizeof(T), items);
  });
}
"""
ALIGNED = [
    ("uint16", 8, 16),
    ("uint16", 4, 12),
    ("uint16", 4, 8),
    ("uint32", 4, 4),
    ("uint32", 4, 24),
    ("uint64", 2, 6),
]
FOLDS = [(1, 8), (4, 4), (8, 8), (32, 2), (64, 2), (4, 32), (2, 64), (4, 6)]
STAGINGS = [
    ("uint8", 1, 9),
    ("uint16", 2, 6),
    ("uint16", 8, 10),
    ("uint32", 32, 5),
    ("uint16", 64, 8),
    ("uint64", 4, 3),
]


@pytest.fixture(scope="module")
def on_host():
    functions = [
        f'extern "C" void scan_{levels}_{groups}(Map (*x)[{levels}][2], Map* totals, long long columns)'
        f"{{ scan_columns<{levels}, {groups}>(x, totals, columns); }}"
        for levels, groups in FOLDS
    ]
    functions += [
        f'extern "C" void number_{dtype}_{threads}(char* x, char* out, long rows, long width, long pitch)'
        f"{{ number_rows<{dtype}_t, {threads}, {items}>(x, out, rows, width, pitch); }}"
        for dtype, threads, items in STAGINGS
    ]
    functions += [
        f'extern "C" void aligned_{dtype}_{items}(char* x, char* out, long width)'
        f"{{ number_aligned_row<{dtype}_t, {vector}, {items}>(x, out, width); }}"
        for dtype, vector, items in ALIGNED
    ]
    return compile_for_host(["items.cuh"], "\n".join([CUDA_INTRINSICS, BLOCK_IN_CPP, *functions]))


@pytest.mark.parametrize(("levels", "groups"), FOLDS)
@pytest.mark.parametrize("idle", [0, 1])
def test_columns_are_scanned_in_order_though_some_have_returned(on_host, levels, groups, idle):
    maps = np.random.default_rng(0).integers(0, 2**32, (groups - idle, 2 * levels, 2), np.uint32) | np.uint32(1)
    expected = maps.copy()
    for place in range(1, 2 * levels):
        expected[:, place] = expected[:, place - 1] * maps[:, place, 1:]
        expected[:, place, 0] += maps[:, place, 0]
    totals = np.zeros((len(maps), 2), np.uint32)
    on_host(f"scan_{levels}_{groups}", maps, totals, len(maps))
    np.testing.assert_array_equal(maps, expected)
    np.testing.assert_array_equal(totals, expected[:, -1])


@pytest.mark.parametrize(("dtype", "threads", "items"), STAGINGS)
def test_staged_rows_are_moved_whole_and_no_further(on_host, dtype, threads, items):
    generator, most_rows = np.random.default_rng(0), 64 // threads
    for width in (0, 1, threads * items // 2, threads * items - 1, threads * items):
        for rows, gap in (most_rows, 0), (most_rows, 0), (most_rows, 1), (max(most_rows - 1, 1), 0):
            pitch, (first, first_out) = width + gap, generator.integers(16, 32, 2)
            memory = generator.integers(0, 100, (2, rows * pitch + 64)).astype(dtype)
            expected = memory.copy()
            x = memory[0, first:][: rows * pitch].reshape(rows, pitch)[:, :width]
            expected[1, first_out:][: rows * pitch].reshape(rows, pitch)[:, :width] = x + np.arange(width)
            on_host(f"number_{dtype}_{threads}", memory[0, first:], memory[1, first_out:], rows, width, pitch)
            np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize(("dtype", "vector", "items"), ALIGNED)
def test_aligned_rows_are_stored_whole_and_no_further(on_host, dtype, vector, items):
    x, places = np.random.default_rng(0).integers(1, 100, 64 * items).astype(dtype), np.arange(64 * items)
    for width in (*range(0, len(x), 7 * vector), len(x) // 2, len(x)):
        out = np.zeros_like(x)
        on_host(f"aligned_{dtype}_{items}", x, out, width)
        np.testing.assert_array_equal(out, np.where(places < width, x + places.astype(dtype), 0))
