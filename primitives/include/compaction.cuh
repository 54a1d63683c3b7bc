// Compaction by masks. A thread's mask has a bit for each of its N consecutive items, the first item's lowest.
#pragma once

namespace coopbench {

template <int N>
constexpr unsigned ALL_BITS = ~0u >> (32 - N);

// The bits of those of a thread's items that lie before position `valid` of the tile.
template <int N, int THREADS>
COOPBENCH_INLINE unsigned valid_bits(int rank, long long valid) {
  const int own = clamp(valid, N * THREADS) - rank * N;
  return own >= N ? ALL_BITS<N> : (1u << max(own, 0)) - 1;
}

// Makes a thread's mask from a tile of flags in memory. N is a power of two, and all the lanes of a warp call it.
template <class Flag, int N, int THREADS>
struct MaskLoader {
  static COOPBENCH_INLINE unsigned load(const Span<Flag>& flags, int rank) {
    const int count = clamp(flags.size, N * THREADS);
    if constexpr (sizeof(Flag) == 1 && N >= 4) {
      if (flags.stride == 1 && reinterpret_cast<size_t>(flags.data) % VECTOR_BYTES == 0) {
        return from_own_bytes(flags.data + rank * N, count - rank * N);
      }
    }
    return by_votes(flags, rank, count);
  }

 private:
  static constexpr int VECTOR_BYTES = N < 16 ? N : 16, BATCH = N < 8 ? N : 8;

  static COOPBENCH_INLINE unsigned from_own_bytes(const Flag* own, int left) {
    unsigned mask = 0;
    if (left < N) {
#pragma unroll 4
      for (int i = 0; i < left; ++i) mask |= unsigned(own[i] != 0) << i;
      return mask;
    }
    struct alignas(VECTOR_BYTES) Packs { unsigned words[N / 4]; };
    const Packs packs = *reinterpret_cast<const Packs*>(own);
#pragma unroll
    for (int i = 0; i < N / 4; ++i) {
      // The sum carries into the top bit of each byte that has any of its low bits set.
      const unsigned pack = packs.words[i], top_bits = (((pack & 0x7f7f7f7f) + 0x7f7f7f7f) | pack) & 0x80808080;
      // The product brings those four bits together at its own top.
      mask |= top_bits * (1u << 21 | 1u << 14 | 1u << 7 | 1u) >> 28 << 4 * i;
    }
    return mask;
  }

  // A warp reads 32 consecutive flags at a time, which coalesces. Each vote gives the masks of 32 / N threads.
  static COOPBENCH_INLINE unsigned by_votes(const Span<Flag>& flags, int rank, int count) {
    const unsigned lane = rank % 32u;
    const int first = (rank - lane) * N + lane;
    unsigned own_vote = 0;
#pragma unroll 1
    for (int start = 0; start < N; start += BATCH) {
      Flag loaded[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const int position = first + (start + i) * 32;
        loaded[i] = position < count ? flags[position] : Flag(0);
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const unsigned vote = __ballot_sync(~0u, loaded[i] != 0);
        if (int(lane * N / 32) - start == i) own_vote = vote;
      }
    }
    return own_vote >> lane * N % 32 & ALL_BITS<N>;
  }
};

// The positions of the items that a tile keeps, in shared memory. With those, neighbouring threads can write
// neighbouring results, and only the kept items are read.
template <int N, int THREADS>
struct KeptList {
  // The list skips a bank after each pass over all 32. The threads of a tile that keeps every item, or every other one,
  // would otherwise all write to a few banks.
  unsigned short positions[N * THREADS + N * THREADS / 64 * 2];

  COOPBENCH_INLINE unsigned short& operator[](unsigned number) { return positions[number + number / 64 * 2]; }

  // Lists a thread's kept items, of which the first has this number in the tile.
  COOPBENCH_INLINE void add(unsigned number, int rank, unsigned mask) {
    for (; mask; mask &= mask - 1) (*this)[number++] = rank * N + __ffs(mask) - 1;
  }

  // Copies the first `kept` listed items to `dst`, from `before` on. An item is WORDS words, which go to neighbouring
  // threads. Each thread starts BATCH loads before it waits for any. It calls `note(place, position)` for each item.
  template <int BATCH, int WORDS, class Word, class Note>
  COOPBENCH_INLINE void copy(
      const Span<Word>& src, const Span<Word>& dst, long long before, unsigned kept, unsigned rank, Note note) {
    const unsigned words = kept * WORDS;
    const Span<Word> target{&dst[before], kept, dst.stride};
#pragma unroll 1
    for (unsigned first = rank; first < words; first += BATCH * THREADS) {
      Word held[BATCH];
      unsigned from[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        // Loading the last word again takes fewer instructions than skipping the load.
        const unsigned number = min(first + i * THREADS, words - 1);
        from[i] = (*this)[number / WORDS];
        held[i] = (&src[from[i]])[number % WORDS];
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (first + i * THREADS >= words) continue;
        const unsigned long long number = (unsigned long long)first + i * THREADS;
        (&target[number / WORDS])[number % WORDS] = held[i];
        if (number % WORDS == 0) note(before + number / WORDS, from[i]);
      }
    }
  }
};

}  // namespace coopbench
