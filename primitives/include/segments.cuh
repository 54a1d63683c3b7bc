// A scan that starts again at each head.
#pragma once

namespace coopbench {

// The fold of a stretch of items from its last head on, or of all of them if it has no head.
template <class T>
struct SegmentTail {
  T value;
  bool has_head;
};

template <class Op>
struct JoinTails {
  template <class T>
  COOPBENCH_INLINE SegmentTail<T> operator()(SegmentTail<T> earlier, SegmentTail<T> later) const {
    if (!later.has_head) later.value = Op{}(earlier.value, later.value);
    later.has_head |= earlier.has_head;
    return later;
  }
};

// A thread's items and their head flags. `start(item)` is the running value after a head's item.
template <class Op, class T, int N, class Start>
struct Segments {
  T (&items)[N];
  const bool (&heads)[N];
  Start start;

  COOPBENCH_INLINE T after(T running, int i) const {
    if (heads[i]) return start(items[i]);
    return Op{}(running, items[i]);
  }

  // With `has_carry`, the first item goes on from `carry` unless it is a head.
  COOPBENCH_INLINE SegmentTail<T> tail(bool has_carry, T carry) const {
    SegmentTail<T> own{items[0], heads[0]};
    if (has_carry || heads[0]) own.value = after(carry, 0);
#pragma unroll
    for (int i = 1; i < N; ++i) {
      own.value = after(own.value, i);
      own.has_head |= heads[i];
    }
    return own;
  }

  // `initial` is what an exclusive scan gives a head.
  template <bool EXCLUSIVE>
  COOPBENCH_INLINE void scan_from(T running, T initial) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const T through = after(running, i);
      if (!EXCLUSIVE) items[i] = through;
      else if (heads[i]) items[i] = initial;
      else items[i] = running;
      running = through;
    }
  }
};

// `Cub` is a cub::BlockScan of SegmentTail<T>. Thread 0 goes on from `carry`, unless its first item is a head.
// The result is the running value after the last item.
template <class Cub, class Op, bool EXCLUSIVE, class T, int N, class Start>
COOPBENCH_INLINE T scan_segments(
    typename Cub::TempStorage& temp, int tid, T (&items)[N], const bool (&heads)[N], T carry, T initial, Start start) {
  const Segments<Op, T, N, Start> segments{items, heads, start};
  SegmentTail<T> own = segments.tail(tid == 0, carry), before, total;
  Cub(temp).ExclusiveScan(own, before, JoinTails<Op>{}, total);
  if (tid == 0) before.value = carry;
  segments.template scan_from<EXCLUSIVE>(before.value, initial);
  return total.value;
}

// Likewise, but the first warp calls `look_back` with the tile's tail, for that of all the tiles before it.
template <class Cub, class Op, bool EXCLUSIVE, class T, int N, class Start, class LookBack>
COOPBENCH_INLINE void scan_segments_after(
    typename Cub::TempStorage& temp, T (&items)[N], const bool (&heads)[N], T initial, Start start, LookBack look_back) {
  const Segments<Op, T, N, Start> segments{items, heads, start};
  SegmentTail<T> own = segments.tail(false, initial), before;
  Cub(temp).ExclusiveScan(own, before, JoinTails<Op>{}, look_back);
  segments.template scan_from<EXCLUSIVE>(before.value, initial);
}

}  // namespace coopbench
