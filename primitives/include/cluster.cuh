// The blocks of a thread-block cluster, which can read each other's shared memory. One block needs no sm_90.
#pragma once

namespace coopbench {

template <int BLOCKS>
struct Cluster {
  static constexpr int SIZE = BLOCKS;

  static COOPBENCH_INLINE int rank() {
    int number = 0;
    if constexpr (BLOCKS > 1) asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(number));
    return number;
  }

  // A barrier for all the threads. It orders only shared memory, and so does not wait for stores to global memory.
  static COOPBENCH_INLINE void sync() {
    static_assert(BLOCKS > 1);
    asm volatile(
        "fence.release.sync_restrict::shared::cta.cluster;"
        "barrier.cluster.arrive.relaxed;"
        "barrier.cluster.wait;"
        : : : "memory");
  }

  // Another block's copy of a shared variable. That block must reach a `sync` after the read, or it may have exited.
  template <class T>
  static COOPBENCH_INLINE const T& of_block(int block, const T& own) {
    const T* theirs;
    asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(&own), "r"(block));
    return *theirs;
  }

  // Fills a shared array with each block's `value`, which is that of its first thread. It ends with a barrier.
  template <int THREADS, class T>
  static COOPBENCH_INLINE void gather(int thread, const T& value, T (&values)[BLOCKS]) {
    if (thread == 0) values[rank()] = value;
    sync();
    for (int block = thread; block < BLOCKS; block += THREADS) {
      if (block != rank()) values[block] = of_block(block, values[block]);
    }
    sync();
  }
};

}  // namespace coopbench
