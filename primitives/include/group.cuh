// The threads that make a call together, so that one algorithm serves a block and a logical warp.
#pragma once

namespace coopbench {

// An ELASTIC block may have been launched with fewer warps than its THREADS make.
template <int THREADS, bool IS_WARP, bool ELASTIC = false>
struct Group {
  static constexpr bool IS_ELASTIC = ELASTIC;
  static constexpr int SIZE = THREADS;
  static constexpr int WARPS = (THREADS + 31) / 32;

  // The warps' totals. Calls take turns with its two halves, so each needs only one barrier.
  // It must not share a union with anything that is written while the group is in use.
  struct TempStorage {
    unsigned long long totals[2][2][WARPS];
  };

  TempStorage& temp;
  const int rank;
  int turn = 0;

  COOPBENCH_INLINE Group(TempStorage& temp, int rank) : temp(temp), rank(rank) {}

  COOPBENCH_INLINE int size() const { return ELASTIC ? blockDim.x : THREADS; }

  // The lanes of this thread's warp that belong to the group.
  COOPBENCH_INLINE unsigned lanes() const {
    if constexpr (IS_WARP) return warp_mask<THREADS>();
    else return ~0u >> (31 - last_lane());
  }

  COOPBENCH_INLINE void sync() const {
    if constexpr (WARPS > 1) __syncthreads();
    else if constexpr (THREADS > 1) __syncwarp(lanes());
  }

  // Whether any thread's flag is set. It is also a barrier, as are `exclusive_sum` and `bounds`.
  COOPBENCH_INLINE bool any(bool flag) const {
    if constexpr (THREADS == 1) return flag;
    if constexpr (WARPS > 1) return __syncthreads_or(flag);
    sync();
    return __any_sync(lanes(), flag);
  }

  template <class Count>
  COOPBENCH_INLINE Count exclusive_sum(Count count, Count& total) {
    const Count through = warp_scan(count, Add{});
    if constexpr (WARPS == 1) {
      sync();
      total = THREADS == 1 ? count : __shfl_sync(lanes(), through, last_lane(), WIDTH);
      return through - count;
    }
    auto& totals = temp.totals[turn ^= 1][0];
    if (lane() == last_lane()) totals[warp()] = through;
    sync();
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Count) == 4 && THREADS % 32 == 0) {
      const Count of_warp = lane() < warps() ? Count(totals[lane()]) : 0;
      total = __reduce_add_sync(~0u, of_warp);
      return __reduce_add_sync(~0u, lane() < warp() ? of_warp : 0) + through - count;
    }
#endif
    Count before = through - count;
    total = 0;
#pragma unroll
    for (int other = 0; other < warps(); ++other) {
      total += Count(totals[other]);
      if (other < warp()) before += Count(totals[other]);
    }
    return before;
  }

  // Makes `low` the least of the threads' lows, and `high` the greatest of their highs.
  template <class Number>
  COOPBENCH_INLINE void bounds(Number& low, Number& high) {
    low = ~warp_maximum(Number(~low));
    high = warp_maximum(high);
    if constexpr (WARPS == 1) return sync();
    auto& totals = temp.totals[turn ^= 1];
    if (lane() == 0) {
      totals[0][warp()] = low;
      totals[1][warp()] = high;
    }
    sync();
    // Only the last warp can have fewer lanes than there are warps.
    constexpr int READERS = THREADS % 32 ? 1 : 32;
#pragma unroll
    for (int first = 0; first < WARPS; first += READERS) {
      const int other = min(first + lane() % READERS, warps() - 1);
      low = min(low, Number(totals[0][other]));
      high = max(high, Number(totals[1][other]));
    }
    if constexpr (READERS > 1) {
      low = ~warp_maximum(Number(~low));
      high = warp_maximum(high);
    }
  }

 private:
  static constexpr int WIDTH = IS_WARP ? THREADS : 32;

  COOPBENCH_INLINE int warps() const { return ELASTIC ? blockDim.x / 32 : WARPS; }
  COOPBENCH_INLINE int warp() const { return WARPS == 1 ? 0 : unsigned(rank) / 32; }
  COOPBENCH_INLINE int lane() const { return unsigned(rank) % 32; }
  COOPBENCH_INLINE int last_lane() const { return THREADS % 32 && warp() == WARPS - 1 ? THREADS % 32 - 1 : 31; }

  template <class Number, class Op>
  COOPBENCH_INLINE Number warp_scan(Number number, Op op) const {
#pragma unroll
    for (int distance = 1; distance < (THREADS < 32 ? THREADS : 32); distance *= 2) {
      const Number earlier = __shfl_up_sync(lanes(), number, distance, WIDTH);
      if (lane() >= distance) number = op(earlier, number);
    }
    return number;
  }

  template <class Number>
  COOPBENCH_INLINE Number warp_maximum(Number number) const {
    if constexpr (THREADS == 1) return number;
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Number) == 4 && WIDTH == 32) return __reduce_max_sync(lanes(), number);
#endif
    return __shfl_sync(lanes(), warp_scan(number, cuda::maximum<>{}), last_lane(), WIDTH);
  }
};

// A tile in shared memory. Its gaps keep the threads' runs of items in different banks.
template <class T, int COUNT>
struct SharedTile {
  T slots[COUNT + COUNT / 32];

  COOPBENCH_INLINE T& operator[](unsigned position) { return slots[with_gaps(position)]; }

  template <int N>
  COOPBENCH_INLINE void write_blocked(int rank, const T (&items)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) at<N>(rank * N, i) = items[i];
  }

  template <bool STRIPED, int N>
  COOPBENCH_INLINE void read(int rank, T (&items)[N]) {
    constexpr int THREADS = COUNT / N;
#pragma unroll
    for (int i = 0; i < N; ++i) items[i] = STRIPED ? at<THREADS>(i * THREADS, rank) : at<N>(rank * N, i);
  }

  template <int N>
  COOPBENCH_INLINE void gather(const unsigned (&positions)[N], T (&items)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) items[i] = (*this)[positions[i]];
  }

 private:
  static COOPBENCH_INLINE unsigned with_gaps(unsigned position) { return position + position / 32; }

  // `first` is a multiple of STEP, and `offset` is less. Where their gaps add up, a thread needs only one address.
  template <int STEP>
  COOPBENCH_INLINE T& at(unsigned first, unsigned offset) {
    if constexpr (32 % STEP == 0 || STEP % 32 == 0) return (slots + with_gaps(first))[with_gaps(offset)];
    else return (*this)[first + offset];
  }
};

// How many of a thread's N slots lie before position `valid` of a blocked tile. It may be negative, or over N.
template <int N, int THREADS>
COOPBENCH_INLINE int valid_slots(int rank, long long valid) {
  return valid >= N * THREADS ? N : clamp(valid, N * THREADS) - rank * N;
}

}  // namespace coopbench
