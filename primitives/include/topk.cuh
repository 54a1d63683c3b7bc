// The best k items of any number of tiles, each of which is read once.
//
// The items that pass a running threshold become candidates in shared memory. When a tile's would not fit, a radix
// select over the old candidates and the new ones tightens the threshold, and those that fail it are dropped.
// Scans give out the candidates' slots, so their order is the same in every run.
//
// Each block of a cluster collects candidates from its own tiles. At the end they select together, and the first
// block fetches the survivors.
#pragma once

namespace coopbench {

template <class T, int N, int K, int SPARE, int RADIX_BITS, bool LARGEST, bool SORTED, class Group, class Cluster>
struct TopK {
  using Order = KeyOrder<T, LARGEST>;
  using Ordinal = typename Order::Ordinal;
  using Select = RadixSelect<Ordinal, RADIX_BITS, Group>;
  using ClusterSelect = RadixSelect<Ordinal, RADIX_BITS, Group, Cluster>;
  // A bit for each of a thread's items.
  using Mask = cuda::std::conditional_t<(N > 32), unsigned long long, unsigned>;

  static constexpr int THREADS = Group::SIZE;
  static constexpr int TILE = N * THREADS;
  static constexpr int CAPACITY = K + SPARE;
  static constexpr Mask ALL = ~Mask(0) >> (8 * sizeof(Mask) - N);
  // The greatest index is left to the padding of the final sort.
  static constexpr long long MOST_ITEMS = 0xFFFFFFFF;

  // The final sort's words are an index and then an ordinal.
  using Word = LongWord<1 + sizeof(Ordinal) / 4>;
  static constexpr int WORDS_PER_THREAD = SORTED ? (K + THREADS - 1) / THREADS : 1;
  using Network = SortingNetwork<Word, WORDS_PER_THREAD, Group>;

  struct Progress {
    Threshold<Ordinal> threshold;
    unsigned count;
  };

  struct Candidates {
    unsigned indices[CAPACITY];
    T keys[CAPACITY];
  };

  struct TempStorage {
    // When the kernel hands in the tiles, `progress` and `mark` carry over from one call to the next.
    Progress progress;
    unsigned mark;
    typename Group::TempStorage group;
    // For each block of the cluster.
    Ordinal first_thresholds[Cluster::SIZE];
    unsigned counts[Cluster::SIZE];
    union {
      typename Select::TempStorage select;
      typename ClusterSelect::TempStorage cluster_select;
    };
    union {
      Candidates candidates;
      typename Network::TempStorage network;
      SharedTile<Word, WORDS_PER_THREAD * THREADS> words;
    };
  };

  TempStorage& temp;
  Group group;
  // `k` and `progress` are equal in all threads.
  unsigned k = K;
  Progress progress = {{Order::LAST, ~0u}, 0};

  COOPBENCH_INLINE TopK(TempStorage& temp, int rank) : temp(temp), group(temp.group, rank) {}

  // Keeps the progress for a later call. It ends with a barrier.
  COOPBENCH_INLINE void suspend() {
    if (group.rank == 0) {
      temp.progress = progress;
      temp.mark = STARTED;
    }
    group.sync();
  }

  COOPBENCH_INLINE void resume() {
    if (temp.mark != STARTED) __trap();
    progress = temp.progress;
  }

  // Ends with a barrier, after which only `suspend` makes the memory usable again.
  COOPBENCH_INLINE void close() {
    if (group.rank == 0) temp.mark = 0;
    group.sync();
  }

  // No more results are kept than the arrays for them hold.
  template <class Index>
  COOPBENCH_INLINE void limit_to(const Span<T>& keys, const Span<Index>& indices) {
    k = min(clamp(keys.size, K), clamp(indices.size, K));
  }

  // Takes in a tile whose first item has index `start`. Only the items from offset `begin` to `end` count.
  // A thread has runs of RUN items, which are striped over the group.
  // `Partners` are the blocks that add their first tile together: this one alone, or its cluster.
  template <int RUN, class Partners = coopbench::Cluster<1>>
  COOPBENCH_INLINE void add(const T (&items)[N], long long start, int begin, int end, bool is_first) {
    const unsigned first_index = unsigned(start) + group.rank * RUN;
    Mask counting = ALL;
    if (end - begin < TILE) {
      const unsigned own_begin = begin - group.rank * RUN;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (step_to<RUN>(i) - own_begin >= unsigned(end - begin)) counting &= ~(Mask(1) << i);
      }
    }
    const bool guesses = N >= 4 && THREADS % 32 == 0 && is_first && k <= THREADS * Partners::SIZE;
    Ordinal best = 0;
    if (guesses) progress.threshold.ordinal = first_threshold<Partners>(items, counting, best);
    Mask passing = may_pass(items, unsigned(start + begin)) & counting;
    unsigned added;
    unsigned slot = group.exclusive_sum(count_bits(passing), added);
    if (guesses && added > CAPACITY && cut_ties<RUN>(items, unsigned(start), end, best, passing)) {
      slot = group.exclusive_sum(count_bits(passing), added);
    }
    if (progress.count + added > CAPACITY) {
      const unsigned most = k + SPARE / (is_first ? 2 : 4);
      // It is much quicker to thin out the stored candidates alone, where that makes enough room.
      const bool thins_new = most + added > CAPACITY;
      const StoredAndNew<RUN> candidates{{*this}, items, thins_new ? passing : 0, first_index};
      progress.threshold = Select::find(temp.select, group, progress.count + (thins_new ? added : 0), k, most, candidates);
      drop_failing();
      if (thins_new) {
        const unsigned index = untraced(first_index);
#pragma unroll
        for (int i = 0; i < N; ++i) {
          if (!progress.threshold.admits(Order::ordinal(untraced(items[i])), index + step_to<RUN>(i))) passing &= ~(Mask(1) << i);
        }
        slot = group.exclusive_sum(count_bits(passing), added);
      }
    }
    slot += progress.count;
    if (passing) {
      const unsigned index = untraced(first_index);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (passing >> i & 1) put(slot++, items[i], index + step_to<RUN>(i));
      }
    }
    progress.count += added;
  }

  // Writes the results, and gives their count. Of a cluster, only the first block writes. It ends with a barrier.
  template <class Index>
  COOPBENCH_INLINE int finish(const Span<T>& keys, const Span<Index>& indices) {
    if (k == 0) {
      group.sync();
      return 0;
    }
    const unsigned most = SORTED ? min(WORDS_PER_THREAD * THREADS, CAPACITY) : k;
    const unsigned total = count_over_cluster();
    if (total > most) {
      progress.threshold = ClusterSelect::find(temp.cluster_select, group, total, k, most, Stored{*this});
      drop_failing();
    }
    const int count = min(k, total);
    if constexpr (Cluster::SIZE > 1) {
      fetch_from_cluster();
      if (Cluster::rank() > 0) return count;
    } else {
      group.sync();
    }
    if constexpr (SORTED) {
      write_sorted(keys, indices, count);
    } else {
      for (int slot = group.rank; slot < count; slot += THREADS) {
        keys[slot] = temp.candidates.keys[slot];
        indices[slot] = as_index<Index>(temp.candidates.indices[slot]);
      }
    }
    group.sync();
    return count;
  }

  // How far into the tile a thread's slot lies, from its first.
  template <int RUN>
  static COOPBENCH_INLINE constexpr int step_to(int slot) {
    return slot / RUN * THREADS * RUN + slot % RUN;
  }

 private:
  // What keys are compared as.
  using Real = cuda::std::conditional_t<is_half<T>, float, T>;

  static constexpr unsigned STARTED = 0x70B1C0DE;
  static constexpr int MOVED_PER_THREAD = CAPACITY > 2 * THREADS ? 4 : CAPACITY > THREADS ? 2 : 1;

  // This thread's share of the candidates in shared memory, for the radix select.
  struct Stored {
    const TopK& topk;

    template <class F>
    COOPBENCH_INLINE void for_each_ordinal(F f) const {
#pragma unroll(MOVED_PER_THREAD > 2 ? 2 : 1)
      for (unsigned slot = topk.group.rank; slot < topk.progress.count; slot += THREADS) {
        f(true, Order::ordinal(topk.temp.candidates.keys[slot]));
      }
    }

    COOPBENCH_INLINE void keep_ties(Ordinal) {}

    template <class F>
    COOPBENCH_INLINE void for_each_tie(Ordinal tied, F f) const {
      const Candidates& stored = topk.temp.candidates;
#pragma unroll 1
      for (unsigned slot = topk.group.rank; slot < topk.progress.count; slot += THREADS) {
        f(Order::ordinal(stored.keys[slot]) == tied, stored.indices[slot]);
      }
    }
  };

  // This thread's stored candidates, and its items of the tile that are marked in `passing`.
  template <int RUN>
  struct StoredAndNew : Stored {
    const T (&items)[N];
    Mask passing;
    unsigned first_index;

    template <class F>
    COOPBENCH_INLINE void for_each_ordinal(F f) const {
      if (passing) {
        const Mask marks = untraced(passing);
#pragma unroll
        for (int i = 0; i < N; ++i) f(marks >> i & 1, Order::ordinal(untraced(items[i])));
      }
      Stored::for_each_ordinal(f);
    }

    COOPBENCH_INLINE void keep_ties(Ordinal tied) {
      if (!passing) return;
      Mask ties = 0;
#pragma unroll
      for (int i = 0; i < N; ++i) ties |= Mask(Order::ordinal(untraced(items[i])) == tied) << i;
      passing &= ties;
    }

    template <class F>
    COOPBENCH_INLINE void for_each_tie(Ordinal tied, F f) const {
      if (passing) {
        const Mask marks = untraced(passing);
        const unsigned index = untraced(first_index);
#pragma unroll
        for (int i = 0; i < N; ++i) f(marks >> i & 1, index + step_to<RUN>(i));
      }
      Stored::for_each_tie(tied, f);
    }
  };

  static COOPBENCH_INLINE unsigned count_bits(Mask mask) { return N > 32 ? __popcll(mask) : __popc(mask); }

  template <class Index>
  static COOPBENCH_INLINE Index as_index(unsigned index) {
    if (Index(index) < 0) __trap();
    return index;
  }

  COOPBENCH_INLINE void put(unsigned slot, T key, unsigned index) {
    temp.candidates.keys[slot] = key;
    temp.candidates.indices[slot] = index;
  }

  // An ordinal that k or more of the partners' items pass, and seldom many more. Each warp sorts its threads' best
  // items, and vouches for its share of k. The warp whose share reaches furthest sets the threshold.
  template <class Partners>
  COOPBENCH_INLINE Ordinal first_threshold(const T (&items)[N], Mask counting, Ordinal& best_of_block) {
    using Warp = coopbench::Group<32, true>;
    using Sorter = SortingNetwork<cuda::std::conditional_t<sizeof(Ordinal) == 4, unsigned, LongWord<2>>, 1, Warp>;
    Real best = Real(Order::key(Order::LAST));
    if (counting == ALL) {
#pragma unroll
      for (int i = 0; i < N; ++i) best = Order::better(best, Real(items[i]));
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (counting >> i & 1) best = Order::better(best, Real(items[i]));
      }
    }
    typename Warp::TempStorage no_totals;
    typename Sorter::TempStorage no_words;
    Warp warp(no_totals, group.rank % 32);
    typename Sorter::Item sorted[1] = {bit_cast<typename Sorter::Item>(Order::ordinal(T(best)))};
    Sorter(no_words, warp).sort(sorted);
    const unsigned share = (k - 1) / (Group::WARPS * Partners::SIZE) + 1;
    best_of_block = bit_cast<Ordinal>(sorted[0]);
    Ordinal furthest = warp.rank < share ? best_of_block : 0;
    group.bounds(best_of_block, furthest);
    if constexpr (Partners::SIZE > 1) {
      Partners::template gather<THREADS>(group.rank, furthest, temp.first_thresholds);
      furthest = fold(temp.first_thresholds, cuda::maximum<>{});
    }
    return furthest;
  }

  // For a first tile in which too many items pass, as when many are equal. If k of the threads' first runs' items are
  // as good as the tile's best, or else as the threshold, then no later item that ties with that is needed.
  template <int RUN>
  COOPBENCH_INLINE bool cut_ties(const T (&items)[N], unsigned start, int end, Ordinal best, Mask& passing) {
#pragma unroll 1
    for (Ordinal limit = best;; limit = progress.threshold.ordinal) {
      Mask early = 0;
#pragma unroll
      for (int i = 0; i < RUN; ++i) early |= Mask(Order::ordinal(untraced(items[i])) <= limit) << i;
      early &= passing;
      unsigned total;
      const bool is_needed = group.exclusive_sum(count_bits(early), total) < k;
      if (total >= k) {
        unsigned unused = 0, needed_items = is_needed ? min((group.rank + 1) * RUN, end) : 0;
        group.bounds(unused, needed_items);
        progress.threshold = {limit, start + needed_items - 1};
        passing = (passing & may_pass(items, ~0u)) | (is_needed ? early : 0);
        return true;
      }
      if (limit == progress.threshold.ordinal) return false;
    }
  }

  // Marks every item that passes the threshold, and perhaps a few more, with one comparison each.
  COOPBENCH_INLINE Mask may_pass(const T (&items)[N], unsigned first_index) const {
    Ordinal worst = progress.threshold.ordinal;
    if (first_index > progress.threshold.index) {
      // All of this tile comes after the threshold's item, and so loses a tie with it.
      if (worst == 0) return 0;
      --worst;
    }
    if (worst == Order::LAST) return ALL;
    // Nothing compares with NaN, so infinity stands in for it.
    const Real limit = Real(Order::key(Order::is_nan(worst) ? 1 : worst));
    Mask mask = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (LARGEST ? !(Real(items[i]) < limit) : Real(items[i]) <= limit) mask |= Mask(1) << i;
    }
    return mask;
  }

  // The count of all the blocks' candidates. It ends with a barrier.
  COOPBENCH_INLINE unsigned count_over_cluster() {
    if constexpr (Cluster::SIZE == 1) {
      group.sync();
      return progress.count;
    } else {
      // Every thread has read the counts of an earlier call.
      group.sync();
      Cluster::template gather<THREADS>(group.rank, progress.count, temp.counts);
      return fold(temp.counts, Add{});
    }
  }

  // The first block appends the other blocks' candidates to its own. It ends with a barrier.
  COOPBENCH_INLINE void fetch_from_cluster() {
    const unsigned total = count_over_cluster();
    if (Cluster::rank() == 0) {
      for (unsigned slot = progress.count + group.rank; slot < total; slot += THREADS) {
        int block = 0;
        unsigned its_slot = slot;
        while (its_slot >= temp.counts[block]) its_slot -= temp.counts[block++];
        const Candidates& theirs = Cluster::of_block(block, temp.candidates);
        put(slot, theirs.keys[its_slot], theirs.indices[its_slot]);
      }
      progress.count = total;
    }
    Cluster::sync();
  }

  // Drops the stored candidates that fail the threshold, a chunk at a time.
  // The scan's barrier parts a chunk's reads from its writes.
  COOPBENCH_INLINE void drop_failing() {
    unsigned kept = 0;
#pragma unroll 1
    for (unsigned first = 0; first < progress.count; first += MOVED_PER_THREAD * THREADS) {
      T keys[MOVED_PER_THREAD];
      unsigned indices[MOVED_PER_THREAD];
      unsigned passing = 0;
#pragma unroll
      for (int i = 0; i < MOVED_PER_THREAD; ++i) {
        const unsigned slot = first + i * THREADS + group.rank;
        if (slot < progress.count) {
          keys[i] = temp.candidates.keys[slot];
          indices[i] = temp.candidates.indices[slot];
          if (progress.threshold.admits(Order::ordinal(keys[i]), indices[i])) passing |= 1 << i;
        }
      }
      unsigned total;
      unsigned slot = kept + group.exclusive_sum(unsigned(__popc(passing)), total);
#pragma unroll
      for (int i = 0; i < MOVED_PER_THREAD; ++i) {
        if (passing >> i & 1) put(slot++, keys[i], indices[i]);
      }
      kept += total;
    }
    progress.count = kept;
  }

  static COOPBENCH_INLINE Word word_of(Ordinal ordinal, unsigned index) {
    if constexpr (sizeof(Ordinal) == 4) return {index, ordinal};
    else return {index, unsigned(ordinal), unsigned(ordinal >> 32)};
  }

  static COOPBENCH_INLINE Ordinal ordinal_of(const Word& word) {
    return sizeof(Ordinal) == 4 ? word.parts[1] : word.top();
  }

  static COOPBENCH_INLINE bool tells_key(Ordinal ordinal) { return !Order::is_zero(ordinal) && !Order::is_nan(ordinal); }

  template <class Index>
  COOPBENCH_INLINE void write_sorted(const Span<T>& keys, const Span<Index>& indices, int count) {
    if (count == 0) return;
    // The fewer threads hold candidates, the fewer merges the network needs.
    const int threads = (progress.count + WORDS_PER_THREAD - 1) / WORDS_PER_THREAD;
    T own_keys[WORDS_PER_THREAD];
    unsigned own_indices[WORDS_PER_THREAD];
    Word words[WORDS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < WORDS_PER_THREAD; ++i) {
      const unsigned slot = i * threads + group.rank;
      own_keys[i] = Order::key(Order::LAST);
      own_indices[i] = ~0u;
      if (group.rank < threads && slot < progress.count) {
        own_keys[i] = temp.candidates.keys[slot];
        own_indices[i] = temp.candidates.indices[slot];
      }
      words[i] = word_of(Order::ordinal(own_keys[i]), own_indices[i]);
    }
    group.sync();
    Network(temp.network, group).sort(words, threads);
    temp.words.write_blocked(group.rank, words);
    group.sync();
    for (int place = group.rank; place < count; place += THREADS) {
      const Word word = temp.words[place];
      indices[place] = as_index<Index>(word.parts[0]);
      if (tells_key(ordinal_of(word))) keys[place] = Order::key(ordinal_of(word));
    }
    // The sign of a zero and the bits of a NaN are known only to the thread that read it, which looks its place up.
#pragma unroll
    for (int i = 0; i < WORDS_PER_THREAD; ++i) {
      const Ordinal ordinal = Order::ordinal(own_keys[i]);
      if (own_indices[i] == ~0u || tells_key(ordinal)) continue;
      const int place = place_of(word_of(ordinal, own_indices[i]), count);
      if (place < count) keys[place] = own_keys[i];
    }
  }

  // How many of the first `count` sorted words are less than this one.
  COOPBENCH_INLINE int place_of(Word word, int count) {
    int low = 0, high = count;
    while (low < high) {
      const int middle = (low + high) / 2;
      if (temp.words[middle] < word) low = middle + 1;
      else high = middle;
    }
    return low;
  }
};

}  // namespace coopbench
