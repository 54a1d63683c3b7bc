// Hands the tiles of an array to a TopK.
#pragma once

namespace coopbench {

// The first tile, the last, and then the others with the bits of their numbers reversed. Whether the items rise or
// fall, few tiles then beat all those before them.
struct ScrambledTiles {
  static constexpr unsigned END = ~0u;
  const unsigned last;
  unsigned step = 0;

  // The tile after tile 0, and so on.
  COOPBENCH_INLINE unsigned next() {
    if (last == 0) return END;
    if (step++ == 0) return last;
    const int bits = bit_length(last - 1);
    for (; step - 1 < 1ull << bits; ++step) {
      const unsigned tile = __brev(step - 1) >> (32 - bits);
      if (tile < last) return tile;
    }
    return END;
  }
};

// A contiguous array is read in aligned vectors, so its first tile may begin before the array does.
// While one tile is worked on, the next is on its way: into registers with DOUBLE_BUFFER, and else into the L2 cache.
template <class TopK, class T, int N, bool IS_CONTIGUOUS, bool DOUBLE_BUFFER>
struct ArrayTiles {
  using Bits = typename TopK::Order::Bits;
  static constexpr int TILE = TopK::TILE;
  static constexpr int MOST_RUN = IS_CONTIGUOUS ? 16 / sizeof(T) : 1;
  static constexpr int RUN = (N & -N) < MOST_RUN ? (N & -N) : MOST_RUN;

  // Narrow items stay packed, so that nothing waits for a load until its tile's turn comes.
  using Word = cuda::std::conditional_t<(sizeof(T) < 4 && RUN * sizeof(T) >= 4), unsigned, Bits>;
  static constexpr int ITEMS_PER_WORD = sizeof(Word) / sizeof(T);

  struct alignas(RUN * sizeof(T)) Vector {
    Word words[RUN / ITEMS_PER_WORD];

    COOPBENCH_INLINE T get(int i) const {
      return bit_cast<T>(Bits(words[i / ITEMS_PER_WORD] >> 8 * sizeof(T) * (i % ITEMS_PER_WORD)));
    }

    // The item's bits must be zero.
    COOPBENCH_INLINE void set(int i, T item) {
      words[i / ITEMS_PER_WORD] |= Word(bit_cast<Bits>(item)) << 8 * sizeof(T) * (i % ITEMS_PER_WORD);
    }
  };

  // Each block of a cluster takes an equal share of the array.
  template <class Cluster>
  static COOPBENCH_INLINE void add_all(TopK& topk, const Span<T>& whole) {
    if (whole.size > TopK::MOST_ITEMS) __trap();
    if (whole.size <= 0 || topk.k == 0) return;
    const long long share = (whole.size + Cluster::SIZE * RUN - 1) / (Cluster::SIZE * RUN) * RUN;
    const long long first = Cluster::rank() * share;
    const long long size = Cluster::SIZE == 1 ? whole.size : max(min(share, whole.size - first), 0ll);
    const Span<T> src{&whole[first], size, whole.stride};
    const int lead = reinterpret_cast<size_t>(src.data) / sizeof(T) % RUN;
    ScrambledTiles tiles{unsigned(max(size + lead - 1, 0ll) / TILE)};
    const int rank = topk.group.rank;
    Vector loaded[N / RUN];
    if constexpr (DOUBLE_BUFFER) load(rank, src, -lead, loaded);
#pragma unroll 1
    for (unsigned tile = 0; tile != ScrambledTiles::END;) {
      const bool is_first = tile == 0;
      const long long start = (long long)tile * TILE - lead;
      if constexpr (!DOUBLE_BUFFER) load(rank, src, start, loaded);
      tile = tiles.next();
      const long long next_start = (long long)tile * TILE - lead;
      if (IS_CONTIGUOUS && !DOUBLE_BUFFER && tile != ScrambledTiles::END) {
        prefetch(&src[next_start], clamp(size - next_start, TILE) * sizeof(T), rank, TopK::THREADS);
      }
      T items[N];
#pragma unroll
      for (int i = 0; i < N; ++i) items[i] = loaded[i / RUN].get(i % RUN);
      if (DOUBLE_BUFFER && tile != ScrambledTiles::END) load(rank, src, next_start, loaded);
      topk.template add<RUN, Cluster>(items, first + start, clamp(-start, TILE), clamp(size - start, TILE), is_first);
    }
  }

 private:
  static COOPBENCH_INLINE void load(int rank, const Span<T>& src, long long start, Vector (&vectors)[N / RUN]) {
    const Span<T> own{&src[start + rank * RUN], 0, src.stride};
    const int begin = clamp(-start, TILE), end = clamp(src.size - start, TILE);
    if (end - begin == TILE) {
#pragma unroll
      for (int i = 0; i < N / RUN; ++i) vectors[i] = reinterpret_cast<const Vector&>(own[TopK::template step_to<RUN>(i * RUN)]);
      return;
    }
    const int own_begin = begin - rank * RUN, own_end = end - rank * RUN;
#pragma unroll
    for (int i = 0; i < N / RUN; ++i) {
      const int step = TopK::template step_to<RUN>(i * RUN);
      vectors[i] = Vector{};
      if (step >= own_begin && step + RUN <= own_end) {
        vectors[i] = reinterpret_cast<const Vector&>(own[step]);
      } else if (step + RUN > own_begin && step < own_end) {
#pragma unroll
        for (int j = 0; j < RUN; ++j) {
          if (step + j >= own_begin && step + j < own_end) vectors[i].set(j, own[step + j]);
        }
      }
    }
  }
};

}  // namespace coopbench
