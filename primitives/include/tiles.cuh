// Views of the arrays that a kernel passes, and helpers for partial tiles.
#pragma once

namespace coopbench {

template <class T>
struct Span {
  T* data;
  long long size;
  long long stride;  // in bytes

  COOPBENCH_INLINE T& operator[](long long n) const {
    return *reinterpret_cast<T*>(reinterpret_cast<char*>(data) + n * stride);
  }
};

// Walks a span of any stride. `Contiguous` is the iterator that reads or writes one item.
template <class T, class Contiguous>
struct Strided {
  using value_type = T;
  using difference_type = long long;
  using pointer = T*;
  using reference = decltype(*cuda::std::declval<Contiguous>());
  using iterator_category = cuda::std::random_access_iterator_tag;

  char* data;
  long long stride;

  COOPBENCH_INLINE reference operator*() const { return *Contiguous(reinterpret_cast<T*>(data)); }
  COOPBENCH_INLINE Strided operator+(long long n) const { return {data + n * stride, stride}; }
  COOPBENCH_INLINE reference operator[](long long n) const { return *(*this + n); }
};

// Finds aligned room in the shared memory that a user passed as storage.
template <class Storage>
COOPBENCH_INLINE Storage& place(void* memory, int offset) {
  if (!__isShared(memory)) __trap();
  return *reinterpret_cast<Storage*>(static_cast<char*>(memory) + (-reinterpret_cast<size_t>(memory) & 15) + offset);
}

COOPBENCH_INLINE int clamp(long long count, int most) {
  return count >= most ? most : count < 0 ? 0 : int(count);
}

COOPBENCH_INLINE void prefetch(const void* data, unsigned bytes, int tid, int threads) {
  if (!bytes || !__isGlobal(data)) return;
  const size_t begin = __cvta_generic_to_global(data), end = begin + bytes;
#if __CUDA_ARCH__ >= 900
  const size_t first = (begin + 15) & ~size_t(15), last = end & ~size_t(15);
  if (tid == 0 && first < last) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(first), "r"(unsigned(last - first)));
  }
#else
  for (size_t at = begin + 64 * tid; at < end; at += 64 * threads) asm volatile("prefetch.global.L2 [%0];" : : "l"(at));
#endif
}

template <class From, class To, int N>
COOPBENCH_INLINE void copy(const From (&from)[N], To (&to)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) to[i] = To(from[i]);
}

// Overwrites this thread's slots at and past position `valid` of a blocked tile.
template <class T, int N>
COOPBENCH_INLINE void pad(T (&items)[N], int tid, int threads, long long valid, T padding) {
  if (valid >= threads * N) return;
  const int mine = clamp(valid, threads * N) - tid * N;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    // For a struct, ?: would choose between addresses, which sends the items to local memory.
    if constexpr (cuda::std::is_class_v<T>) {
      if (i >= mine) items[i] = padding;
    } else {
      items[i] = i < mine ? items[i] : padding;
    }
  }
}

// The key that sorts last among the first `valid` of a blocked tile, which must be one or more. It ends with a barrier.
template <class T, int N, int THREADS, class Less, class Sync>
COOPBENCH_INLINE T last_valid_key(const T (&keys)[N], int tid, int valid, Less less, T (&scratch)[THREADS], Sync sync) {
  T last = keys[0];
#pragma unroll
  for (int i = 1; i < N; ++i) {
    if (tid * N + i < valid && less(last, keys[i])) last = keys[i];
  }
  scratch[tid] = last;
  sync();
  for (int distance = 1; distance * N < valid; distance *= 2) {
    const int other = tid + distance;
    if (tid % (2 * distance) == 0 && other * N < valid && less(scratch[tid], scratch[other])) scratch[tid] = scratch[other];
    sync();
  }
  last = scratch[0];
  sync();
  return last;
}

}  // namespace coopbench
