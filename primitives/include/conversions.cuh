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
COOPBENCH_INLINE unsigned short encode(float low, float high) {
#if __CUDA_ARCH__ >= 890
  unsigned short both;
  if constexpr (cuda::std::is_same_v<T, Float8E4M3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(both) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(both) : "f"(high), "f"(low));
  }
  return both;
#else
  return encode_plainly<T>(low).bits | encode_plainly<T>(high).bits << 8;
#endif
}

template <class T>
COOPBENCH_INLINE void decode(unsigned short both, float& low, float& high) {
#if __CUDA_ARCH__ >= 890
  unsigned word;
  if constexpr (cuda::std::is_same_v<T, Float8E4M3>) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(both));
  else asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(word) : "h"(both));
  const auto halves = bit_cast<__half2>(word);
  low = __low2float(halves);
  high = __high2float(halves);
#else
  low = decode_plainly(T{static_cast<unsigned char>(both)});
  high = decode_plainly(T{static_cast<unsigned char>(both >> 8)});
#endif
}

template <class T>
COOPBENCH_INLINE float as_float(T item) {
  float low, high;
  decode<T>(item.bits, low, high);
  return low;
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
  else if constexpr (is_fp8<From>) return convert<To>(fp8::as_float(from));
  else if constexpr (is_fp8<To> && cuda::std::is_same_v<From, double>) return convert<To>(fp8::rounded_to_odd(from));
  else if constexpr (is_fp8<To>) return {static_cast<unsigned char>(fp8::encode<To>(float(from), 0))};
  else if constexpr (is_half<From>) return To(float(from));
  else if constexpr (is_half<To> && cuda::std::is_integral_v<From>) return To(double(from));
  else return To(from);
}

template <class From, class To, int N>
COOPBENCH_INLINE void convert_each(const From (&from)[N], To (&to)[N], int first = 0) {
#pragma unroll
  for (int i = first; i < N; ++i) to[i] = convert<To>(from[i]);
}

// The word that holds two floats as a half type, or four as FP8.
template <class T>
COOPBENCH_INLINE unsigned narrowed_word(const float* values) {
  if constexpr (is_fp8<T>) return fp8::encode<T>(values[0], values[1]) | unsigned(fp8::encode<T>(values[2], values[3])) << 16;
  else if constexpr (cuda::std::is_same_v<T, __half>) return bit_cast<unsigned>(__floats2half2_rn(values[0], values[1]));
  else return bit_cast<unsigned>(__floats2bfloat162_rn(values[0], values[1]));
}

template <class T>
COOPBENCH_INLINE void widen_word(unsigned word, float* values) {
  if constexpr (is_fp8<T>) {
    fp8::decode<T>(word, values[0], values[1]);
    fp8::decode<T>(word >> 16, values[2], values[3]);
  } else if constexpr (cuda::std::is_same_v<T, __half>) {
    values[0] = __low2float(bit_cast<__half2>(word));
    values[1] = __high2float(bit_cast<__half2>(word));
  } else {
    values[0] = bit_cast<float>(word << 16);
    values[1] = bit_cast<float>(word & 0xffff0000);
  }
}

// `convert` for each item. Between float32 and the half and FP8 types it takes a word at a time, which is fastest for
// items that a vector has brought or will take.
template <class From, class To, int N>
COOPBENCH_INLINE void convert_all(const From (&from)[N], To (&to)[N]) {
  constexpr bool narrows = cuda::std::is_same_v<From, float> && (is_half<To> || is_fp8<To>);
  constexpr bool widens = cuda::std::is_same_v<To, float> && (is_half<From> || is_fp8<From>);
  constexpr int PER_WORD = narrows ? 4 / sizeof(To) : widens ? 4 / sizeof(From) : 1;
  constexpr int IN_WORDS = narrows || widens ? N - N % PER_WORD : 0;
#pragma unroll
  for (int i = 0; i < IN_WORDS; i += PER_WORD) {
    unsigned word;
    if constexpr (narrows) {
      word = narrowed_word<To>(from + i);
      memcpy(to + i, &word, sizeof(word));
    } else if constexpr (widens) {
      memcpy(&word, from + i, sizeof(word));
      widen_word<From>(word, to + i);
    }
  }
  convert_each(from, to, IN_WORDS);
}

template <class T>
COOPBENCH_INLINE T whole(int value) {
  if constexpr (is_complex<T>) return {float(value), 0};
  else return convert<T>(float(value));
}

}  // namespace coopbench
