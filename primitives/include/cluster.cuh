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

  // A barrier for all the threads, which orders all their accesses.
  static COOPBENCH_INLINE void sync() {
    static_assert(BLOCKS > 1);
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" : : : "memory");
  }

  // A quicker barrier, which does not wait for stores to global memory. Of a thread's earlier accesses, it orders only
  // those to its own block's shared memory. So it may come before reads of other blocks, and cannot end them.
  static COOPBENCH_INLINE void publish() {
    static_assert(BLOCKS > 1);
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8
    // These toolkits have no fence for shared memory alone.
    sync();
#else
    asm volatile(
        "fence.release.sync_restrict::shared::cta.cluster;"
        "barrier.cluster.arrive.relaxed;"
        "barrier.cluster.wait.acquire;"
        : : : "memory");
#endif
  }

  // Another block's copy of a shared variable. A `sync` must follow the read, before that block changes it or exits.
  template <class T>
  static COOPBENCH_INLINE const T& of_block(int block, const T& own) {
    const T* theirs;
    asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(&own), "r"(block));
    return *theirs;
  }

  // Fills a shared array with each block's `value`, which is that of its first thread. It begins with `publish`, and
  // ends with the block's own barrier.
  //
  // Each block writes its value to the others, since reading theirs would need a `sync`. A word of a mailbox has four
  // bytes of a value and a flag, so it is whole or plainly missing. A block that has all its words is written no more.
  template <int THREADS, class T>
  static COOPBENCH_INLINE void gather(int thread, const T& value, T (&values)[BLOCKS]) {
    constexpr int BYTES = sizeof(T), PIECES = (BYTES + 3) / 4, WORDS = BLOCKS * PIECES;
    constexpr unsigned long long IS_FULL = 1ull << 32;
    __shared__ unsigned long long mailbox[WORDS];
    const int own = rank();
    if (thread == 0) values[own] = value;
    for_each_word<THREADS, WORDS>(thread, [&](unsigned word) { mailbox[word] = 0; });
    publish();

    for_each_word<THREADS, WORDS>(thread, [&](unsigned word) {
      const int block = word / PIECES, piece = word % PIECES;
      unsigned bits = 0, theirs;
      if (block == own) return;
      memcpy(&bits, reinterpret_cast<const char*>(&values[own]) + 4 * piece, piece_bytes(BYTES, piece));
      const unsigned slot = address(mailbox[own * PIECES + piece]);
      asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(slot), "r"(block));
      asm volatile("st.relaxed.cluster.shared::cluster.u64 [%0], %1;" : : "r"(theirs), "l"(IS_FULL | bits) : "memory");
    });
    // The flags alone make this safe, but compute-sanitizer's racecheck knows only barriers. This one passes while the
    // words are on their way.
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait.acquire;" : : : "memory");
    for_each_word<THREADS, WORDS>(thread, [&](unsigned word) {
      const int block = word / PIECES, piece = word % PIECES;
      unsigned long long received;
      if (block == own) return;
      const unsigned slot = address(mailbox[word]);
      do {
        asm volatile("ld.relaxed.cluster.shared::cta.u64 %0, [%1];" : "=l"(received) : "r"(slot) : "memory");
      } while (!(received & IS_FULL));
      const unsigned bits = received;
      memcpy(reinterpret_cast<char*>(&values[block]) + 4 * piece, &bits, piece_bytes(BYTES, piece));
    });
    __syncthreads();
  }

 private:
  template <int THREADS, int WORDS, class Visit>
  static COOPBENCH_INLINE void for_each_word(int thread, Visit visit) {
#pragma unroll 1
    for (int first = 0; first < WORDS; first += THREADS) {
      if (first + thread < WORDS) visit(first + thread);
    }
  }

  static COOPBENCH_INLINE unsigned address(const unsigned long long& word) { return __cvta_generic_to_shared(&word); }

  static COOPBENCH_INLINE int piece_bytes(int bytes, int piece) { return bytes % 4 ? min(bytes - 4 * piece, 4) : 4; }
};

}  // namespace coopbench
