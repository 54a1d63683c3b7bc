// The five tile workloads as a CUDA C++ programmer would write them. Nothing here comes from coopbench.
// The benchmark defines the workload and its knobs as K_ macros.
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/iterator/cache_modified_input_iterator.cuh>
#include <cub/iterator/cache_modified_output_iterator.cuh>

constexpr int TILE = K_THREADS_PER_BLOCK * K_ITEMS_PER_THREAD;
constexpr int LAST_KEY = 0x7fffffff;

#if K_MIN_BLOCKS_PER_SM
#define KERNEL extern "C" __global__ void __launch_bounds__(K_THREADS_PER_BLOCK, K_MIN_BLOCKS_PER_SM)
#else
#define KERNEL extern "C" __global__ void __launch_bounds__(K_THREADS_PER_BLOCK)
#endif

using Load = cub::BlockLoad<int, K_THREADS_PER_BLOCK, K_ITEMS_PER_THREAD, K_LOAD_ALGORITHM>;

__device__ __forceinline__ void load(Load::TempStorage& temp, const int* src, long long left,
                                     int (&items)[K_ITEMS_PER_THREAD], int fill) {
  using Modified = cub::CacheModifiedInputIterator<K_LOAD_MODIFIER, int>;
  cuda::std::conditional_t<K_LOAD_MODIFIER == cub::LOAD_DEFAULT, const int*, Modified> from(src);
  if (left >= TILE) Load(temp).Load(from, items);
  else Load(temp).Load(from, items, int(left), fill);
  if (sizeof(temp) > 1) __syncthreads();
}

#ifdef K_STORE_ALGORITHM
using Store = cub::BlockStore<int, K_THREADS_PER_BLOCK, K_ITEMS_PER_THREAD, K_STORE_ALGORITHM>;

__device__ __forceinline__ void store(Store::TempStorage& temp, int* dst, long long left,
                                      int (&items)[K_ITEMS_PER_THREAD]) {
  using Modified = cub::CacheModifiedOutputIterator<K_STORE_MODIFIER, int>;
  cuda::std::conditional_t<K_STORE_MODIFIER == cub::STORE_DEFAULT, int*, Modified> to(dst);
  if (left >= TILE) Store(temp).Store(to, items);
  else Store(temp).Store(to, items, int(left));
}
#endif

#if defined(K_COPY)
KERNEL twin(const int* src, int* dst, long long count) {
  __shared__ union { Load::TempStorage load; Store::TempStorage store; } temp;
  const long long start = (long long)blockIdx.x * TILE;
  int items[K_ITEMS_PER_THREAD];
  load(temp.load, src + start, count - start, items, 0);
  store(temp.store, dst + start, count - start, items);
}

#elif defined(K_REDUCE)
KERNEL twin(const int* src, int* dst, long long count) {
  using Reduce = cub::BlockReduce<int, K_THREADS_PER_BLOCK, K_REDUCE_ALGORITHM>;
  __shared__ union { Load::TempStorage load; Reduce::TempStorage reduce; } temp;
  const long long start = (long long)blockIdx.x * TILE;
  int items[K_ITEMS_PER_THREAD];
  load(temp.load, src + start, count - start, items, 0);
  const int total = Reduce(temp.reduce).Sum(items);
  if (threadIdx.x == 0) dst[blockIdx.x] = total;
}

#else
#if defined(K_SCAN)
using Collective = cub::BlockScan<int, K_THREADS_PER_BLOCK, K_SCAN_ALGORITHM>;
#define APPLY InclusiveSum(items, items)
#elif defined(K_RADIX_SORT)
using Collective = cub::BlockRadixSort<int, K_THREADS_PER_BLOCK, K_ITEMS_PER_THREAD, cub::NullType, K_RADIX_BITS,
                                       K_MEMOIZE, K_INNER_SCAN, K_BANK_SIZE>;
#define APPLY Sort(items)
#elif defined(K_MERGE_SORT)
using Collective = cub::BlockMergeSort<int, K_THREADS_PER_BLOCK, K_ITEMS_PER_THREAD>;
#define APPLY StableSort(items, cuda::std::less<int>{})
#endif

KERNEL twin(const int* src, int* dst, long long count) {
  __shared__ union { Load::TempStorage load; Collective::TempStorage work; Store::TempStorage store; } temp;
  const long long start = (long long)blockIdx.x * TILE;
  int items[K_ITEMS_PER_THREAD];
  load(temp.load, src + start, count - start, items, LAST_KEY);
  Collective(temp.work).APPLY;
  if (sizeof(temp.store) > 1) __syncthreads();
  store(temp.store, dst + start, count - start, items);
}
#endif
