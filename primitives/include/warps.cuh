// CUB's warp scan and reduction take one item a lane. These take arrays, as the block's classes do.
// A logical warp of one lane needs no shuffle, and one with a mask for each lane is slow.
#pragma once

namespace coopbench {

COOPBENCH_INLINE unsigned lane_id() {
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// The lanes of this thread's logical warp.
template <int W>
COOPBENCH_INLINE unsigned warp_mask() {
  if constexpr (W == 32) return ~0u;
  else return ((1u << W) - 1) << (lane_id() / W * W);
}

template <class T, int N, class Op>
COOPBENCH_INLINE T fold(const T (&items)[N], Op op) {
  T total = items[0];
#pragma unroll
  for (int i = 1; i < N; ++i) total = op(total, items[i]);
  return total;
}

template <class T, int W>
struct WarpReduce {
  using Cub = cub::WarpReduce<T, W>;
  using TempStorage = typename Cub::TempStorage;
  TempStorage& temp;

  COOPBENCH_INLINE explicit WarpReduce(TempStorage& temp) : temp(temp) {}

  template <int N, class Op>
  COOPBENCH_INLINE T Reduce(const T (&items)[N], Op op) {
    if constexpr (W == 1) return fold(items, op);
    else return Cub(temp).Reduce(fold(items, op), op);
  }

  // `flag` marks the first lane of each segment, or with `Tails` the last.
  template <bool Tails, bool Broadcast, class Op>
  COOPBENCH_INLINE T Segments(T item, int flag, Op op) {
    const T total = Tails ? Cub(temp).TailSegmentedReduce(item, flag, op) : Cub(temp).HeadSegmentedReduce(item, flag, op);
    if constexpr (!Broadcast) return total;
    const unsigned mask = warp_mask<W>(), flags = __ballot_sync(mask, flag) & mask;
    const unsigned heads = (Tails ? flags << 1 : flags) | (mask & -mask);
    return cub::ShuffleIndex<32>(total, 31 - __clz(heads & (~0u >> (31 - lane_id()))), mask);
  }
};

// With CONVERGED, all the lanes of the physical warp that have not returned make each call together.
template <class T, int W, bool CONVERGED = false>
struct WarpScan {
  using Cub = cub::WarpScan<T, W>;
  using TempStorage = typename Cub::TempStorage;
  TempStorage& temp;

  COOPBENCH_INLINE explicit WarpScan(TempStorage& temp) : temp(temp) {}

  template <int N, class Op>
  COOPBENCH_INLINE void InclusiveScan(T (&in)[N], T (&out)[N], Op op, T& aggregate) {
    const T before = lanes_before(in, op, aggregate);
    out[0] = lane_id() % W ? T(op(before, in[0])) : in[0];
#pragma unroll
    for (int i = 1; i < N; ++i) out[i] = op(out[i - 1], in[i]);
  }

  template <int N, class Op>
  COOPBENCH_INLINE void InclusiveScan(T (&in)[N], T (&out)[N], T initial, Op op, T& aggregate) {
    T running = prefix(in, initial, op, aggregate);
#pragma unroll
    for (int i = 0; i < N; ++i) out[i] = running = op(running, in[i]);
  }

  template <int N, class Op>
  COOPBENCH_INLINE void ExclusiveScan(T (&in)[N], T (&out)[N], T initial, Op op, T& aggregate) {
    T running = prefix(in, initial, op, aggregate);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const T item = in[i];
      out[i] = running;
      running = op(running, item);
    }
  }

 private:
  // Undefined in the first lane.
  template <int N, class Op>
  COOPBENCH_INLINE T lanes_before(const T (&in)[N], Op op, T& aggregate) {
    if constexpr (W == 1) return aggregate = fold(in, op);
    if constexpr (CONVERGED) {
      T through = fold(in, op);
#pragma unroll
      for (int distance = 1; distance < W; distance *= 2) {
        const T earlier = cub::ShuffleUp<W>(through, distance, 0, ~0u);
        if (lane_id() % W >= distance) through = op(earlier, through);
      }
      aggregate = cub::ShuffleIndex<W>(through, W - 1, ~0u);
      return cub::ShuffleUp<W>(through, 1, 0, ~0u);
    }
    T through;
    Cub(temp).InclusiveScan(fold(in, op), through, op, aggregate);
    return cub::ShuffleUp<W>(through, 1, 0, warp_mask<W>());
  }

  template <int N, class Op>
  COOPBENCH_INLINE T prefix(const T (&in)[N], T initial, Op op, T& aggregate) {
    const T before = lanes_before(in, op, aggregate);
    return lane_id() % W ? T(op(initial, before)) : initial;
  }
};

}  // namespace coopbench
