// A sorting network over words in a group's registers.
//
// Each thread sorts its own words with Batcher's odd-even merge sort. Bitonic merges then join the runs of 2, 4, 8...
// threads. Every comparison leaves the lesser word at the lower position, so a thread that does not exist can stand
// for the largest words, and any count of threads and of words works.
#pragma once

namespace coopbench {

// A word of two or three times 32 bits, the most significant part last.
template <int PARTS>
struct LongWord {
  unsigned parts[PARTS];

  COOPBENCH_INLINE unsigned long long top() const { return (unsigned long long)parts[PARTS - 1] << 32 | parts[PARTS - 2]; }

  COOPBENCH_INLINE bool operator<(const LongWord& other) const {
    if constexpr (PARTS == 2) return top() < other.top();
    else return (top() < other.top()) | ((top() == other.top()) & (parts[0] < other.parts[0]));
  }
};

COOPBENCH_INLINE unsigned lesser_or_greater(bool lesser, unsigned a, unsigned b) { return lesser ? min(a, b) : max(a, b); }

template <int PARTS>
COOPBENCH_INLINE LongWord<PARTS> lesser_or_greater(bool lesser, LongWord<PARTS> a, LongWord<PARTS> b) {
  const bool takes_b = (b < a) == lesser;
#pragma unroll
  for (int i = 0; i < PARTS; ++i) a.parts[i] = takes_b ? b.parts[i] : a.parts[i];
  return a;
}

COOPBENCH_INLINE unsigned shuffle_xor(unsigned lanes, unsigned word, int flipped) { return __shfl_xor_sync(lanes, word, flipped); }

template <int PARTS>
COOPBENCH_INLINE LongWord<PARTS> shuffle_xor(unsigned lanes, LongWord<PARTS> word, int flipped) {
#pragma unroll
  for (int i = 0; i < PARTS; ++i) word.parts[i] = shuffle_xor(lanes, word.parts[i], flipped);
  return word;
}

// Whichever of `a` and `b` was not chosen, by two multiply-adds for each 32 bits.
COOPBENCH_INLINE unsigned other_of(unsigned a, unsigned b, unsigned chosen, unsigned one) { return chosen * -one + (a * one + b); }

template <int PARTS>
COOPBENCH_INLINE LongWord<PARTS> other_of(LongWord<PARTS> a, LongWord<PARTS> b, LongWord<PARTS> chosen, unsigned one) {
#pragma unroll
  for (int i = 0; i < PARTS; ++i) a.parts[i] = other_of(a.parts[i], b.parts[i], chosen.parts[i], one);
  return a;
}

// With MULTIPLY_ADD, two in three of a thread's maxima are `a + b - min`. Multiply-adds run on a pipe of their own.
template <class Word, int N, class Group, bool MULTIPLY_ADD = false>
struct SortingNetwork {
  using Item = Word;

  struct TempStorage {
    Word words[Group::WARPS > 1 ? N * Group::SIZE : 1];
  };

  TempStorage& temp;
  Group& group;
  // The number 1, hidden from the compiler, which would otherwise turn the multiply-adds back into sums.
  unsigned one;

  COOPBENCH_INLINE SortingNetwork(TempStorage& temp, Group& group) : temp(temp), group(group) {
    asm("{ .reg .u32 blocks; mov.u32 blocks, %%nctaid.z; min.u32 %0, blocks, 1; }" : "=r"(one));
  }

  // Leaves the words in blocked order. The threads from `threads` on must hold only the largest word.
  // The scratch is free again when it returns.
  COOPBENCH_INLINE void sort(Word (&words)[N], int threads = Group::SIZE) {
    // A warp that has only the largest word keeps it, and needs to take part only in the steps between warps.
    const bool has_words = threads == group.size() || group.rank / 32 * 32 < threads;
    if (has_words) odd_even_merge<0, N>(words);
#pragma unroll(UNROLLED_STEPS)
    for (int level = 0; level < LEVELS_IN_WARP; ++level) {
      const int run = 1 << level;
      if (!has_words || (!Group::IS_ELASTIC && run >= threads)) break;
      compare_within_warp<true>(words, run);
      merge_within_warp(words, run / 2);
    }
    if constexpr (Group::WARPS > 1) {
#pragma unroll 1
      for (int run = 32; run < threads; run *= 2) {
        compare_between_warps<true>(words, run);
#pragma unroll 1
        for (int distance = run / 2; distance >= 32; distance /= 2) compare_between_warps<false>(words, distance);
        if (has_words) merge_within_warp(words, 16);
      }
    }
  }

  // For a logical warp with two sorted tiles. `words` gets the lesser half of all their words, in order.
  COOPBENCH_INLINE void keep_least(Word (&words)[N], const Word (&others)[N]) {
    static_assert(Group::WARPS == 1 && IS_POWER_OF_TWO);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      Word mirrored = others[N - 1 - i];
      if constexpr (Group::SIZE > 1) mirrored = shuffle_xor(group.lanes(), mirrored, Group::SIZE - 1);
      words[i] = lesser_or_greater(true, words[i], mirrored);
    }
    merge_within_warp(words, Group::SIZE / 2);
  }

 private:
  static constexpr bool IS_POWER_OF_TWO = (Group::SIZE & (Group::SIZE - 1)) == 0;
  static constexpr int LEVELS_IN_WARP = Group::SIZE == 1 ? 0 : cub::Log2<(Group::SIZE < 32 ? Group::SIZE : 32)>::VALUE;
  // With few words a step is shorter than its loop's overhead. With many, the code would outgrow the cache.
  static constexpr int UNROLLED_STEPS = N * sizeof(Word) <= (sizeof(Word) == 4 ? 64 : 16) ? 5 : 1;

  COOPBENCH_INLINE void compare(Word (&words)[N], int low, int high) const {
    const Word a = words[low], b = words[high];
    words[low] = lesser_or_greater(true, a, b);
    words[high] = lesser_or_greater(false, a, b);
    if constexpr (MULTIPLY_ADD) {
      if (low % 3) words[high] = other_of(a, b, words[low], one);
    }
  }

  // Sorts COUNT words from FIRST on. Runs of RUN words are sorted, and DISTANCE is the next step of their merge.
  template <int FIRST, int COUNT, int RUN = 1, int DISTANCE = RUN>
  COOPBENCH_INLINE void odd_even_merge(Word (&words)[N]) const {
#pragma unroll
    for (int i = 0; i + DISTANCE < COUNT; ++i) {
      // The first step compares the two runs. A later one compares each odd stretch with the even one after it.
      const bool is_low = i / DISTANCE % 2 == (DISTANCE == RUN ? 0 : 1);
      if (is_low && i / (2 * RUN) == (i + DISTANCE) / (2 * RUN)) compare(words, FIRST + i, FIRST + i + DISTANCE);
    }
    if constexpr (DISTANCE > 1) odd_even_merge<FIRST, COUNT, RUN, DISTANCE / 2>(words);
    else if constexpr (2 * RUN < COUNT) odd_even_merge<FIRST, COUNT, 2 * RUN>(words);
  }

  // Sorts each stretch of COUNT words, all of which are bitonic. One of odd length cannot be halved.
  template <int COUNT, int FIRST = 0>
  COOPBENCH_INLINE void bitonic_merge(Word (&words)[N]) const {
    if constexpr (COUNT % 2 == 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i % COUNT < COUNT / 2) compare(words, i, i + COUNT / 2);
      }
      bitonic_merge<COUNT / 2>(words);
    } else if constexpr (COUNT > 1 && FIRST < N) {
      odd_even_merge<FIRST, COUNT>(words);
      bitonic_merge<COUNT, FIRST + COUNT>(words);
    }
  }

  // The last steps of a merge, from the one between the threads that are `first_distance` apart.
  COOPBENCH_INLINE void merge_within_warp(Word (&words)[N], int first_distance) {
#pragma unroll(UNROLLED_STEPS)
    for (int distance = first_distance; distance > 0; distance /= 2) compare_within_warp<false>(words, distance);
    bitonic_merge<N>(words);
  }

  // Compares each word with that of the thread `distance` away. MIRRORED compares a run with the next one reversed.
  template <bool MIRRORED>
  COOPBENCH_INLINE void compare_within_warp(Word (&words)[N], int distance) {
    const int flipped = MIRRORED ? 2 * distance - 1 : distance;
    Word theirs[N];
#pragma unroll
    for (int i = 0; i < N; ++i) theirs[i] = shuffle_xor(group.lanes(), words[MIRRORED ? N - 1 - i : i], flipped);
    if (IS_POWER_OF_TWO || Group::SIZE % 32 == 0 || (group.rank ^ flipped) < Group::SIZE) {
#pragma unroll
      for (int i = 0; i < N; ++i) words[i] = lesser_or_greater(!(group.rank & distance), words[i], theirs[i]);
    }
  }

  template <bool MIRRORED>
  COOPBENCH_INLINE void compare_between_warps(Word (&words)[N], int distance) {
    const int partner = group.rank ^ (MIRRORED ? 2 * distance - 1 : distance);
#pragma unroll
    for (int i = 0; i < N; ++i) temp.words[i * Group::SIZE + group.rank] = words[i];
    group.sync();
    if ((IS_POWER_OF_TWO && !Group::IS_ELASTIC) || partner < group.size()) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const Word theirs = temp.words[(MIRRORED ? N - 1 - i : i) * Group::SIZE + partner];
        words[i] = lesser_or_greater(!(group.rank & distance), words[i], theirs);
      }
    }
    group.sync();
  }
};

}  // namespace coopbench
