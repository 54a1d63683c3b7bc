// Operators and orders whose results do not depend on how a tile is split among threads.
#pragma once

namespace coopbench {

struct Add {
  template <class T>
  COOPBENCH_INLINE T operator()(T a, T b) const { return a + b; }
};

// CUB recognises its own functors, and reduces integers with one instruction a warp.
template <class T>
using Plus = cuda::std::conditional_t<cuda::std::is_arithmetic_v<T>, cuda::std::plus<>, Add>;

struct Minus {
  template <class T>
  COOPBENCH_INLINE T operator()(T a, T b) const { return T(a - b); }
};

struct Differ {
  template <class T>
  COOPBENCH_INLINE bool operator()(T a, T b) const {
    // The half types' own != is false for NaN in some toolkits.
    if constexpr (is_half<T>) return !(a == b);
    else return a != b;
  }
};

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
    return ((Largest ? a > b : a < b) || !(a == a)) ? a : b;
  }
};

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
    if constexpr (is_complex<T>) return Order<false>{}(a.re, b.re) || (!Order<false>{}(b.re, a.re) && Order<false>{}(a.im, b.im));
    else if constexpr (is_float<T>) return !(a >= b) && a == a;
    else return a < b;
  }

  template <class T>
  static COOPBENCH_INLINE T last() {
    if constexpr (Descending) return lowest<T>();
    else if constexpr (is_float<T>) return T(cuda::std::numeric_limits<float>::quiet_NaN());
    else return highest<T>();
  }
};

template <class Less>
struct Reversed {
  template <class T>
  COOPBENCH_INLINE bool operator()(const T& a, const T& b) const { return Less{}(b, a); }
};

// Calls a user's function. Its operands are copied, since C++ may want them more aligned than NumPy does.
template <class Result, auto Function>
struct Extern {
  template <class A, class B>
  COOPBENCH_INLINE Result operator()(const A& a, const B& b) const {
    alignas(16) A left = a;
    alignas(16) B right = b;
    alignas(16) Result result{};
    Function(&left, &right, &result);
    return result;
  }
};

// An item that may be missing. It gives any operator an identity, and keeps padding away from it.
template <class T>
struct Maybe {
  T value;
  bool present;

  Maybe() = default;
  COOPBENCH_INLINE Maybe(const T& value) : value(value), present(true) {}
  COOPBENCH_INLINE operator T() const { return value; }
};

template <class Op>
struct SkipMissing {
  template <class T>
  COOPBENCH_INLINE Maybe<T> operator()(Maybe<T> a, Maybe<T> b) const {
    if (a.present && b.present) a.value = Op{}(a.value, b.value);
    else if (b.present) a = b;
    return a;
  }
};

}  // namespace coopbench
