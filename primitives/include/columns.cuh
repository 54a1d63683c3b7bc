// The reduction and the scan of a group whose threads are interleaved with those of other groups.
//
// A block has GROUPS of them, and neighbouring threads belong to neighbouring groups. A group's threads are its levels.
// Those that share a warp are a band, and pass their totals on with shuffles. The bands meet in shared memory.
#pragma once

namespace coopbench {

// All the block's threads that have not returned make each call together.
template <class T, int LEVELS, int GROUPS>
struct ColumnFold {
  static constexpr int BAND = 32 % GROUPS ? 1 : 32 / GROUPS < LEVELS ? 32 / GROUPS : LEVELS, BANDS = LEVELS / BAND;
  struct TempStorage {
    T totals[BANDS];
  };
  TempStorage& temp;
  const unsigned level = threadIdx.x / GROUPS;

  COOPBENCH_INLINE explicit ColumnFold(TempStorage& temp) : temp(temp) {}

  template <int N, class Op>
  COOPBENCH_INLINE T Reduce(const T (&items)[N], Op op) {
    T total;
    levels_before(fold(items, op), op, total);
    return total;
  }

  template <int N, class Op>
  COOPBENCH_INLINE void InclusiveScan(T (&in)[N], T (&out)[N], Op op, T& total) {
    const T before = levels_before(fold(in, op), op, total);
    out[0] = in[0];
    if (level > 0) out[0] = op(before, in[0]);
#pragma unroll
    for (int i = 1; i < N; ++i) out[i] = op(out[i - 1], in[i]);
  }

  template <int N, class Op>
  COOPBENCH_INLINE void InclusiveScan(T (&in)[N], T (&out)[N], T running, Op op, T& total) {
    const T before = levels_before(fold(in, op), op, total);
    if (level > 0) running = op(running, before);
#pragma unroll
    for (int i = 0; i < N; ++i) out[i] = running = op(running, in[i]);
  }

  template <int N, class Op>
  COOPBENCH_INLINE void ExclusiveScan(T (&in)[N], T (&out)[N], T running, Op op, T& total) {
    const T before = levels_before(fold(in, op), op, total);
    if (level > 0) running = op(running, before);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const T item = in[i];
      out[i] = running;
      running = op(running, item);
    }
  }

 private:
  // From each level's own total to the fold of the earlier ones, which is undefined in the first.
  template <class Op>
  COOPBENCH_INLINE T levels_before(T through, Op op, T& total) {
    total = through;
    if constexpr (LEVELS == 1) return through;
    const unsigned band = level / BAND, place = level % BAND;
#pragma unroll
    for (int distance = 1; distance < BAND; distance *= 2) {
      const T earlier = cub::ShuffleUp<32>(through, distance * GROUPS, 0, ~0u);
      if (place >= distance) through = op(earlier, through);
    }
    if (place == BAND - 1) temp.totals[band] = through;
    __syncthreads();

    T before = total = temp.totals[0];
#pragma unroll
    for (int other = 1; other < BANDS; ++other) {
      if (other == band) before = total;
      total = op(total, temp.totals[other]);
    }
    if constexpr (BAND > 1) {
      const T in_band = cub::ShuffleUp<32>(through, GROUPS, 0, ~0u);
      if (band == 0) before = in_band;
      else if (place > 0) before = op(before, in_band);
    }
    return before;
  }
};

}  // namespace coopbench
