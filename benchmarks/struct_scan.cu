// A tile scan of affine maps as a CUDA C++ programmer would write it. Nothing here comes from coopbench.
#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

struct Affine {
  float a, b;
};

struct Then {
  __device__ Affine operator()(Affine first, Affine second) const {
    return {second.a * first.a, second.a * first.b + second.b};
  }
};

extern "C" __global__ void __launch_bounds__(K_THREADS) twin(const Affine* src, Affine* dst, long long count) {
  using Load = cub::BlockLoad<Affine, K_THREADS, K_ITEMS, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Scan = cub::BlockScan<Affine, K_THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
  using Store = cub::BlockStore<Affine, K_THREADS, K_ITEMS, cub::BLOCK_STORE_WARP_TRANSPOSE>;
  __shared__ union { Load::TempStorage load; Scan::TempStorage scan; Store::TempStorage store; } temp;

  const long long start = (long long)blockIdx.x * (K_THREADS * K_ITEMS), left = count - start;
  const bool is_full = left >= K_THREADS * K_ITEMS;
  Affine items[K_ITEMS];
  if (is_full) Load(temp.load).Load(src + start, items);
  else Load(temp.load).Load(src + start, items, int(left), Affine{});
  __syncthreads();
  Scan(temp.scan).InclusiveScan(items, items, Then{});
  __syncthreads();
  if (is_full) Store(temp.store).Store(dst + start, items);
  else Store(temp.store).Store(dst + start, items, int(left));
}
