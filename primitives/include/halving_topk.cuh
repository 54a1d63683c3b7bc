// The best k items of an array, by a logical warp that keeps a sorted list of chunks in its registers.
//
// Chunks rank by their best keys, and the earlier of equals first. The best k items all lie in the best k chunks.
// So one pass over the array lists those. Then they are halved, round after round, until they are single items.
// A chunk's better half ranks as the chunk did, so a round has only the k worse halves to merge into the list.
//
// Apart from the array's two ends, the work is the same for any keys.
#pragma once

namespace coopbench {

// For items that are their own keys. Another such functor may give a float for a `Key` of a half type. Rounding keeps
// the order, so only the best of a chunk is then rounded.
template <class T>
struct Itself {
  using Key = T;

  COOPBENCH_INLINE T operator()(T item) const { return item; }
};

// SIZE consecutive items, which are loaded in vectors. Narrow ones stay packed.
template <class T, int SIZE>
struct alignas(SIZE * sizeof(T) < 16 ? SIZE * sizeof(T) : 16) Chunk {
  using Bits = typename cub::Traits<T>::UnsignedBits;
  using Word = cuda::std::conditional_t<(sizeof(T) < 4 && SIZE * sizeof(T) >= 4), unsigned, Bits>;
  static constexpr int ITEMS_PER_WORD = sizeof(Word) / sizeof(T);

  Word words[SIZE / ITEMS_PER_WORD];

  // The least ordinal of the keys of COUNT items.
  template <int COUNT, bool LARGEST, class KeyOf>
  COOPBENCH_INLINE auto best_from(int first) const {
    using Key = typename KeyOf::Key;
    using Order = KeyOrder<Key, LARGEST>;
#if __CUDA_ARCH__ >= 800
    if constexpr (is_half<T> && COUNT > 1 && cuda::std::is_same_v<KeyOf, Itself<T>>) {
      using Pair = cuda::std::conditional_t<cuda::std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
      const auto better = [](Pair a, Pair b) { return LARGEST ? __hmax2_nan(a, b) : __hmin2(a, b); };
      Pair best = bit_cast<Pair>(words[first / 2]);
#pragma unroll
      for (int i = 1; i < COUNT / 2; ++i) best = better(best, bit_cast<Pair>(words[first / 2 + i]));
      return Order::ordinal_of_bits(bit_cast<unsigned>(better(best, __lowhigh2highlow(best))) >> 16);
    }
#endif
    using Real = cuda::std::conditional_t<is_half<Key> && (COUNT > 1), float, Key>;
    Real best = Real(KeyOf{}(item(first)));
#pragma unroll
    for (int i = 1; i < COUNT; ++i) best = Order::better(best, Real(KeyOf{}(item(first + i))));
    return Order::ordinal(Key(best));
  }

  COOPBENCH_INLINE T item(int i) const {
    return bit_cast<T>(Bits(words[i / ITEMS_PER_WORD] >> 8 * sizeof(T) * (i % ITEMS_PER_WORD)));
  }
};

// A logical warp that keeps in step with the others of its physical warp. With a mask of its own, each run of
// shuffles would first have to check which lanes have arrived.
template <int LANES>
struct LanesInStep : Group<LANES, true> {
  using Group<LANES, true>::Group;

  COOPBENCH_INLINE unsigned lanes() const { return ~0u; }
  COOPBENCH_INLINE void sync() const { __syncwarp(); }
};

// The list has N words in each lane. CHUNK is a power of two. All of a physical warp's threads make each call.
// Items rank by what `KeyOf` makes of them, and the results are the items themselves.
template <class T, int N, int LANES, int CHUNK, bool LARGEST, bool MULTIPLY_ADD, class KeyOf = Itself<T>>
struct HalvingTopK {
  static constexpr int CAPACITY = N * LANES;
  // Positions have 16 bits.
  static constexpr int MOST_ITEMS = 65000;

  using TempStorage = SharedTile<unsigned, CAPACITY>;

  // Returns how many items it has written.
  template <class Index>
  static COOPBENCH_INLINE int find(TempStorage& temp, int lane, Span<T> src, Span<T> keys, Span<Index> indices) {
    const int size = at_most(src.size, MOST_ITEMS);
    const int count = min(size, min(at_most(keys.size, CAPACITY), at_most(indices.size, CAPACITY)));
    typename Group::TempStorage no_totals;
    Group group(no_totals, lane);
    HalvingTopK topk(group, src, size);
    topk.list_chunks();
#pragma unroll 1
    for (int chunk = CHUNK; chunk > 1; chunk /= 2) topk.halve_chunks(chunk, count);
    topk.write(temp, keys, indices, count);
    // After an earlier trap, the compiler could not tell that the warp's threads stay together.
    if (src.size > MOST_ITEMS) __trap();
    return count;
  }

 private:
  using Group = LanesInStep<LANES>;
  using Key = typename KeyOf::Key;
  using Order = KeyOrder<Key, LARGEST>;
  using Ordinal = typename Order::Ordinal;
  // A chunk's best ordinal, above its position.
  using Word = cuda::std::conditional_t<sizeof(Key) <= 2, unsigned, LongWord<1 + sizeof(Ordinal) / 4>>;
  using Network = SortingNetwork<Word, N, Group, MULTIPLY_ADD>;

  static constexpr int NOWHERE = 0xFFFF;
  static constexpr int PREFETCHED_ITEMS = 64 / sizeof(T);

  Group& group;
  // Positions count from the start of an aligned vector. The array's items have those from `begin` to `end`.
  const int begin, end;
  // Indexed by position. If the compiler could trace its address, it would add up that address's terms for each load.
  const Span<T> items;
  Word list[N];

  COOPBENCH_INLINE HalvingTopK(Group& group, Span<T> src, int size)
      : group(group),
        begin(reinterpret_cast<size_t>(src.data) % alignof(Chunk<T, CHUNK>) / sizeof(T)),
        end(begin + size),
        items{untraced(&src[-begin]), end, src.stride} {}

  COOPBENCH_INLINE void list_chunks() {
    int first = 0;
#pragma unroll 1
    do {
      prefetch_from(first + CAPACITY * CHUNK);
      int steps[N];
#pragma unroll
      for (int i = 0; i < N; ++i) steps[i] = i * LANES * CHUNK;
      Word rated[1][N];
      rate<CHUNK>(first + group.rank * CHUNK, steps, rated);
      add(rated[0], first == 0);
      first += CAPACITY * CHUNK;
    } while (__any_sync(~0u, first < end));
  }

  // Only the first `count` chunks of the list matter.
  COOPBENCH_INLINE void halve_chunks(int size, int count) {
    int positions[N];
#pragma unroll
    for (int i = 0; i < N; ++i) positions[i] = group.rank * N + i < count ? position_of(list[i]) : NOWHERE;
    Word halves[2][N], worse[N];
    rate_halves<CHUNK>(size, positions, halves);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      list[i] = lesser_or_greater(true, halves[0][i], halves[1][i]);
      worse[i] = lesser_or_greater(false, halves[0][i], halves[1][i]);
    }
    add(worse, false);
  }

  COOPBENCH_INLINE void add(Word (&words)[N], bool is_first) {
    typename Network::TempStorage no_words;
    Network network(no_words, group);
    network.sort(words);
    if (is_first) copy(words, list);
    else network.keep_least(list, words);
  }

  // The items are read again, since an ordinal would not give back the sign of a zero, or the bits of a NaN.
  template <class Index>
  COOPBENCH_INLINE void write(TempStorage& temp, Span<T> keys, Span<Index> indices, int count) const {
    unsigned found[N];
#pragma unroll
    for (int i = 0; i < N; ++i) found[i] = position_of(list[i]);
    if constexpr (N > 1) {
      temp.write_blocked(group.rank, found);
      group.sync();
      temp.template read<true>(group.rank, found);
    }
    T best[N] = {};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i * LANES + group.rank < count) best[i] = items[found[i]];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (const int place = i * LANES + group.rank; place < count) {
        keys[place] = best[i];
        indices[place] = found[i] - begin;
      }
    }
  }

  // Chooses the code for `size`, which is from 2 to SIZE.
  template <int SIZE>
  COOPBENCH_INLINE void rate_halves(int size, const int (&positions)[N], Word (&halves)[2][N]) const {
    if constexpr (SIZE > 2) {
      if (size < SIZE) return rate_halves<SIZE / 2>(size, positions, halves);
    }
    if constexpr (SIZE > 1) rate<SIZE>(0, positions, halves);
  }

  // Gives a word for each of the equal parts of the chunks of SIZE items that lie `steps` past position `start`.
  template <int SIZE, int PARTS>
  COOPBENCH_INLINE void rate(int start, const int (&steps)[N], Word (&words)[PARTS][N]) const {
    using Loaded = Chunk<T, SIZE>;
    constexpr int PART = SIZE / PARTS;
    const bool has_vectors = SIZE == 1 || items.stride == sizeof(T);
    const unsigned whole_starts = has_vectors ? max(end - begin - SIZE + 1, 0) : 0;
    const Span<T> from_start{&items[unsigned(start)], 0, items.stride};
    int positions[N];
    bool is_whole[N];
    Loaded chunks[N] = {};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      positions[i] = start + steps[i];
      is_whole[i] = unsigned(positions[i] - begin) < whole_starts;
      if (is_whole[i]) chunks[i] = reinterpret_cast<const Loaded&>(from_start[steps[i]]);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
        // With the word made inside the choice, each slot would get a branch.
        const Ordinal best = chunks[i].template best_from<PART, LARGEST, KeyOf>(part * PART);
        const Word word = word_of(best, positions[i] + part * PART);
        words[part][i] = is_whole[i] ? word : no_word();
      }
    }
    if (has_vectors && (begin | end) % SIZE == 0) return;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (is_whole[i] || positions[i] >= end) continue;
#pragma unroll
      for (int part = 0; part < PARTS; ++part) words[part][i] = rate_item_by_item(positions[i] + part * PART, PART);
    }
  }

  COOPBENCH_INLINE Word rate_item_by_item(int position, int size) const {
    const int first = max(position, begin), last = min(position + size, end);
    if (first >= last) return no_word();
    Ordinal best = Order::LAST;
#pragma unroll 1
    for (int at = first; at < last; ++at) best = min(best, Order::ordinal(Key(KeyOf{}(items[at]))));
    return word_of(best, position);
  }

  // Asks the L2 cache for the next chunks, which then arrive while these are sorted.
  COOPBENCH_INLINE void prefetch_from(int first) const {
#pragma unroll
    for (int step = 0; step + LANES * PREFETCHED_ITEMS <= CAPACITY * CHUNK; step += LANES * PREFETCHED_ITEMS) {
      const int position = first + step + group.rank * PREFETCHED_ITEMS;
#ifdef __CUDA_ARCH__
      if (position < end) asm volatile("prefetch.L2 [%0];" : : "l"(&items[position]));
#endif
    }
  }

  // An array's size is never negative.
  static COOPBENCH_INLINE int at_most(unsigned long long size, int most) { return size < unsigned(most) ? size : most; }

  static COOPBENCH_INLINE Word word_of(Ordinal ordinal, unsigned position) {
    if constexpr (sizeof(Key) <= 2) return (ordinal << 16) + position;
    else if constexpr (sizeof(Key) == 4) return {position, ordinal};
    else return {position, unsigned(ordinal), unsigned(ordinal >> 32)};
  }

  // It comes after the word of any chunk.
  static COOPBENCH_INLINE Word no_word() { return word_of(~Ordinal(0), NOWHERE); }

  static COOPBENCH_INLINE int position_of(Word word) {
    if constexpr (sizeof(Key) <= 2) return word & 0xFFFF;
    else return word.parts[0];
  }
};

}  // namespace coopbench
