// Stable sorts of a tile with the sorting network, which only ever moves 32-bit words.
#pragma once

namespace coopbench {

// For keys of up to 32 bits with no values. Each word is a key.
template <class T, int N, bool DESCENDING, bool STRIPED, bool MULTIPLY_ADD, class Group>
struct KeyNetworkSort {
  using Bits = typename cub::Traits<T>::UnsignedBits;
  using Network = SortingNetwork<unsigned, N, Group, MULTIPLY_ADD>;
  using Ties = FloatTies<T, N, DESCENDING, Group>;

  struct TempStorage {
    typename Group::TempStorage group;
    union {
      struct {
        typename Ties::TempStorage ties;
        typename Network::TempStorage network;
      } sorting;
      SharedTile<T, STRIPED ? N * Group::SIZE : 1> keys;
    };
  };

  static COOPBENCH_INLINE void sort(TempStorage& temp, int rank, T (&keys)[N], long long valid) {
    Group group(temp.group, rank);
    Ties ties(temp.sorting.ties, group);
    ties.save(keys, valid);
    unsigned words[N];
#pragma unroll
    for (int i = 0; i < N; ++i) words[i] = word_of(keys[i]);
    pad(words, rank, Group::SIZE, valid, ~0u);
    Network(temp.sorting.network, group).sort(words, group.size());
#pragma unroll
    for (int i = 0; i < N; ++i) keys[i] = key_of(words[i]);
    ties.template restore<false>(keys);
    if constexpr (STRIPED) {
      group.sync();
      temp.keys.write_blocked(rank, keys);
      group.sync();
      temp.keys.template read<true>(rank, keys);
    }
  }

 private:
  static constexpr unsigned FLIPPED = DESCENDING ? ~0u : 0;
  static constexpr unsigned SIGN = 1u << 31;

  // For a float, a shift and one logical instruction are fewer than CUB's form takes.
  static COOPBENCH_INLINE unsigned word_of(T key) {
    const Bits bits = bit_cast<Bits>(key);
    if constexpr (cuda::std::is_same_v<T, float>) return bits ^ (untraced(int(bits) >> 31) | SIGN) ^ FLIPPED;
    else return cub::Traits<T>::TwiddleIn(bits) ^ FLIPPED;
  }

  static COOPBENCH_INLINE T key_of(unsigned word) {
    word ^= FLIPPED;
    if constexpr (cuda::std::is_same_v<T, float>) return bit_cast<T>(word ^ (~untraced(int(word) >> 31) | SIGN));
    else return bit_cast<T>(cub::Traits<T>::TwiddleOut(Bits(word)));
  }
};

// For any key, and for pairs. Each word has as much of a key as fits, and then the key's position in the tile.
//
// Keys are counted from the tile's least, and the network sorts by their top bits. Where those tie, a few rounds of
// swaps between neighbours mend the order. If that is not enough, one pass for each digit sorts by all the bits.
template <class T, class Value, int N, bool DESCENDING, bool STRIPED, bool MULTIPLY_ADD, class Group>
struct IndexNetworkSort {
  using Order = KeyOrder<T, DESCENDING>;
  using Ordinal = typename Order::Ordinal;
  using Network = SortingNetwork<unsigned, N, Group, MULTIPLY_ADD>;

  static constexpr int TILE = N * Group::SIZE;
  static constexpr int POSITION_BITS = cub::Log2<TILE + (TILE == 1)>::VALUE;
  static constexpr int DIGIT_BITS = 32 - POSITION_BITS;
  static constexpr bool KEYS_FIT = 8 * sizeof(T) <= DIGIT_BITS;
  static constexpr int MOST_MENDING_ROUNDS = 8;

  // A thread's first key and its last, for its neighbours to see.
  struct Ends {
    Ordinal ordinals[2][Group::SIZE];
    unsigned origins[2][Group::SIZE];
  };

  struct TempStorage {
    typename Group::TempStorage group;
    SharedTile<T, TILE> keys;
    union {
      typename Network::TempStorage network;
      SharedTile<unsigned, TILE> origins;
      SharedTile<Value, TILE> values;
      Ends ends;
    };
  };

  static COOPBENCH_INLINE void sort(TempStorage& temp, int rank, T (&keys)[N], long long valid) {
    unsigned origins[N];
    IndexNetworkSort(temp, rank).sort_keys(keys, origins, valid);
  }

  static COOPBENCH_INLINE void sort(TempStorage& temp, int rank, T (&keys)[N], Value (&values)[N], long long valid) {
    IndexNetworkSort sorter(temp, rank);
    unsigned origins[N];
    sorter.sort_keys(keys, origins, valid);
    sorter.group.sync();
    temp.values.write_blocked(rank, values);
    sorter.group.sync();
    temp.values.gather(origins, values);
  }

 private:
  TempStorage& temp;
  Group group;
  // The bounds of the valid keys' ordinals.
  Ordinal low = 0, high = Order::LAST;

  COOPBENCH_INLINE IndexNetworkSort(TempStorage& temp, int rank) : temp(temp), group(temp.group, rank) {}

  // `origins` gets the position that each sorted key came from.
  COOPBENCH_INLINE void sort_keys(T (&keys)[N], unsigned (&origins)[N], long long valid) {
    if constexpr (!KEYS_FIT) find_bounds(keys, valid);
    // The sort is stable, so padding stays behind real keys that equal it.
    pad(keys, group.rank, Group::SIZE, valid, Order::key(high));
    temp.keys.write_blocked(group.rank, keys);
    const int key_bits = bit_length(high - low);
    const int dropped_bits = KEYS_FIT ? 0 : max(key_bits - DIGIT_BITS, 0);
    sort_by_digit(keys, dropped_bits, origins);
    if (dropped_bits > 0 && !mend(origins)) sort_by_every_digit(origins, key_bits);
    if constexpr (STRIPED) {
      temp.origins.write_blocked(group.rank, origins);
      group.sync();
      temp.origins.template read<true>(group.rank, origins);
    }
    temp.keys.gather(origins, keys);
  }

  COOPBENCH_INLINE void find_bounds(const T (&keys)[N], long long valid) {
    const int slots = valid_slots<N, Group::SIZE>(group.rank, valid);
    low = Order::LAST;
    high = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < slots) {
        low = min(low, Order::ordinal(keys[i]));
        high = max(high, Order::ordinal(keys[i]));
      }
    }
    group.bounds(low, high);
  }

  // Gives the positions of `keys` in the order of their digit at `shift`. It ends with a barrier.
  COOPBENCH_INLINE void sort_by_digit(const T (&keys)[N], int shift, unsigned (&positions)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const unsigned digit = (Order::ordinal(keys[i]) - low) >> shift;
      positions[i] = digit << POSITION_BITS | (group.rank * N + i);
    }
    Network(temp.network, group).sort(positions, group.size());
#pragma unroll
    for (int i = 0; i < N; ++i) positions[i] &= (1u << POSITION_BITS) - 1;
    group.sync();
  }

  COOPBENCH_INLINE void sort_by_every_digit(unsigned (&origins)[N], int key_bits) {
#pragma unroll 1
    for (int shift = 0; shift < key_bits; shift += DIGIT_BITS) {
      T keys[N];
      unsigned positions[N];
      temp.keys.gather(origins, keys);
      sort_by_digit(keys, shift, positions);
      temp.origins.write_blocked(group.rank, origins);
      group.sync();
      temp.origins.gather(positions, origins);
      group.sync();
    }
  }

  // Odd-even transposition. It says whether the tile is in order, and ends with a barrier.
  COOPBENCH_INLINE bool mend(unsigned (&origins)[N]) {
    Ordinal ordinals[N];
#pragma unroll
    for (int i = 0; i < N; ++i) ordinals[i] = Order::ordinal(temp.keys[origins[i]]);
#pragma unroll 1
    for (int round = 0; round < MOST_MENDING_ROUNDS; ++round) {
      bool was_unsorted = swap_within_thread<0>(ordinals, origins);
      was_unsorted |= swap_within_thread<1>(ordinals, origins);
      was_unsorted |= swap_between_threads(ordinals, origins, round);
      if (!group.any(was_unsorted)) return true;
    }
    return false;
  }

  template <int FIRST>
  static COOPBENCH_INLINE bool swap_within_thread(Ordinal (&ordinals)[N], unsigned (&origins)[N]) {
    bool was_unsorted = false;
#pragma unroll
    for (int i = FIRST; i + 1 < N; i += 2) {
      if (ordinals[i + 1] < ordinals[i]) {
        cuda::std::swap(ordinals[i], ordinals[i + 1]);
        cuda::std::swap(origins[i], origins[i + 1]);
        was_unsorted = true;
      }
    }
    return was_unsorted;
  }

  COOPBENCH_INLINE bool swap_between_threads(Ordinal (&ordinals)[N], unsigned (&origins)[N], int round) {
    constexpr int FIRST = 0, LAST = 1;
    const int rank = group.rank;
    Ends& ends = temp.ends;
    ends.ordinals[FIRST][rank] = ordinals[0];
    ends.origins[FIRST][rank] = origins[0];
    ends.ordinals[LAST][rank] = ordinals[N - 1];
    ends.origins[LAST][rank] = origins[N - 1];
    group.sync();
    const bool precedes_previous = rank > 0 && ordinals[0] < ends.ordinals[LAST][rank - 1];
    const bool follows_next = rank + 1 < group.size() && ends.ordinals[FIRST][rank + 1] < ordinals[N - 1];
    // A thread with one key can swap it only one way at a time.
    const bool is_turn_of_next = (rank + round) % 2 == 0;
    if (precedes_previous && (N > 1 || !is_turn_of_next)) {
      ordinals[0] = ends.ordinals[LAST][rank - 1];
      origins[0] = ends.origins[LAST][rank - 1];
    }
    if (follows_next && (N > 1 || is_turn_of_next)) {
      ordinals[N - 1] = ends.ordinals[FIRST][rank + 1];
      origins[N - 1] = ends.origins[FIRST][rank + 1];
    }
    return follows_next;
  }
};

}  // namespace coopbench
