// Names the policies that CUB's device-wide algorithms use for items of type T, on the architecture being compiled for.
#pragma once

#include <cub/util_device.cuh>
#include <cuda/std/cstdint>
#include <cuda/std/functional>

// CUB 3.0's tuning headers also hold helpers for the host, which NVRTC refuses. None of them is called here.
#if CUB_VERSION < 300100
#undef CUB_RUNTIME_FUNCTION
#define CUB_RUNTIME_FUNCTION __device__
#undef CUB_DEFINE_SUB_POLICY_GETTER
#define CUB_DEFINE_SUB_POLICY_GETTER(name)
CUB_NAMESPACE_BEGIN
namespace detail {
template <class Policy>
struct PolicyWrapper {};
template <class Policy>
__device__ constexpr PolicyWrapper<Policy> MakePolicyWrapper(Policy) { return {}; }
}  // namespace detail
CUB_NAMESPACE_END
#endif

#include <cub/device/dispatch/tuning/tuning_adjacent_difference.cuh>
#include <cub/device/dispatch/tuning/tuning_histogram.cuh>
#include <cub/device/dispatch/tuning/tuning_merge_sort.cuh>
#include <cub/device/dispatch/tuning/tuning_radix_sort.cuh>
#include <cub/device/dispatch/tuning/tuning_reduce.cuh>
#include <cub/device/dispatch/tuning/tuning_scan.cuh>
#include <cub/device/dispatch/tuning/tuning_scan_by_key.cuh>
#include <cub/device/dispatch/tuning/tuning_select_if.cuh>
#if __has_include(<cub/device/dispatch/tuning/tuning_rle_encode.cuh>)
#include <cub/device/dispatch/tuning/tuning_rle_encode.cuh>
#else
#include <cub/device/dispatch/tuning/tuning_run_length_encode.cuh>
#endif

// The radix sort's namespace has one of these names, depending on the version.
CUB_NAMESPACE_BEGIN
namespace detail::radix {}
namespace detail::radix_sort {}
CUB_NAMESPACE_END

namespace policies {

namespace radix_sort_hub {
using namespace cub::detail::radix;
using namespace cub::detail::radix_sort;
}  // namespace radix_sort_hub

namespace hubs = cub::detail;
using Offset = cuda::std::uint32_t;
using SignedOffset = cuda::std::int32_t;
using Flag = cuda::std::uint8_t;
using Sum = cuda::std::plus<>;

template <class Hub>
using Active = typename Hub::MaxPolicy::ActivePolicy;

template <class T>
using RadixSort = Active<radix_sort_hub::policy_hub<T, cub::NullType, Offset>>;

template <class T>
using adjacent_difference = typename Active<hubs::adjacent_difference::policy_hub<T*, false>>::AdjacentDifferencePolicy;
template <class T>
using reduce = typename Active<hubs::reduce::policy_hub<T, Offset, Sum>>::ReducePolicy;
template <class T>
using scan = typename Active<hubs::scan::policy_hub<T, T, T, Offset, Sum>>::ScanPolicyT;
template <class T>
using scan_by_key = typename Active<hubs::scan_by_key::policy_hub<Flag*, T, T, Sum>>::ScanByKeyPolicyT;
template <class T>
using select =
    typename Active<hubs::select::policy_hub<T, Flag, SignedOffset, false, cub::SelectImpl::Select>>::SelectIfPolicyT;
template <class T>
using run_length_encode = typename Active<hubs::rle::encode::policy_hub<SignedOffset, T>>::ReduceByKeyPolicyT;
template <class T>
using histogram = typename Active<hubs::histogram::policy_hub<T, int, 1, 1, true>>::AgentHistogramPolicyT;
template <class T>
using merge_sort = typename Active<hubs::merge_sort::policy_hub<T*>>::MergeSortPolicy;
template <class T>
using single_tile_radix_sort = typename RadixSort<T>::SingleTilePolicy;
template <class T>
using onesweep = typename RadixSort<T>::OnesweepPolicy;

// The look-back's delay is a class template, whose last argument is the L2 write latency.
template <class Policy>
using Delay = typename Policy::detail::delay_constructor_t;

template <class Constructor>
struct DelayArguments;
template <template <unsigned...> class Constructor, unsigned Latency>
struct DelayArguments<Constructor<Latency>> {
  static constexpr int delay_ns = -1, latency_ns = Latency;
};
template <template <unsigned...> class Constructor, unsigned DelayNs, unsigned Latency, unsigned... Rest>
struct DelayArguments<Constructor<DelayNs, Latency, Rest...>> {
  static constexpr int delay_ns = DelayNs, latency_ns = Latency;
};

template <template <unsigned...> class Wanted, class Constructor>
constexpr bool is_delay = false;
template <template <unsigned...> class Wanted, unsigned... Arguments>
constexpr bool is_delay<Wanted, Wanted<Arguments...>> = true;

}  // namespace policies
