// Algorithms of CUB 3.6 on float32, one of which a macro chooses. With no scratch, a call only says how much it needs.
#include <cuda/execution>
#include <cuda/iterator>
#include <cuda/stream>

#include HEADER

namespace execution = cuda::execution;

extern "C" int run(void* scratch, size_t& bytes, const float* x, float* out, long long* indices, int rows, int width,
                   int k, cudaStream_t stream) {
  const cuda::stream_ref on_stream{stream};
#if defined(SORT)
  return cub::DeviceRadixSort::SortKeys(scratch, bytes, x, out, width, 0, 32, stream);
#elif defined(REPEATABLE_SCAN)
  // Only the form that allocates its own scratch takes requirements.
  bytes = 1;
  if (!scratch) return 0;
  const cuda::std::execution::env env{on_stream, execution::require(execution::determinism::run_to_run)};
  return cub::DeviceScan::InclusiveSum(x, out, width, env);
#elif defined(TOPK)
  const auto any_order = execution::require(execution::determinism::not_guaranteed, execution::output_ordering::unsorted);
  const cuda::std::execution::env env{on_stream, any_order};
  return cub::DeviceTopK::MaxPairs(scratch, bytes, x, out, cuda::counting_iterator<int>(0), indices, width, k, env);
#else
  // It gets the loosest requirements and a compiled-in shape, which are its fastest.
  const auto loosest = execution::require(
      execution::determinism::not_guaranteed, execution::tie_break::unspecified, execution::output_ordering::ORDER);
  const auto rows_of = [](auto* first, int pitch) { return cuda::make_strided_iterator(cuda::make_counting_iterator(first), pitch); };
  const auto columns = cuda::make_constant_iterator(cuda::counting_iterator<int>(0));
  return cub::DeviceBatchedTopK::MaxPairs(
      scratch, bytes, rows_of(x, width), rows_of(out, k), columns, rows_of(indices, k), cuda::args::constant<ROW_WIDTH>{},
      cuda::args::constant<KEPT>{}, rows, cuda::std::execution::env{on_stream, loosest});
#endif
}
