// Radix sorts in NumPy's order of keys.
#pragma once

namespace coopbench {

// `Cub` is a cub::BlockRadixSort, which by itself orders NaNs by their bits.
template <class Cub, class T, int N, bool DESCENDING, bool STRIPED, class Group>
struct BlockRadixSort {
  using Ties = FloatTies<T, N, DESCENDING, Group>;

  struct TempStorage {
    typename Group::TempStorage group;
    typename Ties::TempStorage ties;
    typename Cub::TempStorage cub;
  };

  static COOPBENCH_INLINE void sort(TempStorage& temp, int rank, T (&keys)[N], long long valid) {
    sort_arrays(temp, rank, valid, keys);
  }

  template <class Value>
  static COOPBENCH_INLINE void sort(TempStorage& temp, int rank, T (&keys)[N], Value (&values)[N], long long valid) {
    sort_arrays(temp, rank, valid, keys, values);
  }

 private:
  template <class... Values>
  static COOPBENCH_INLINE void sort_arrays(TempStorage& temp, int rank, long long valid, T (&keys)[N], Values&... values) {
    Group group(temp.group, rank);
    Ties ties(temp.ties, group);
    ties.save(keys, valid);
    // The sort is stable, so padding stays behind real keys that equal it.
    pad(keys, rank, Group::SIZE, valid, last_radix_key<T, DESCENDING>());
    if constexpr (DESCENDING && STRIPED) Cub(temp.cub).SortDescendingBlockedToStriped(keys, values...);
    else if constexpr (DESCENDING) Cub(temp.cub).SortDescending(keys, values...);
    else if constexpr (STRIPED) Cub(temp.cub).SortBlockedToStriped(keys, values...);
    else Cub(temp.cub).Sort(keys, values...);
    ties.template restore<STRIPED>(keys);
  }
};

// CUB has no radix sort for a warp. Each lane counts its digits in its own column, and a scan of those ranks the keys.
template <class T, class Value, int N, bool DESCENDING, bool STRIPED, int RADIX_BITS, class Group>
struct WarpRadixSort {
  using Order = KeyOrder<T, DESCENDING>;
  static constexpr int TILE = N * Group::SIZE;
  static constexpr int DIGITS = 1 << RADIX_BITS;

  struct TempStorage {
    typename Group::TempStorage group;
    union {
      // By digit, then by lane.
      SharedTile<unsigned, DIGITS * Group::SIZE> counts;
      SharedTile<T, TILE> keys;
      SharedTile<Value, TILE> values;
    };
  };

  static COOPBENCH_INLINE void sort(TempStorage& temp, int rank, T (&keys)[N], long long valid) {
    sort_arrays(temp, rank, valid, keys);
  }

  static COOPBENCH_INLINE void sort(TempStorage& temp, int rank, T (&keys)[N], Value (&values)[N], long long valid) {
    sort_arrays(temp, rank, valid, keys, values);
  }

 private:
  template <class... Values>
  static COOPBENCH_INLINE void sort_arrays(TempStorage& temp, int rank, long long valid, T (&keys)[N], Values&... values) {
    Group group(temp.group, rank);
    pad(keys, rank, Group::SIZE, valid, Order::key(Order::LAST));
#pragma unroll 1
    for (int shift = 0; shift < 8 * sizeof(T); shift += RADIX_BITS) {
      unsigned places[N];
      rank_keys(temp, group, keys, shift, places);
      const bool is_striped = STRIPED && shift + RADIX_BITS >= 8 * sizeof(T);
      scatter(group, temp.keys, places, keys, is_striped);
      (scatter(group, temp.values, places, values, is_striped), ...);
      group.sync();
    }
  }

  static COOPBENCH_INLINE void rank_keys(TempStorage& temp, Group& group, const T (&keys)[N], int shift, unsigned (&places)[N]) {
    const auto count_of = [&](T key) -> unsigned& {
      return temp.counts[unsigned(Order::ordinal(key) >> shift) % DIGITS * Group::SIZE + group.rank];
    };
    for (int digit = 0; digit < DIGITS; ++digit) temp.counts[digit * Group::SIZE + group.rank] = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) places[i] = count_of(keys[i])++;
    group.sync();
    unsigned sum = 0, total;
    for (int i = 0; i < DIGITS; ++i) sum += temp.counts[group.rank * DIGITS + i];
    unsigned before = group.exclusive_sum(sum, total);
    for (int i = 0; i < DIGITS; ++i) {
      unsigned& count = temp.counts[group.rank * DIGITS + i];
      const unsigned through = before + count;
      count = before;
      before = through;
    }
    group.sync();
#pragma unroll
    for (int i = 0; i < N; ++i) places[i] += count_of(keys[i]);
  }

  template <class Item>
  static COOPBENCH_INLINE void scatter(
      Group& group, SharedTile<Item, TILE>& tile, const unsigned (&places)[N], Item (&items)[N], bool is_striped) {
    group.sync();
#pragma unroll
    for (int i = 0; i < N; ++i) tile[places[i]] = items[i];
    group.sync();
    if (is_striped) tile.template read<true>(group.rank, items);
    else tile.template read<false>(group.rank, items);
  }
};

}  // namespace coopbench
