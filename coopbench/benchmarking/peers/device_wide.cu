// One of CUB's device-wide algorithms, chosen by a macro. With no scratch, a call only says how much it needs.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include COOPBENCH_HEADER

#if defined(DEVICETOPK) || defined(DEVICEBATCHEDTOPK) || defined(COOPBENCH_REPEATABLE)
#include <cuda/execution>
#include <cuda/iterator>
#include <cuda/stream>
namespace execution = cuda::execution;
#endif

using T = COOPBENCH_ITEM;
[[maybe_unused]] constexpr int BITS = 8 * sizeof(T);

struct Widen {
  __host__ __device__ float operator()(T item) const { return float(item); }
};

struct AddWidened {
  __host__ __device__ float operator()(float a, float b) const { return a + b; }
};

struct RowOf {
  unsigned width;
  __host__ __device__ unsigned operator()(unsigned index) const { return index / width; }
};

// Half types are added in float, as the other entrants add them.
template <class Item>
auto addends(const Item* x) {
  if constexpr (std::is_arithmetic_v<Item>) return x;
  else return thrust::make_transform_iterator(x, Widen{});
}
using Sum = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
using Add = std::conditional_t<std::is_arithmetic_v<T>, cuda::std::plus<>, AddWidened>;

// Each algorithm uses only some of these. `positions` are the indices to sort, and `indices` are an output.
extern "C" int run(void* scratch, size_t& bytes, const T* x, T* out, const long long* positions, long long* indices,
                   const int* offsets, const void* flags, void* count, int items, int rows, int k,
                   cudaStream_t stream) {
  [[maybe_unused]] const int width = items / rows;
  [[maybe_unused]] const int* ends = offsets + 1;
#if defined(DEVICEREDUCE)
  return cub::DeviceReduce::Reduce(scratch, bytes, addends(x), out, items, Add{}, Sum(0), stream);
#elif defined(DEVICESEGMENTEDREDUCE)
  return cub::DeviceSegmentedReduce::Reduce(scratch, bytes, addends(x), out, rows, offsets, ends, Add{}, Sum(0),
                                            stream);
#elif defined(DEVICESCAN) && defined(COOPBENCH_REPEATABLE)
  // Only the form that allocates its own scratch takes requirements.
  if (!scratch) return 0;
  const cuda::std::execution::env env{cuda::stream_ref{stream}, execution::require(execution::determinism::run_to_run)};
  return cub::DeviceScan::InclusiveSum(x, out, items, env);
#elif defined(DEVICESCAN)
  return cub::DeviceScan::InclusiveSum(scratch, bytes, addends(x), out, items, stream);
#elif defined(DEVICESCANBYKEY)
  const auto keys = thrust::make_transform_iterator(thrust::counting_iterator<unsigned>(0), RowOf{unsigned(width)});
  return cub::DeviceScan::InclusiveSumByKey(scratch, bytes, keys, addends(x), out, items, cuda::std::equal_to<>{},
                                            stream);
#elif defined(DEVICESEGMENTEDSCAN)
  return cub::DeviceSegmentedScan::InclusiveSegmentedSum(scratch, bytes, x, out, offsets, ends, rows, stream);
#elif defined(DEVICERADIXSORT) && defined(COOPBENCH_PAIRS)
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, x, out, positions, indices, items, 0, BITS, stream);
#elif defined(DEVICERADIXSORT)
  return cub::DeviceRadixSort::SortKeys(scratch, bytes, x, out, items, 0, BITS, stream);
#elif defined(DEVICESEGMENTEDSORT) && defined(COOPBENCH_PAIRS)
  return cub::DeviceSegmentedSort::StableSortPairs(scratch, bytes, x, out, positions, indices, items, rows, offsets,
                                                   ends, stream);
#elif defined(DEVICESEGMENTEDSORT)
  return cub::DeviceSegmentedSort::StableSortKeys(scratch, bytes, x, out, items, rows, offsets, ends, stream);
#elif defined(DEVICESEGMENTEDRADIXSORT) && defined(COOPBENCH_PAIRS)
  return cub::DeviceSegmentedRadixSort::SortPairs(scratch, bytes, x, out, positions, indices, items, rows, offsets,
                                                  ends, 0, BITS, stream);
#elif defined(DEVICESEGMENTEDRADIXSORT)
  return cub::DeviceSegmentedRadixSort::SortKeys(scratch, bytes, x, out, items, rows, offsets, ends, 0, BITS, stream);
#elif defined(DEVICETOPK)
  const auto any_order =
      execution::require(execution::determinism::not_guaranteed, execution::output_ordering::unsorted);
  const cuda::std::execution::env env{cuda::stream_ref{stream}, any_order};
  return cub::DeviceTopK::MaxPairs(scratch, bytes, x, out, cuda::counting_iterator<int>(0), indices, items, k, env);
#elif defined(DEVICEBATCHEDTOPK)
  // It gets the loosest requirements and a compiled-in shape, which are its fastest.
  const auto loosest = execution::require(execution::determinism::not_guaranteed, execution::tie_break::unspecified,
                                          execution::output_ordering::COOPBENCH_ORDER);
  const auto rows_of = [](auto* first, int pitch) {
    return cuda::make_strided_iterator(cuda::make_counting_iterator(first), pitch);
  };
  const auto columns = cuda::make_constant_iterator(cuda::counting_iterator<int>(0));
  return cub::DeviceBatchedTopK::MaxPairs(scratch, bytes, rows_of(x, width), rows_of(out, k), columns,
                                          rows_of(indices, k),
                                          cuda::args::constant<COOPBENCH_WIDTH>{}, cuda::args::constant<COOPBENCH_K>{},
                                          rows, cuda::std::execution::env{cuda::stream_ref{stream}, loosest});
#elif defined(DEVICESELECT)
  return cub::DeviceSelect::Flagged(scratch, bytes, x, static_cast<const COOPBENCH_FLAG*>(flags), out,
                                    static_cast<int64_t*>(count), items, stream);
#elif defined(DEVICERUNLENGTHENCODE)
  return cub::DeviceRunLengthEncode::Encode(scratch, bytes, x, out, reinterpret_cast<int64_t*>(indices),
                                            static_cast<int64_t*>(count), items, stream);
#elif defined(DEVICEHISTOGRAM)
  // It gets 32-bit counters, which are its fastest. There are `k` bins.
  using Level = std::common_type_t<T, int>;
  return cub::DeviceHistogram::HistogramEven(scratch, bytes, x, static_cast<int*>(count), k + 1, Level(0), Level(k),
                                             items, stream);
#endif
}
