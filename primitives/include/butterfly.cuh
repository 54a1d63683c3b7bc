// Reductions in which lanes swap their partial results, so that every thread ends with the total.
#pragma once

namespace coopbench {

template <class T>
COOPBENCH_INLINE T shuffle_xor(const T& value, int distance, unsigned mask) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(mask, word, distance);
  T other;
  memcpy(&other, words, sizeof(T));
  return other;
}

// Whether swapping its operands changes no bit of the result. A comparison of floats could pick either zero.
template <class T, class Op>
constexpr bool is_symmetric = cuda::std::is_same_v<Op, Plus<T>> ||
#if __CUDA_ARCH__ >= 800
                              (cuda::std::is_same_v<T, float> &&
                               (cuda::std::is_same_v<Op, Minimum<T>> || cuda::std::is_same_v<Op, Maximum<T>>)) ||
#endif
                              (cuda::std::is_integral_v<T> &&
                               (cuda::std::is_same_v<Op, Minimum<T>> || cuda::std::is_same_v<Op, Maximum<T>>));

// The total of each LANES consecutive lanes, in order. `mask` names all the lanes that call it together.
template <int LANES, class T, class Op>
COOPBENCH_INLINE T butterfly(T total, Op op, unsigned mask) {
#if __CUDA_ARCH__ >= 800
  if constexpr (LANES == 32 && cuda::std::is_integral_v<T> && sizeof(T) == 4 && is_symmetric<T, Op>) {
    if constexpr (cuda::std::is_same_v<Op, Plus<T>>) return __reduce_add_sync(mask, total);
    else if constexpr (cuda::std::is_same_v<Op, Minimum<T>>) return __reduce_min_sync(mask, total);
    else return __reduce_max_sync(mask, total);
  }
#endif
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) {
    T other = shuffle_xor(total, distance, mask);
    if constexpr (!is_symmetric<T, Op>) {
      if (lane_id() & distance) cuda::std::swap(total, other);
    }
    total = op(total, other);
  }
  return total;
}

// With CONVERGED, all the lanes of the physical warp that have not returned make each call together.
template <class T, int LANES, bool CONVERGED>
struct WarpButterfly {
  using TempStorage = cub::NullType;

  COOPBENCH_INLINE explicit WarpButterfly(TempStorage&) {}

  template <int N, class Op>
  COOPBENCH_INLINE T Reduce(const T (&items)[N], Op op) {
    return butterfly<LANES>(fold(items, op), op, CONVERGED ? ~0u : warp_mask<LANES>());
  }
};

// For a block of whole warps. It has one barrier.
template <class T, int X, int Y, int Z>
struct BlockButterfly {
  static constexpr int WARPS = X * Y * Z / 32;
  // So many lanes share the reading of the warps' totals.
  static constexpr int READERS = WARPS <= 8 ? 1 : WARPS % 4 == 0 ? 4 : WARPS % 2 == 0 ? 2 : 1;
  struct alignas(16) TempStorage {
    T totals[READERS][WARPS / READERS];
  };
  TempStorage& temp;

  COOPBENCH_INLINE explicit BlockButterfly(TempStorage& temp) : temp(temp) {}

  template <int N, class Op>
  COOPBENCH_INLINE T Reduce(const T (&items)[N], Op op) {
    const T of_warp = butterfly<32>(fold(items, op), op, ~0u);
    if constexpr (WARPS == 1) return of_warp;
    const unsigned thread = cub::RowMajorTid(X, Y, Z);
    if (thread % 32 == 0) (&temp.totals[0][0])[thread / 32] = of_warp;
    __syncthreads();
    return butterfly<READERS>(fold(temp.totals[thread % READERS], op), op, ~0u);
  }

  // For an elastic block, which may have been launched with fewer warps. `nothing` stands for an absent one's total.
  template <int N, class Op>
  COOPBENCH_INLINE T Reduce(const T (&items)[N], Op op, T nothing) {
    constexpr int PER_READER = WARPS / READERS;
    const unsigned thread = threadIdx.x, warps = blockDim.x / 32;
    // The compiler would work this address out anew in each branch, where its latency shows.
    const unsigned address = untraced(unsigned(__cvta_generic_to_shared(&temp)));
    auto& totals = static_cast<TempStorage*>(__cvta_shared_to_generic(address))->totals;
    if (thread >= warps && thread < WARPS) (&totals[0][0])[thread] = nothing;
    const T of_warp = butterfly<32>(fold(items, op), op, ~0u);
    if (warps == 1) return of_warp;
    if (thread % 32 == 0) (&totals[0][0])[thread / 32] = of_warp;
    __syncthreads();
    const bool needs_readers = warps > PER_READER;
    const T total = fold(totals[needs_readers ? thread % READERS : 0], op);
    return needs_readers ? butterfly<READERS>(total, op, ~0u) : total;
  }
};

}  // namespace coopbench
