// CUB's segmented algorithms on float32, one of which a macro chooses. See cub_library.py.
#include HEADER

extern "C" int run(void* scratch, size_t& bytes, const float* x, float* out, const int* offsets, int items,
                   int segments, cudaStream_t stream) {
  const int* ends = offsets + 1;
#if defined(REDUCE)
  return cub::DeviceSegmentedReduce::Sum(scratch, bytes, x, out, segments, offsets, ends, stream);
#elif defined(SCAN)
  return cub::DeviceSegmentedScan::InclusiveSegmentedSum(scratch, bytes, x, out, offsets, ends, segments, stream);
#else
  return cub::DeviceSegmentedSort::StableSortKeys(scratch, bytes, x, out, items, segments, offsets, ends, stream);
#endif
}
