// Everything that a generated shim may use. All shims include the same headers, so that one
// precompiled header serves every kernel of a process.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_run_length_decode.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_shuffle.cuh>
#include <cub/block/block_store.cuh>
#include <cub/iterator/cache_modified_input_iterator.cuh>
#include <cub/iterator/cache_modified_output_iterator.cuh>
#include <cub/warp/warp_load.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_store.cuh>
#include <cuda/functional>
#include <cuda/std/bit>
#include <cuda/std/functional>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
#include <cuda/std/utility>

#define COOPBENCH_INLINE __device__ __forceinline__

#include "items.cuh"
#include "conversions.cuh"
#include "operators.cuh"
#include "tiles.cuh"
#include "vectors.cuh"
#include "warps.cuh"

#include "butterfly.cuh"
#include "cluster.cuh"
#include "columns.cuh"
#include "compaction.cuh"
#include "group.cuh"
#include "key_order.cuh"
#include "network.cuh"
#include "network_sort.cuh"
#include "radix_sort.cuh"
#include "radix_select.cuh"
#include "topk.cuh"
#include "topk_array.cuh"
#include "warp_topk.cuh"
#include "halving_topk.cuh"
#include "segments.cuh"
#include "tile_steps.cuh"

#include "staging.cuh"

// It brings in much of CUB's device layer, which would slow every other build.
#ifdef COOPBENCH_LOOK_BACK
#include "look_back.cuh"
#endif

// CUB 3.3 and earlier lack it.
#ifdef COOPBENCH_BATCHED_REDUCE
#include <cub/warp/warp_reduce_batched.cuh>
#endif
