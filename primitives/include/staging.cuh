// Loads and stores that pass through shared memory, so that rows of any width and alignment are moved in vectors.
//
// A warp's items are one run of bytes: a piece of its row, or the rows of its several programs if they adjoin. The run
// keeps its alignment in shared memory, so all of it but its two ends is copied 16 bytes at a time.
#pragma once

namespace coopbench::tile {

// How a run gets into shared memory. A GPU that lacks one way takes the one before.
enum class Copy { STAGED, ASYNC, BULK };

// A run of up to BYTES, which a whole warp copies.
template <class T, int BYTES>
struct Run {
  static constexpr int VECTOR = 16, ROOM = BYTES + VECTOR, ROUNDS = (ROOM / VECTOR + 31) / 32;
  // The run is from `begin` to `end` in both, which are aligned.
  char* global;
  char* shared;
  int begin, end, lane;

  // The bytes before `begin` are read too. They are in the array's own allocation, since that is aligned.
  template <Copy COPY, cub::CacheLoadModifier MODIFIER>
  COOPBENCH_INLINE void fetch() const {
#if __CUDA_ARCH__ >= 900
    if constexpr (COPY == Copy::BULK) return fetch_in_bulk();
#endif
#if __CUDA_ARCH__ >= 800
    if constexpr (COPY != Copy::STAGED) return fetch_async();
#endif
    uint4 vectors[ROUNDS];
    for_each_vector([&](int i, int at) {
      vectors[i] = uint4{};
      if (at + VECTOR <= end) vectors[i] = read<VECTOR, MODIFIER, uint4>(global + at);
    });
    fetch_tail();
    for_each_vector([&](int i, int at) {
      if (at + VECTOR <= end) *reinterpret_cast<uint4*>(shared + at) = vectors[i];
    });
  }

  template <cub::CacheStoreModifier MODIFIER>
  COOPBENCH_INLINE void flush() const {
    const int first = (begin + VECTOR - 1) & -VECTOR;
    for_each_vector([&](int i, int at) {
      const bool is_whole = (i > 0 || at >= first) && at + VECTOR <= end;
      if (is_whole) write<VECTOR, MODIFIER>(global + at, *reinterpret_cast<const uint4*>(shared + at));
    });
    // Half of the lanes take the items before the first whole vector, and half those after the last.
    const bool is_head = lane < 16;
    const int at = (is_head ? begin : max(end & -VECTOR, first)) + lane % 16 * sizeof(T);
    if (at < (is_head ? min(first, end) : end)) item(global, at) = item(shared, at);
  }

  static COOPBENCH_INLINE Word<sizeof(T)>& item(char* memory, int at) {
    return *reinterpret_cast<Word<sizeof(T)>*>(memory + at);
  }

 private:
  template <class Visit>
  COOPBENCH_INLINE void for_each_vector(Visit visit) const {
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) visit(i, (32 * i + lane) * VECTOR);
  }

  COOPBENCH_INLINE void fetch_tail() const {
    if (const int at = (end & -VECTOR) + lane * sizeof(T); at < end) item(shared, at) = item(global, at);
  }

#if __CUDA_ARCH__ >= 900
  // One lane starts the copy of all the whole vectors, and a barrier object counts their bytes as they arrive.
  COOPBENCH_INLINE void fetch_in_bulk() const {
    __shared__ unsigned long long barriers[32];
    const unsigned barrier = __cvta_generic_to_shared(barriers + threadIdx.x / 32), bytes = end & -VECTOR;
    if (lane == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(barrier) : "memory");
    // The copy must come after the lanes' own accesses to both memories, and after the barrier is set up.
    asm volatile("fence.proxy.async;" : : : "memory");
    __syncwarp();
    if (lane == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" : : "r"(barrier), "r"(bytes) : "memory");
      if (bytes) {
        const unsigned to = __cvta_generic_to_shared(shared);
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     : : "r"(to), "l"(__cvta_generic_to_global(global)), "r"(bytes), "r"(barrier) : "memory");
      }
    }
    fetch_tail();
    for (unsigned has_arrived = 0; !has_arrived;) {
      asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], 0; selp.u32 %0, 1, 0, done; }"
                   : "=r"(has_arrived) : "r"(barrier) : "memory");
    }
    __syncwarp();
    if (lane == 0) asm volatile("mbarrier.inval.shared::cta.b64 [%0];" : : "r"(barrier) : "memory");
  }
#endif

#if __CUDA_ARCH__ >= 800
  // The last copy reads only up to `end`.
  COOPBENCH_INLINE void fetch_async() const {
    for_each_vector([&](int, int at) {
      if (at >= end) return;
      const unsigned to = __cvta_generic_to_shared(shared + at), bytes = min(end - at, VECTOR);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   : : "r"(to), "l"(__cvta_generic_to_global(global + at)), "r"(bytes) : "memory");
    });
    asm volatile("cp.async.wait_all;" : : : "memory");
  }
#endif
};

// Transfers of one size share their memory.
template <int WARPS, int ROOM>
COOPBENCH_INLINE char* staging_memory() {
  alignas(16) __shared__ char memory[WARPS][ROOM];
  return memory[threadIdx.x / 32];
}

// A warp has LANES threads of each of its programs. Those of them that have not returned all make each call.
// `Direct` is the `Transfer` for a warp whose items are not one run.
template <int LANES, int WARPS, Copy COPY, class Direct>
struct StagedTransfer {
  template <cub::CacheLoadModifier MODIFIER, class Slots, class T, int N>
  static COOPBENCH_INLINE void load(const Slots& slots, char* first, long long stride, T (&items)[N]) {
    Run<T, 32 * N * sizeof(T)> run;
    int own;
    if (!find_run(slots, first, run, own)) return Direct::template load<MODIFIER>(slots, first, stride, items);
    run.template fetch<COPY, MODIFIER>();
    __syncwarp();
    const auto* words = &run.item(run.shared, own);
#pragma unroll
    for (int i = 0; i < N; ++i) items[i] = bit_cast<T>(Word<sizeof(T)>(words[slots.offset(i)]));
    __syncwarp();
  }

  template <cub::CacheStoreModifier MODIFIER, class Slots, class T, int N>
  static COOPBENCH_INLINE void store(const Slots& slots, char* first, long long stride, const T (&items)[N]) {
    constexpr bool has_whole_vectors = Direct::WORD_BYTES >= 8 && Slots::STEP % Direct::VECTOR_ITEMS == 0;
    if constexpr (LANES == 32 && Slots::RUN_ITEMS == N && has_whole_vectors) store_aligned<MODIFIER>(slots, first, items);
    else store_as_run<MODIFIER>(slots, first, stride, items);
  }

 private:
  // Each thread has a few consecutive vectors. The lanes exchange them, so that each store writes whole sectors.
  template <cub::CacheStoreModifier MODIFIER, class Slots, class T, int N>
  static COOPBENCH_INLINE void store_aligned(const Slots& slots, char* first, const T (&items)[N]) {
    constexpr int BYTES = Direct::WORD_BYTES, VECTOR = Direct::VECTOR_ITEMS, COUNT = N / VECTOR, PER_LINE = 128 / BYTES;
    static_assert(BYTES == VECTOR * sizeof(T));
    auto* shared = reinterpret_cast<Word<BYTES>*>(staging_memory<WARPS, Run<T, 32 * N * sizeof(T)>::ROOM>());
    // Threads with an even count of vectors would meet in the banks, so each line of those gets an order of its own.
    const auto place = [](unsigned vector) { return COUNT % 2 ? vector : vector ^ vector / PER_LINE % PER_LINE; };
    const int lane = threadIdx.x % 32, shift = lane * (VECTOR - N);
    Word<BYTES> vectors[COUNT];
    memcpy(vectors, items, sizeof(vectors));
#pragma unroll
    for (int i = 0; i < COUNT; ++i) shared[place(lane * COUNT + i)] = vectors[i];
    __syncwarp();
    char* own = first + (slots.start + shift) * int(sizeof(T));
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const Word<BYTES> vector = shared[place(32 * i + lane)];
      if (Slots::IS_FULL || shift + 32 * i * VECTOR < slots.remaining) write<BYTES, MODIFIER>(own + 32 * i * BYTES, vector);
    }
    __syncwarp();
  }

  template <cub::CacheStoreModifier MODIFIER, class Slots, class T, int N>
  static COOPBENCH_INLINE void store_as_run(const Slots& slots, char* first, long long stride, const T (&items)[N]) {
    Run<T, 32 * N * sizeof(T)> run;
    int own;
    if (!find_run(slots, first, run, own)) return Direct::template store<MODIFIER>(slots, first, stride, items);
    // The compiler would otherwise work the address out anew under each guard.
    auto* words = &run.item(run.shared, untraced(own));
#pragma unroll
    for (int i = 0; i < N; ++i) {
      // A spare slot's place may be that of the next program's item.
      if (LANES == 32 || slots.has(i)) words[slots.offset(i)] = bit_cast<Word<sizeof(T)>>(item(items, i));
    }
    __syncwarp();
    run.template flush<MODIFIER>();
    __syncwarp();
  }

  // False unless the warp has all its programs, and their rows adjoin. `own` gets where the thread's first slot lies.
  template <class Slots, class T, int BYTES>
  static COOPBENCH_INLINE bool find_run(const Slots& slots, char* first, Run<T, BYTES>& run, int& own) {
    constexpr int SIZE = sizeof(T);
    const int lane = threadIdx.x % 32, skipped = lane % LANES * Slots::RUN_ITEMS;
    char* start = first + (slots.start - skipped) * SIZE;
    int bytes = min(max(slots.remaining + skipped, 0), LANES * Slots::COUNT) * SIZE;
    own = skipped * SIZE;
    // The lanes' earlier accesses to these items come first.
    __syncwarp();
    if constexpr (LANES < 32) {
      const long long offset = reinterpret_cast<size_t>(start) - __shfl_sync(~0u, reinterpret_cast<size_t>(start), 0);
      const int end = int(offset) + bytes, previous_end = __shfl_up_sync(~0u, end, LANES);
      if (__ballot_sync(~0u, lane < LANES || offset == previous_end) != ~0u) return false;
      start -= offset;
      own += offset;
      bytes = __shfl_sync(~0u, end, 31);
    }
    // An empty run may start beyond its array, so nothing before it is read.
    const int shift = bytes ? reinterpret_cast<size_t>(start) % 16 : 0;
    run = {start - shift, staging_memory<WARPS, Run<T, BYTES>::ROOM>(), shift, shift + bytes, lane};
    own += shift;
    return true;
  }
};

}  // namespace coopbench::tile
