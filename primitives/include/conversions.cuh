// Conversions between the item types, and the FP8 types, which have nothing else.
#pragma once

namespace coopbench {

template <int MANTISSA_BITS>
struct Float8 {
  unsigned char bits;

  static constexpr int MANTISSA = MANTISSA_BITS;
  static constexpr int BIAS = (1 << (6 - MANTISSA)) - 1;
  static constexpr float LARGEST = MANTISSA == 3 ? 448 : 57344;
};
using Float8E4M3 = Float8<3>;
using Float8E5M2 = Float8<2>;

template <class T>
constexpr bool is_fp8 = cuda::std::is_same_v<T, Float8E4M3> || cuda::std::is_same_v<T, Float8E5M2>;

// Two items, as one instruction converts them.
template <class T>
struct Pair {
  T first, second;
};

namespace fp8 {

constexpr unsigned SIGN = 0x80, NOT_A_NUMBER = 0x7f;

// Gives the bits that cvt.rn.satfinite does.
template <class T>
COOPBENCH_INLINE T encode_plainly(float value) {
  if (value != value) return {NOT_A_NUMBER};
  const unsigned sign = bit_cast<unsigned>(value) >> 24 & SIGN;
  const float magnitude = fminf(fabsf(value), T::LARGEST);
  constexpr int DROPPED_BITS = 23 - T::MANTISSA;
  constexpr unsigned LEAST_EXPONENT = 128 - T::BIAS;
  const unsigned exponent = max(bit_cast<unsigned>(magnitude) >> 23, LEAST_EXPONENT);
  // This float's last place is that of the result, so adding it rounds, and leaves the significand in the low bits.
  const unsigned rounder = (exponent + DROPPED_BITS) << 23;
  const unsigned significand = bit_cast<unsigned>(magnitude + bit_cast<float>(rounder)) - rounder;
  return {static_cast<unsigned char>(sign | (((exponent - LEAST_EXPONENT) << T::MANTISSA) + significand))};
}

// E5M2 is the upper byte of a float16. E4M3 fits into one too, whose bias is greater by 8.
template <class T>
COOPBENCH_INLINE float decode_plainly(T item) {
  const auto as_half = [](unsigned bits) { return float(bit_cast<__half>(static_cast<unsigned short>(bits))); };
  if constexpr (cuda::std::is_same_v<T, Float8E5M2>) return as_half(item.bits << 8);
  const unsigned magnitude = item.bits & ~SIGN;
  return 256 * as_half(magnitude == NOT_A_NUMBER ? 0x7fff : (item.bits & SIGN) << 8 | magnitude << 7);
}

template <class T>
COOPBENCH_INLINE Pair<T> encode(Pair<float> values) {
#if __CUDA_ARCH__ >= 890
  unsigned short both;
  if constexpr (cuda::std::is_same_v<T, Float8E4M3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(both) : "f"(values.second), "f"(values.first));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(both) : "f"(values.second), "f"(values.first));
  }
  return bit_cast<Pair<T>>(both);
#else
  return {encode_plainly<T>(values.first), encode_plainly<T>(values.second)};
#endif
}

template <class T>
COOPBENCH_INLINE Pair<float> decode(Pair<T> items) {
#if __CUDA_ARCH__ >= 890
  const auto both = bit_cast<unsigned short>(items);
  unsigned word;
  if constexpr (cuda::std::is_same_v<T, Float8E4M3>) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(both));
  else asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(word) : "h"(both));
  const auto halves = bit_cast<__half2>(word);
  return {__low2float(halves), __high2float(halves)};
#else
  return {decode_plainly(items.first), decode_plainly(items.second)};
#endif
}

// A float that rounds to the FP8 that `value` would. An inexact one gets an odd last bit, so that it is never a tie.
COOPBENCH_INLINE float rounded_to_odd(double value) {
  const float truncated = __double2float_rz(value);
  return bit_cast<float>(bit_cast<unsigned>(truncated) | (truncated != value));
}

}  // namespace fp8

// To FP8 it rounds once, to the nearest even. NaN stays NaN, and all beyond the largest finite value becomes that.
template <class To, class From>
COOPBENCH_INLINE To convert(From from) {
  if constexpr (is_fp8<From> && cuda::std::is_same_v<To, From>) return from;
  else if constexpr (is_fp8<From>) return convert<To>(fp8::decode<From>({from, from}).first);
  else if constexpr (is_fp8<To> && cuda::std::is_same_v<From, double>) return convert<To>(fp8::rounded_to_odd(from));
  else if constexpr (is_fp8<To>) return fp8::encode<To>({float(from), 0}).first;
  else if constexpr (is_half<From>) return To(float(from));
  else if constexpr (is_half<To> && cuda::std::is_integral_v<From>) return To(double(from));
  else return To(from);
}

template <class To, class From>
COOPBENCH_INLINE Pair<To> convert_pair(Pair<From> from) {
  using cuda::std::is_same_v;
  if constexpr (is_same_v<From, float> && is_fp8<To>) {
    return fp8::encode<To>(from);
  } else if constexpr (is_same_v<From, float> && is_same_v<To, __half>) {
    return bit_cast<Pair<To>>(__floats2half2_rn(from.first, from.second));
  } else if constexpr (is_same_v<From, float> && is_same_v<To, __nv_bfloat16>) {
    return bit_cast<Pair<To>>(__floats2bfloat162_rn(from.first, from.second));
  } else if constexpr (is_fp8<From> && is_same_v<To, float>) {
    return fp8::decode(from);
  } else if constexpr (is_same_v<From, __nv_bfloat16> && is_same_v<To, float>) {
    const auto word = bit_cast<unsigned>(from);
    return {bit_cast<float>(word << 16), bit_cast<float>(word & 0xffff0000)};
  } else {
    return {convert<To>(from.first), convert<To>(from.second)};
  }
}

// `convert` for each item, two at a time where there is an instruction for that.
template <class From, class To, int N>
COOPBENCH_INLINE void convert_all(const From (&from)[N], To (&to)[N]) {
#pragma unroll
  for (int i = 0; i + 1 < N; i += 2) {
    const Pair<To> pair = convert_pair<To, From>({from[i], from[i + 1]});
    to[i] = pair.first;
    to[i + 1] = pair.second;
  }
  if constexpr (N % 2) to[N - 1] = convert<To>(from[N - 1]);
}

template <class T>
COOPBENCH_INLINE T whole(int value) {
  if constexpr (is_complex<T>) return {float(value), 0};
  else return convert<T>(float(value));
}

}  // namespace coopbench
