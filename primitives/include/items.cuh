// The item types that C++ lacks, and their bits.
#pragma once

namespace coopbench {

// A struct. Only the user's functions know its fields.
template <class Word, int Count>
struct Words {
  Word words[Count];
};

// Aligned as NumPy aligns it, which libcu++'s complex is not.
template <class Real>
struct Complex {
  Real re, im;

  COOPBENCH_INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  COOPBENCH_INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  COOPBENCH_INLINE Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  COOPBENCH_INLINE bool operator!=(Complex b) const { return re != b.re || im != b.im; }
};

template <class T>
constexpr bool is_half = cuda::std::is_same_v<T, __half> || cuda::std::is_same_v<T, __nv_bfloat16>;
template <class T>
constexpr bool is_float = cuda::std::is_floating_point_v<T> || is_half<T>;
template <class T>
constexpr bool is_complex = cuda::std::is_same_v<T, Complex<float>> || cuda::std::is_same_v<T, Complex<double>>;

template <class To, class From>
COOPBENCH_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Copies an array's bytes to one of another type. After a plain memcpy, the compiler may hold them byte by byte.
template <class From, int FROM_COUNT, class To, int TO_COUNT>
COOPBENCH_INLINE void copy_words(const From (&from)[FROM_COUNT], To (&to)[TO_COUNT]) {
  static_assert(sizeof(from) == sizeof(to));
  using cuda::std::conditional_t;
  using Word = conditional_t<sizeof(to) % 4 == 0, unsigned, conditional_t<sizeof(to) % 2 == 0, unsigned short, char>>;
#pragma unroll
  for (int start = 0; start < int(sizeof(to)); start += sizeof(Word)) {
    Word word;
    memcpy(&word, reinterpret_cast<const char*>(from) + start, sizeof(Word));
    memcpy(reinterpret_cast<char*>(to) + start, &word, sizeof(Word));
  }
}

// The same value, which the compiler cannot trace. What is computed from it is then computed afresh, and not kept in
// registers from an earlier use or hoisted out of a loop.
template <class T>
COOPBENCH_INLINE T untraced(T value) {
  if constexpr (sizeof(T) == 8) {
    auto bits = bit_cast<unsigned long long>(value);
    asm volatile("" : "+l"(bits));
    return bit_cast<T>(bits);
  } else if constexpr (sizeof(T) == 4) {
    auto bits = bit_cast<unsigned>(value);
    asm volatile("" : "+r"(bits));
    return bit_cast<T>(bits);
  } else {
    unsigned bits = bit_cast<typename cub::Traits<T>::UnsignedBits>(value);
    asm volatile("" : "+r"(bits));
    return bit_cast<T>(typename cub::Traits<T>::UnsignedBits(bits));
  }
}

template <class T, unsigned char... Bytes>
COOPBENCH_INLINE T from_bytes() {
  const unsigned char bytes[] = {Bytes...};
  return bit_cast<T>(bytes);
}

template <class T>
COOPBENCH_INLINE T highest() {
  if constexpr (is_float<T>) return T(cuda::std::numeric_limits<float>::infinity());
  else return cuda::std::numeric_limits<T>::max();
}

template <class T>
COOPBENCH_INLINE T lowest() {
  if constexpr (is_float<T>) return T(-cuda::std::numeric_limits<float>::infinity());
  else return cuda::std::numeric_limits<T>::min();
}

// The key that a radix sort puts last, over any range of bits.
template <class T, bool Descending>
COOPBENCH_INLINE T last_radix_key() {
  using Traits = cub::Traits<T>;
  const typename Traits::UnsignedBits bits = Descending ? Traits::LOWEST_KEY : Traits::MAX_KEY;
  return bit_cast<T>(bits);
}

// An unsigned number that orders as a radix sort orders `key`.
template <bool Descending, class T>
COOPBENCH_INLINE auto ordered_bits(T key) {
  using Bits = typename cub::Traits<T>::UnsignedBits;
  Bits bits = bit_cast<Bits>(key);
  if (is_float<T> && Bits(bits << 1) == 0) bits = 0;  // The two zeros tie.
  bits = cub::Traits<T>::TwiddleIn(bits);
  return Descending ? Bits(~bits) : bits;
}

template <class Field, int Offset, class T>
COOPBENCH_INLINE Field field(const T& item) {
  Field value;
  memcpy(&value, reinterpret_cast<const char*>(&item) + Offset, sizeof(Field));
  return value;
}

}  // namespace coopbench
