// The CUB algorithm that a macro chooses, for one type of item. With no scratch, a call only says how much it needs.
#include <cstdint>
#include <type_traits>

#if defined(COOPBENCH_SELECT)
#include <cub/device/device_select.cuh>
#elif defined(COOPBENCH_RUNS)
#include <cub/device/device_run_length_encode.cuh>
#else
#include <cub/device/device_histogram.cuh>
#endif

// `arrays` are those of the algorithm's own call after `x`, in its order.
extern "C" int run(void* scratch, size_t& bytes, const COOPBENCH_ITEM* x, void** arrays, int items, int bins,
                   cudaStream_t stream) {
#if defined(COOPBENCH_SELECT)
  const auto flags = static_cast<const COOPBENCH_FLAG*>(arrays[0]);
  const auto out = static_cast<COOPBENCH_ITEM*>(arrays[1]);
  const auto count = static_cast<int64_t*>(arrays[2]);
  return cub::DeviceSelect::Flagged(scratch, bytes, x, flags, out, count, items, stream);
#elif defined(COOPBENCH_RUNS)
  const auto values = static_cast<COOPBENCH_ITEM*>(arrays[0]);
  const auto lengths = static_cast<int64_t*>(arrays[1]);
  const auto count = static_cast<int64_t*>(arrays[2]);
  return cub::DeviceRunLengthEncode::Encode(scratch, bytes, x, values, lengths, count, items, stream);
#else
  // It gets 32-bit counters, which are its fastest.
  using Level = std::common_type_t<COOPBENCH_ITEM, int>;
  const auto counts = static_cast<int*>(arrays[0]);
  return cub::DeviceHistogram::HistogramEven(scratch, bytes, x, counts, bins + 1, Level(0), Level(bins), items, stream);
#endif
}
