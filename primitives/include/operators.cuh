// Operators and orders whose results do not depend on how a tile is split among threads.
#pragma once

namespace coopbench {

template <class T>
constexpr bool is_float = cuda::std::is_floating_point_v<T>;

template <class T>
COOPBENCH_INLINE T highest() {
  if constexpr (is_float<T>) return cuda::std::numeric_limits<T>::infinity();
  else return cuda::std::numeric_limits<T>::max();
}

template <class T>
COOPBENCH_INLINE T lowest() {
  if constexpr (is_float<T>) return -cuda::std::numeric_limits<T>::infinity();
  else return cuda::std::numeric_limits<T>::min();
}

struct Times {
  // Two unsigned shorts would multiply as int, which may overflow.
  template <class T>
  COOPBENCH_INLINE T operator()(T a, T b) const {
    if constexpr (cuda::std::is_integral_v<T>) return T(1u * a * b);
    else return a * b;
  }
};

// A NaN wins, as in NumPy. With a plain comparison it would win or lose by its position.
template <bool Largest>
struct FloatExtreme {
  template <class T>
  COOPBENCH_INLINE T operator()(T a, T b) const {
#if __CUDA_ARCH__ >= 800
    if constexpr (cuda::std::is_same_v<T, float>) {
      if constexpr (Largest) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      else asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      return a;
    }
#endif
    return ((Largest ? a > b : a < b) || a != a) ? a : b;
  }
};

// CUB recognises its own functors, and reduces integers with one instruction a warp.
template <class T>
using Minimum = cuda::std::conditional_t<is_float<T>, FloatExtreme<false>, cuda::minimum<>>;
template <class T>
using Maximum = cuda::std::conditional_t<is_float<T>, FloatExtreme<true>, cuda::maximum<>>;

// NumPy's order, in which NaN is the largest value. Plain < is no ordering once there is a NaN.
template <bool Descending>
struct Order {
  template <class T>
  COOPBENCH_INLINE bool operator()(const T& left, const T& right) const {
    const T& a = Descending ? right : left;
    const T& b = Descending ? left : right;
    if constexpr (is_float<T>) return !(a >= b) && a == a;
    else return a < b;
  }

  template <class T>
  static COOPBENCH_INLINE T last() {
    if constexpr (Descending) return lowest<T>();
    else if constexpr (is_float<T>) return cuda::std::numeric_limits<T>::quiet_NaN();
    else return highest<T>();
  }
};

// The key that a radix sort puts last, over any range of bits.
template <class T, bool Descending>
COOPBENCH_INLINE T last_radix_key() {
  using Traits = cub::Traits<T>;
  const typename Traits::UnsignedBits bits = Descending ? Traits::LOWEST_KEY : Traits::MAX_KEY;
  return cuda::std::bit_cast<T>(bits);
}

}  // namespace coopbench
