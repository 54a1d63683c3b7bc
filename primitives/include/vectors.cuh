// Loads and stores of up to 16 bytes at a time, for items of any size.
#pragma once

namespace coopbench {

// A tile as vectors of BYTES, which are blocked or striped over the threads.
// An array that they do not suit, such as a misaligned one, is left to a function that moves it item by item.
//
// With PACKED, the two ways part and meet at 32-bit words, and not at items with a register each. That suits structs,
// and items that are converted a word at a time. Others would take more registers for it.
template <class T, int N, int THREADS, int BYTES, bool STRIPED, bool PACKED>
struct Vectors {
  template <cub::CacheLoadModifier MODIFIER, class LoadItems>
  static COOPBENCH_INLINE void load(const Span<T>& src, int rank, T (&items)[N], T fill, LoadItems load_items) {
    const int count = clamp(src.size, N * THREADS);
    Vector vectors[COUNT];
    T loose[N];
    if (suit(src, count)) {
#pragma unroll
      for (int i = 0; i < N; ++i) loose[i] = fill;
      copy_words(loose, vectors);
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        if (exists(rank, i, count)) vectors[i] = cub::ThreadLoad<MODIFIER>(vector_of(src, rank, i));
      }
      if constexpr (!PACKED) memcpy(items, vectors, sizeof(items));
    } else if constexpr (PACKED) {
      load_items(loose);
      copy_words(loose, vectors);
    } else {
      load_items(items);
    }
    if constexpr (PACKED) copy_words(vectors, items);
  }

  template <cub::CacheStoreModifier MODIFIER, class StoreItems>
  static COOPBENCH_INLINE void store(const Span<T>& dst, int rank, T (&items)[N], StoreItems store_items) {
    const int count = clamp(dst.size, N * THREADS);
    Vector vectors[COUNT];
    if constexpr (PACKED) copy_words(items, vectors);
    if (suit(dst, count)) {
      if constexpr (!PACKED) memcpy(vectors, items, sizeof(items));
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        if (exists(rank, i, count)) cub::ThreadStore<MODIFIER>(vector_of(dst, rank, i), vectors[i]);
      }
    } else if constexpr (PACKED) {
      T loose[N];
      copy_words(vectors, loose);
      store_items(loose);
    } else {
      store_items(items);
    }
  }

 private:
  static constexpr int COUNT = N * sizeof(T) / BYTES;
  // Taking partial tiles too would cost these a few registers.
  static constexpr bool ONLY_FULL = !STRIPED && !PACKED;
  // So many vectors hold exactly so many items.
  static constexpr int COMMON_BYTES = (sizeof(T) | BYTES) & -(sizeof(T) | BYTES);
  static constexpr int WHOLE_VECTORS = sizeof(T) / COMMON_BYTES, WHOLE_ITEMS = BYTES / COMMON_BYTES;

  template <int SIZE, class Fitting, class Other>
  using IfOfSize = cuda::std::conditional_t<BYTES == SIZE, Fitting, Other>;
  using Vector = IfOfSize<16, uint4, IfOfSize<8, uint2, IfOfSize<4, unsigned, IfOfSize<2, unsigned short, T>>>>;

  static COOPBENCH_INLINE bool suit(const Span<T>& array, int count) {
    const bool has_whole_vectors = ONLY_FULL ? array.size >= N * THREADS : count % WHOLE_ITEMS == 0;
    return array.stride == sizeof(T) && reinterpret_cast<size_t>(array.data) % BYTES == 0 && has_whole_vectors;
  }

  static COOPBENCH_INLINE bool exists(int rank, int number, int count) {
    return ONLY_FULL || (STRIPED ? number * THREADS + rank : rank * COUNT + number) * WHOLE_ITEMS < count * WHOLE_VECTORS;
  }

  static COOPBENCH_INLINE Vector* vector_of(const Span<T>& array, int rank, int number) {
    Vector* first = reinterpret_cast<Vector*>(array.data);
    return STRIPED ? first + rank + number * THREADS : first + rank * COUNT + number;
  }
};

// A tile in which each thread has runs of RUN items, and the runs are striped over the threads.
template <class T, int N, int THREADS, int RUN, bool PACKED = false>
struct VectorStripes {
  using TempStorage = cub::NullType;
  using Runs = Vectors<T, N, THREADS, RUN * sizeof(T), true, PACKED>;

  // The place in the tile of a thread's slot.
  static COOPBENCH_INLINE int position(int rank, int slot) { return (slot / RUN * THREADS + rank) * RUN + slot % RUN; }

  // Overwrites this thread's slots at and past position `valid`.
  static COOPBENCH_INLINE void pad(T (&items)[N], int rank, long long valid, T padding) {
    if (valid >= N * THREADS) return;
    const int count = clamp(valid, N * THREADS);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (position(rank, i) >= count) items[i] = padding;
    }
  }

  template <cub::CacheLoadModifier MODIFIER>
  static COOPBENCH_INLINE void load(const Span<T>& src, int rank, T (&items)[N], T fill) {
    Runs::template load<MODIFIER>(src, rank, items, fill, [&](T (&loose)[N]) {
      const int count = clamp(src.size, N * THREADS);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        loose[i] = position(rank, i) < count ? cub::ThreadLoad<MODIFIER>(&src[position(rank, i)]) : fill;
      }
    });
  }

  template <cub::CacheStoreModifier MODIFIER>
  static COOPBENCH_INLINE void store(const Span<T>& dst, int rank, T (&items)[N]) {
    Runs::template store<MODIFIER>(dst, rank, items, [&](T (&loose)[N]) {
      const int count = clamp(dst.size, N * THREADS);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (position(rank, i) < count) cub::ThreadStore<MODIFIER>(&dst[position(rank, i)], loose[i]);
      }
    });
  }
};

}  // namespace coopbench
