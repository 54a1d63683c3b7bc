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

// `Cub` is a cub::BlockScan of SegmentTail<T>. `start(item)` is the running value after a head's item, and `initial`
// is what an exclusive scan gives a head. Thread 0 goes on from `carry`, unless its first item is a head.
// The result is the running value after the last item.
template <class Cub, class Op, bool EXCLUSIVE, class T, int N, class Start>
COOPBENCH_INLINE T scan_segments(
    typename Cub::TempStorage& temp, int tid, T (&items)[N], const bool (&heads)[N], T carry, T initial, Start start) {
  const auto after = [&](T running, int i) -> T {
    if (heads[i]) return start(items[i]);
    return Op{}(running, items[i]);
  };
  SegmentTail<T> own{items[0], heads[0]};
  if (tid == 0 || heads[0]) own.value = after(carry, 0);
#pragma unroll
  for (int i = 1; i < N; ++i) {
    own.value = after(own.value, i);
    own.has_head |= heads[i];
  }
  SegmentTail<T> before, total;
  Cub(temp).ExclusiveScan(own, before, JoinTails<Op>{}, total);
  T running = before.value;
  if (tid == 0) running = carry;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const T through = after(running, i);
    if (!EXCLUSIVE) items[i] = through;
    else if (heads[i]) items[i] = initial;
    else items[i] = running;
    running = through;
  }
  return total.value;
}

}  // namespace coopbench
