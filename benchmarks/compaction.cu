// The CUB algorithm that a macro chooses, on items of type ITEM. With no scratch, a call only says how much it needs.
#include <cstdint>
#include <type_traits>

#if defined(SELECT)
#include <cub/device/device_select.cuh>
#elif defined(RUNS)
#include <cub/device/device_run_length_encode.cuh>
#else
#include <cub/device/device_histogram.cuh>
#endif

// `arrays` are those of the algorithm's own call after `x`, in its order.
extern "C" int run(void* scratch, size_t& bytes, const ITEM* x, void** arrays, int items, int bins, cudaStream_t stream) {
#if defined(SELECT)
  const auto flags = static_cast<const FLAG*>(arrays[0]);
  const auto out = static_cast<ITEM*>(arrays[1]);
  const auto count = static_cast<int64_t*>(arrays[2]);
  return cub::DeviceSelect::Flagged(scratch, bytes, x, flags, out, count, items, stream);
#elif defined(RUNS)
  const auto values = static_cast<ITEM*>(arrays[0]);
  const auto lengths = static_cast<int64_t*>(arrays[1]);
  const auto count = static_cast<int64_t*>(arrays[2]);
  return cub::DeviceRunLengthEncode::Encode(scratch, bytes, x, values, lengths, count, items, stream);
#else
  // It gets 32-bit counters, which are its fastest.
  using Level = std::common_type_t<ITEM, int>;
  const auto counts = static_cast<int*>(arrays[0]);
  return cub::DeviceHistogram::HistogramEven(scratch, bytes, x, counts, bins + 1, Level(0), Level(bins), items, stream);
#endif
}
