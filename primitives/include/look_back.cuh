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

  COOPBENCH_INLINE bool read(long long tile, StatusWord& status, unsigned (&parts)[WORDS]) const {
    bool whole = true;
    unsigned tag = 0;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      const unsigned long long word = load(tile * WORDS + i);
      whole &= i == 0 || word >> 32 == tag;
      tag = word >> 32;
      parts[i] = unsigned(word);
    }
    status = tag == partial() ? cub::SCAN_TILE_PARTIAL : cub::SCAN_TILE_INCLUSIVE;
    return whole && tag - partial() < 2;
  }
};

}  // namespace coopbench
