// The tile states for cub::TilePrefixCallbackOp. CUB's own need a kernel to set them up; these start as zeros.
#pragma once

#include <cub/agent/single_pass_scan_operators.cuh>

namespace coopbench {

// The words are laid out as stamps.py says, which also gives STATUS_BITS and PARTIAL. A reader that finds one tag in
// all the words has a whole value, so items of any size need no fence.
template <class T, unsigned STATUS_BITS, unsigned PARTIAL>
struct TileStates {
  using StatusWord = unsigned;
  static constexpr int WORDS = (sizeof(T) + 3) / 4;
  unsigned long long* words;
  unsigned stamp = 0;

  COOPBENCH_INLINE void SetPartial(int tile, T value) { publish(tile, partial(), value); }
  COOPBENCH_INLINE void SetInclusive(int tile, T value) { publish(tile, partial() + 1, value); }

  template <class Delay>
  COOPBENCH_INLINE void WaitForValid(int tile, StatusWord& status, T& value, Delay delay) {
    unsigned parts[WORDS] = {};
    status = cub::SCAN_TILE_OOB;
    while (__any_sync(~0u, tile >= 0 && !read(tile, status, parts))) delay();
    memcpy(&value, parts, sizeof(T));
  }

  // Waits for the tiles `rank`, `rank + threads` and so on below `tiles`, BATCH at a time, and folds their totals.
  template <int BATCH, class Op>
  COOPBENCH_INLINE T fold_share(int tiles, int rank, int threads, T identity, Op op) const {
    T folded = identity;
    for (unsigned first = rank; first < tiles;) {
      unsigned long long loaded[BATCH][WORDS];
      // With two paths, all the loads start before any is used. With one, the compiler would put some off.
      if (first + (BATCH - 1) * threads < tiles) {
#pragma unroll
        for (int i = 0; i < BATCH; ++i) load_words(first + i * threads, loaded[i]);
      } else {
#pragma unroll
        for (int i = 0; i < BATCH; ++i) load_words(min(first + i * threads, tiles - 1u), loaded[i]);
      }
      T batch = folded;
      bool is_whole = true;
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        unsigned status, parts[WORDS];
        is_whole &= unpack(loaded[i], status, parts);
        T total;
        memcpy(&total, parts, sizeof(T));
        if (first + i * threads < tiles) batch = op(batch, total);
      }
      if (is_whole) folded = batch, first += BATCH * threads;
    }
    return folded;
  }

  COOPBENCH_INLINE unsigned long long load(long long index) const {
    unsigned long long word;
    asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(word) : "l"(words + index) : "memory");
    return word;
  }

  // In assembly, or the compiler would compare at once, and so wait for the load before the tile is published.
  static COOPBENCH_INLINE void trap_unless_zero(unsigned long long word) {
    asm volatile("{ .reg .pred stale; setp.ne.u64 stale, %0, 0; @stale trap; }" : : "l"(word) : "memory");
  }

  COOPBENCH_INLINE void trap_if_stamped(unsigned long long word) const {
    asm volatile(
        "{ .reg .pred stale; .reg .u32 value, tag; mov.b64 {value, tag}, %0;"
        "  sub.u32 tag, tag, %1; setp.lt.u32 stale, tag, 2; @stale trap; }"
        : : "l"(word), "r"(partial()) : "memory");
  }

 private:
  COOPBENCH_INLINE unsigned partial() const { return stamp << STATUS_BITS | PARTIAL; }

  COOPBENCH_INLINE void publish(long long tile, unsigned long long tag, T value) {
    unsigned parts[WORDS] = {};
    memcpy(parts, &value, sizeof(T));
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      asm volatile("st.relaxed.gpu.u64 [%0], %1;" : : "l"(words + tile * WORDS + i), "l"(tag << 32 | parts[i]) : "memory");
    }
  }

  COOPBENCH_INLINE void load_words(long long tile, unsigned long long (&loaded)[WORDS]) const {
#pragma unroll
    for (int i = 0; i < WORDS; ++i) loaded[i] = load(tile * WORDS + i);
  }

  COOPBENCH_INLINE bool read(long long tile, StatusWord& status, unsigned (&parts)[WORDS]) const {
    unsigned long long loaded[WORDS];
    load_words(tile, loaded);
    return unpack(loaded, status, parts);
  }

  // False unless the words hold a whole value with this launch's stamp.
  COOPBENCH_INLINE bool unpack(
      const unsigned long long (&loaded)[WORDS], StatusWord& status, unsigned (&parts)[WORDS]) const {
    bool whole = true;
    unsigned tag = 0;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      whole &= i == 0 || loaded[i] >> 32 == tag;
      tag = loaded[i] >> 32;
      parts[i] = unsigned(loaded[i]);
    }
    status = tag == partial() ? cub::SCAN_TILE_PARTIAL : cub::SCAN_TILE_INCLUSIVE;
    return whole && tag - partial() < 2;
  }
};

// Stands in for cub::TilePrefixCallbackOp, whose folds are bracketed by whichever tiles happen to have finished.
//
// Here tiles go in batches of 32, and a tile's prefix is always the same expression: the batches before its own,
// folded from the left, and then a scan of the earlier tiles of its batch. No tile needs the total of a batch's last
// tile, so that tile's words hold the batch's total instead, and later the total of all batches up to it.
template <class T, class Op, class States, class Delay>
struct RepeatableLookBack {
  struct TempStorage {};
  static constexpr int BATCH = 32;

  States& states;
  const Op op;
  const int tile;
  const int lane = threadIdx.x;
  Delay delay;

  COOPBENCH_INLINE RepeatableLookBack(States& states, TempStorage&, Op op, int tile)
      : states(states), op(op), tile(tile), delay(tile) {}

  // The first warp calls this, in any tile but the first. The first lane gets the prefix.
  COOPBENCH_INLINE T operator()(T tile_total) {
    const int place = tile % BATCH;
    const bool ends_batch = place == BATCH - 1;
    if (lane == 0 && !ends_batch) states.SetPartial(tile, tile_total);
    const T through = scan_batch(cub::ShuffleIndex<32>(tile_total, 0, ~0u), place);
    const T in_batch = cub::ShuffleIndex<32>(through, max(place - 1, 0), ~0u);
    const bool has_batch_total = ends_batch && lane == place;
    if (tile < BATCH) {
      if (has_batch_total) states.SetInclusive(tile, through);
      return in_batch;
    }
    if (has_batch_total) states.SetPartial(tile, through);
    const T before = fold_batches(tile - place - 1);
    if (has_batch_total) states.SetInclusive(tile, op(before, through));
    return place == 0 ? before : T(op(before, in_batch));
  }

 private:
  // Each lane up to `place` gets the fold of the batch's tiles up to its own number.
  COOPBENCH_INLINE T scan_batch(T tile_total, int place) {
    unsigned status;
    T through;
    states.WaitForValid(lane < place ? tile - place + lane : -1, status, through, delay());
    if (lane == place) through = tile_total;
#pragma unroll
    for (int distance = 1; distance < BATCH; distance *= 2) {
      const T earlier = cub::ShuffleUp<32>(through, distance, 0, ~0u);
      if (lane >= distance && lane <= place) through = op(earlier, through);
    }
    return through;
  }

  // The batches up to the one that `last_tile` ends. A left fold gives the same bits from whichever batch it starts.
  COOPBENCH_INLINE T fold_batches(int last_tile) {
    T total;
    unsigned finished = 0;
    while (!finished) {
      unsigned status;
      states.WaitForValid(last_tile - lane * BATCH, status, total, delay());
      finished = __ballot_sync(~0u, status == cub::SCAN_TILE_INCLUSIVE);
    }
    int from = __ffs(finished) - 1;
    T folded = cub::ShuffleIndex<32>(total, from, ~0u);
    while (from-- > 0) folded = op(folded, cub::ShuffleIndex<32>(total, from, ~0u));
    return folded;
  }
};

}  // namespace coopbench
