// The best few items of a logical warp's blocked tile, by one arg-max for each.
//
// An item's word has its ordinal above its position. The words differ, so a round is one minimum over the warp, and
// nothing has to be struck out: the next round looks only at greater words.
//
// A word has no room for a whole ordinal, so it holds the distance from the best one, up to FAR. The best few are
// usually that close. Once only far items are left, the words are made afresh from the best of those.
#pragma once

namespace coopbench {

template <class T, int N, int W, bool LARGEST>
struct WarpTopK {
  using TempStorage = cub::NullType;

  // Returns how many items it has written.
  template <class Index>
  static COOPBENCH_INLINE int find(const T (&items)[N], int lane, long long valid, Span<T> keys, Span<Index> indices) {
    const int count = min(clamp(valid, W * N), min(clamp(keys.size, W * N), clamp(indices.size, W * N)));
    WarpTopK rounds(items, lane, valid);
    // Each lane keeps the result of one round, and then they all write at once.
#pragma unroll 1
    for (int first = 0; first < count; first += W) {
      const int batch = min(count - first, W);
      Word kept = 0;
#pragma unroll 1
      for (int round = 0; round < batch; ++round) {
        const Word word = rounds.take_best();
        if (lane == round) kept = word;
      }
      const unsigned position = kept % POSITIONS;
      const T key = item_at(items, position);
      if (lane < batch) {
        keys[first + lane] = key;
        indices[first + lane] = position;
      }
    }
    return count;
  }

 private:
  using Order = KeyOrder<T, LARGEST>;
  using Word = typename Order::Ordinal;

  static constexpr Word POSITIONS = cuda::std::bit_ceil(unsigned(W * N));
  static constexpr Word FAR = ~Word(0) / POSITIONS;
  static constexpr bool ALL_ARE_NEAR = Order::LAST < FAR;

  const int lane;
  Word ordinals[N], words[N];
  Word origin = 0;     // The ordinal that the distances count from.
  Word next_word = 0;  // Every lower word has been taken.

  COOPBENCH_INLINE WarpTopK(const T (&items)[N], int lane, long long valid) : lane(lane) {
#pragma unroll
    for (int i = 0; i < N; ++i) ordinals[i] = Order::ordinal(items[i]);
    pad(ordinals, lane, W, valid, Order::LAST);
    make_words(0);
  }

  // For the items whose ordinals are `lowest` or more. The distances of the others wrap round, and so come last.
  COOPBENCH_INLINE void make_words(Word lowest) {
    if constexpr (!ALL_ARE_NEAR) origin = least_from(ordinals, lowest);
#pragma unroll
    for (int i = 0; i < N; ++i) words[i] = min(ordinals[i] - origin, Word(FAR)) * POSITIONS + (lane * N + i);
  }

  COOPBENCH_INLINE Word take_best() {
    Word word = least_from(words, next_word);
    if (!ALL_ARE_NEAR && word >= FAR * POSITIONS) {
      make_words(origin + FAR);
      word = least_from(words, 0);
    }
    next_word = word + 1;
    return word;
  }

  // The least of the warp's numbers that are `lowest` or more. The others wrap round in the subtraction.
  static COOPBENCH_INLINE Word least_from(const Word (&numbers)[N], Word lowest) {
    Word least = numbers[0] - lowest;
#pragma unroll
    for (int i = 1; i < N; ++i) least = min(least, numbers[i] - lowest);
    return lowest + warp_minimum(least);
  }

  static COOPBENCH_INLINE Word warp_minimum(Word number) {
#if __CUDA_ARCH__ >= 800
    if constexpr (W == 32 && sizeof(Word) == 4) return __reduce_min_sync(~0u, number);
#endif
#pragma unroll
    for (int distance = 1; distance < W; distance *= 2) {
      number = min(number, __shfl_xor_sync(warp_mask<W>(), number, distance, W));
    }
    return number;
  }

  // An ordinal would not give back the sign of a zero, or the bits of a NaN.
  static COOPBENCH_INLINE T item_at(const T (&items)[N], unsigned position) {
    using Bits = typename Order::Bits;
    Word found = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      Word bits = bit_cast<Bits>(items[i]);
      if constexpr (W > 1) bits = __shfl_sync(warp_mask<W>(), bits, position / N, W);
      if (i == 0 || position % N == i) found = bits;
    }
    return bit_cast<T>(Bits(found));
  }
};

}  // namespace coopbench
