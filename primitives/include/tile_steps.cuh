// What a thread does with its own items of a tile, in a kernel of the tile language. The arithmetic is NumPy's.
#pragma once

namespace coopbench::tile {

template <class T>
constexpr bool is_integer = cuda::std::is_integral_v<T>;
template <int BYTES>
using Word = cuda::std::conditional_t<
    BYTES == 16, uint4,
    cuda::std::conditional_t<
        BYTES == 8, uint2,
        cuda::std::conditional_t<BYTES == 4, unsigned, cuda::std::conditional_t<BYTES == 2, unsigned short, unsigned char>>>>;
// The type in which integers wrap around. Signed ones must not overflow, and narrow ones compute as signed.
template <class T>
using Wrapping = cuda::std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;

// A thread's slots of a tile. Runs of RUN items are striped over the threads.
//
// The tile's length is a multiple of GRANULE, so so many slots are all valid or all spare. The first SURE are valid.
template <int THREADS, int SLOTS, int RUN, int GRANULE, int SURE>
struct Window {
  static constexpr int COUNT = SLOTS, IN_RUNS = SLOTS, STEP = GRANULE, RUN_ITEMS = RUN;
  static constexpr bool IS_FULL = SURE == SLOTS;
  int start, remaining;

  COOPBENCH_INLINE Window(int rank, int count) : start(rank * RUN), remaining(count - start) {}

  static COOPBENCH_INLINE constexpr int offset(int slot) { return slot / RUN * THREADS * RUN + slot % RUN; }
  COOPBENCH_INLINE unsigned position(int slot) const { return start + offset(slot); }
  COOPBENCH_INLINE bool has(int slot) const { return slot < SURE || offset(slot / GRANULE * GRANULE) < remaining; }
};

// The same, where `head` items come before the first whole run. Those, and the items after the last whole run, go to
// one more slot of the first threads.
template <int THREADS, int SLOTS, int RUN>
struct SkewedWindow {
  using Runs = Window<THREADS, SLOTS, RUN, RUN, 0>;
  static constexpr int COUNT = SLOTS + 1, IN_RUNS = SLOTS, STEP = RUN;
  static constexpr bool IS_FULL = false;
  int start, remaining, edge;
  bool has_edge;

  COOPBENCH_INLINE SkewedWindow(int rank, int count, int head) {
    const int in_runs = max(count - head, 0) & -RUN;
    start = head + rank * RUN;
    remaining = in_runs - rank * RUN;
    edge = rank < head ? rank : rank + in_runs;
    has_edge = edge < count;
  }

  static COOPBENCH_INLINE constexpr int offset(int slot) { return Runs::offset(slot); }
  COOPBENCH_INLINE unsigned position(int slot) const { return slot < SLOTS ? start + offset(slot) : edge; }
  COOPBENCH_INLINE bool has(int slot) const { return slot < SLOTS ? offset(slot / RUN * RUN) < remaining : has_edge; }
};

// Where the runs are striped over each warp, and a thread has RUNS of them, the number of its first.
template <int RUNS>
COOPBENCH_INLINE int first_run(unsigned thread) { return thread + thread / 32 * 32 * (RUNS - 1); }

// The address of an argument's items. The compiler cannot tell where those of an array with gaps lie.
COOPBENCH_INLINE char* in_global(void* data) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(data));
#endif
  return static_cast<char*>(data);
}

template <int WORD, cub::CacheLoadModifier MODIFIER, class T>
COOPBENCH_INLINE T read(const char* address) {
  Word<WORD> words[sizeof(T) / WORD];
#pragma unroll
  for (int i = 0; i < int(sizeof(T)) / WORD; ++i) {
    words[i] = cub::ThreadLoad<MODIFIER>(reinterpret_cast<const Word<WORD>*>(address) + i);
  }
  return bit_cast<T>(words);
}

#ifdef __CUDA_ARCH__
COOPBENCH_INLINE void write_whole(size_t global, uint2 word) {
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(global), "r"(word.x), "r"(word.y) : "memory");
}

COOPBENCH_INLINE void write_whole(size_t global, uint4 word) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w)
               : "memory");
}
#endif

template <int WORD, cub::CacheStoreModifier MODIFIER, class T>
COOPBENCH_INLINE void write(char* address, const T& value) {
  Word<WORD> words[sizeof(T) / WORD];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int i = 0; i < int(sizeof(T)) / WORD; ++i) {
#ifdef __CUDA_ARCH__
    // The compiler splits a plain store of a vector into its members, and often fails to join those of the first again.
    if constexpr (MODIFIER == cub::STORE_DEFAULT && WORD >= 8) {
      if (__isGlobal(address)) {
        write_whole(__cvta_generic_to_global(address + i * WORD), words[i]);
        continue;
      }
    }
#endif
    cub::ThreadStore<MODIFIER>(reinterpret_cast<Word<WORD>*>(address) + i, words[i]);
  }
}

// Where other threads may write the same item, which may then be torn. In shared memory, racecheck would report stores.
template <int WORD, class T>
COOPBENCH_INLINE void write_contested(char* address, const T& value) {
  if (!__isShared(address)) return write<WORD, cub::STORE_DEFAULT>(address, value);
  constexpr int BYTES = WORD < 4 ? WORD : 4;
  Word<BYTES> pieces[sizeof(T) / BYTES];
  memcpy(pieces, &value, sizeof(T));
#pragma unroll
  for (int i = 0; i < int(sizeof(T)) / BYTES; ++i, address += BYTES) {
    if constexpr (BYTES == 4) {
      atomicExch(reinterpret_cast<unsigned*>(address), pieces[i]);
    } else {
      const unsigned byte = __cvta_generic_to_shared(address) % 4, ones = (1u << 8 * BYTES) - 1;
      unsigned* word = reinterpret_cast<unsigned*>(address - byte);
      atomicAnd(word, ~(ones << 8 * byte));
      atomicOr(word, unsigned(pieces[i]) << 8 * byte);
    }
  }
}

// Moves a thread's items between an array and its slots, VECTOR at a time, in words of WORD bytes.
// Single items, which the ends of a tile may need, are aligned to ITEM_WORD bytes.
template <int VECTOR, int WORD, int ITEM_WORD>
struct Transfer {
  static constexpr int VECTOR_ITEMS = VECTOR, WORD_BYTES = WORD;

  template <cub::CacheLoadModifier MODIFIER, class Slots, class T, int N>
  static COOPBENCH_INLINE void load(const Slots& slots, const char* first, long long stride, T (&items)[N]) {
    using Vector = Words<Word<WORD>, VECTOR * sizeof(T) / WORD>;
    const char* own = settled<Slots>(first + slots.start * stride);
    // All the loads start before any is unpacked.
    Vector vectors[Slots::IN_RUNS / VECTOR];
#pragma unroll
    for (int i = 0; i < Slots::IN_RUNS; i += VECTOR) {
      vectors[i / VECTOR] = Vector{};
      if (slots.has(i + VECTOR - 1)) vectors[i / VECTOR] = read<WORD, MODIFIER, Vector>(own + slots.offset(i) * stride);
    }
    if constexpr (N > Slots::IN_RUNS) {
      items[N - 1] = T{};
      if (slots.has(N - 1)) items[N - 1] = read<ITEM_WORD, MODIFIER, T>(first + slots.position(N - 1) * stride);
    }
    memcpy(items, vectors, sizeof(vectors));
    for_each_left_over(slots, [&](int i) { items[i] = read<ITEM_WORD, MODIFIER, T>(own + slots.offset(i) * stride); });
  }

  template <cub::CacheStoreModifier MODIFIER, class Slots, class T, int N>
  static COOPBENCH_INLINE void store(const Slots& slots, char* first, long long stride, const T (&items)[N]) {
    using Vector = Words<Word<WORD>, VECTOR * sizeof(T) / WORD>;
    char* own = settled<Slots>(first + slots.start * stride);
    Vector vectors[Slots::IN_RUNS / VECTOR];
    memcpy(vectors, items, sizeof(vectors));
#pragma unroll
    for (int i = 0; i < Slots::IN_RUNS; i += VECTOR) {
      if (slots.has(i + VECTOR - 1)) write<WORD, MODIFIER>(own + slots.offset(i) * stride, vectors[i / VECTOR]);
    }
    if constexpr (N > Slots::IN_RUNS) {
      if (slots.has(N - 1)) write<ITEM_WORD, MODIFIER>(first + slots.position(N - 1) * stride, items[N - 1]);
    }
    for_each_left_over(slots, [&](int i) { write<ITEM_WORD, MODIFIER>(own + slots.offset(i) * stride, items[i]); });
  }

 private:
  // The same address. The compiler would otherwise work it out under each access's guard, and so later and more often.
  template <class Slots, class Byte>
  static COOPBENCH_INLINE Byte* settled(Byte* address) {
    if (Slots::IS_FULL || !__isGlobal(address)) return address;
    size_t bits = __cvta_generic_to_global(address);
#ifdef __CUDA_ARCH__
    asm("" : "+l"(bits));
#endif
    return static_cast<Byte*>(__cvta_global_to_generic(bits));
  }

  // The valid slots of a vector that the tile ends in.
  template <class Slots, class Visit>
  static COOPBENCH_INLINE void for_each_left_over(const Slots& slots, Visit visit) {
    if constexpr (Slots::STEP < VECTOR) {
      if (slots.remaining % VECTOR == 0) return;
#pragma unroll
      for (int i = 0; i < Slots::COUNT; ++i) {
        if (slots.has(i) && !slots.has(i / VECTOR * VECTOR + VECTOR - 1)) visit(i);
      }
    }
  }
};

// The same for a column, whose items are moved one by one, and whose stride is not a constant.
//
// A thread that has all its items takes a branch of its own. That saves their guards, and keeps the compiler from
// putting loads off to save registers, which would leave few of them on their way where columns are few.
template <int WORD>
struct ColumnTransfer {
  template <cub::CacheLoadModifier MODIFIER, class Slots, class T, int N>
  static COOPBENCH_INLINE void load(const Slots& slots, const char* first, long long stride, T (&items)[N]) {
    walk(slots, first, stride, [&](int i, const char* address, bool is_valid) {
      items[i] = T{};
      if (is_valid) items[i] = read<WORD, MODIFIER, T>(address);
    });
  }

  template <cub::CacheStoreModifier MODIFIER, class Slots, class T, int N>
  static COOPBENCH_INLINE void store(const Slots& slots, char* first, long long stride, const T (&items)[N]) {
    walk(slots, first, stride, [&](int i, char* address, bool is_valid) {
      if (is_valid) write<WORD, MODIFIER>(address, items[i]);
    });
  }

 private:
  template <class Slots, class Byte, class Move>
  static COOPBENCH_INLINE void walk(const Slots& slots, Byte* first, long long stride, Move move) {
    const auto each = [&](bool has_all) {
      Byte* address = first + slots.start * stride;
      // The compiler would otherwise keep each slot's offset in registers, from one pass to the next.
      const long long step = untraced(stride);
#pragma unroll
      for (int i = 0; i < Slots::COUNT; ++i) {
        move(i, address, has_all || slots.has(i));
        address += (slots.offset(i + 1) - slots.offset(i)) * step;
      }
    };
    if (slots.has(Slots::COUNT - 1)) each(true);
    else each(false);
  }
};

// One of a thread's items. Narrow ones are cut from their words, so that they stay packed in registers until then.
template <class T, int N>
COOPBENCH_INLINE T item(const T (&items)[N], int slot) {
  if constexpr (sizeof(T) <= 2 && sizeof(items) % 4 == 0) {
    unsigned word;
    memcpy(&word, reinterpret_cast<const char*>(items) + slot * sizeof(T) / 4 * 4, 4);
    return bit_cast<T>(Word<sizeof(T)>(word >> slot * sizeof(T) % 4 * 8));
  } else if constexpr (sizeof(T) <= 2 && N > 1 && (N - 1) * sizeof(T) % 4 == 0) {
    // The last slot of a skewed tile fills no word.
    const T packed = item(reinterpret_cast<const T(&)[N - 1]>(items), slot % (N - 1));
    return slot < N - 1 ? T(packed) : T(items[N - 1]);
  } else {
    return items[slot];
  }
}

// Conversions, as NumPy's `astype` makes them.
template <class To, class From>
COOPBENCH_INLINE To cast(From from) {
  if constexpr (cuda::std::is_same_v<To, From>) {
    return from;
  } else if constexpr (cuda::std::is_same_v<From, __nv_bfloat16>) {
    return cast<To>(__uint_as_float(unsigned(bit_cast<unsigned short>(from)) << 16));
  } else if constexpr (is_half<From> || is_fp8<From>) {
    return cast<To>(convert<float>(from));
  } else if constexpr (is_complex<From>) {
    if constexpr (is_complex<To>) return {decltype(To::re)(from.re), decltype(To::re)(from.im)};
    else if constexpr (cuda::std::is_same_v<To, bool>) return from.re != 0 || from.im != 0;
    else return cast<To>(from.re);
  } else if constexpr (is_complex<To>) {
    return {decltype(To::re)(from), 0};
  } else if constexpr (is_fp8<To>) {
    // What rounds to more than the largest number becomes infinite, or NaN in a type that has no infinity.
    const float value = float(from);
    const bool has_infinity = convert<float>(bit_cast<To>((unsigned char)0x7c)) > 1e6f;
    const bool overflows = has_infinity ? fabsf(value) >= 61440 : fabsf(value) > 464;
    const unsigned char overflow = (value < 0) << 7 | (has_infinity ? 0x7c : 0x7f);
    return overflows ? bit_cast<To>(overflow) : convert<To>(value);
  } else if constexpr (is_half<To> && cuda::std::is_same_v<From, float>) {
    // The instruction for a pair runs at several times the rate of that for one.
    const float pair[2] = {from, 0};
    To converted[2];
    convert_all(pair, converted);
    return converted[0];
  } else if constexpr (is_float<From> && is_integer<To> && sizeof(To) < 4 && !cuda::std::is_same_v<To, bool>) {
    return To(int(from));
  } else if constexpr (is_float<From> && cuda::std::is_same_v<To, unsigned>) {
    return To((long long)from);
  } else {
    return convert<To>(from);
  }
}

template <class T>
COOPBENCH_INLINE T where(bool condition, T a, T b) {
  // For a struct, ?: would choose between addresses, which sends both to local memory.
  if (condition) b = a;
  return b;
}

template <class Field, int OFFSET, class T>
COOPBENCH_INLINE Field field(const T& item) {
  if constexpr (cuda::std::is_same_v<Field, bool>) return coopbench::field<unsigned char, OFFSET>(item) != 0;
  else return coopbench::field<Field, OFFSET>(item);
}

template <class T, int... OFFSETS, class... Fields>
COOPBENCH_INLINE T pack(Fields... fields) {
  T packed{};
  (memcpy(reinterpret_cast<char*>(&packed) + OFFSETS, &fields, sizeof(fields)), ...);
  return packed;
}

template <class T>
COOPBENCH_INLINE bool differs(T a, T b) {
  constexpr int WORD = sizeof(T) % 4 ? 1 : 4;
  using Bits = Words<Word<WORD>, sizeof(T) / WORD>;
  const Bits first = bit_cast<Bits>(a), second = bit_cast<Bits>(b);
  bool found = false;
#pragma unroll
  for (int i = 0; i < int(sizeof(T)) / WORD; ++i) found |= first.words[i] != second.words[i];
  return found;
}

// A product is rounded before it is added to anything, as in NumPy. If the two were fused, one value could differ
// between its uses, and `t - t.max()` could be above zero.
template <class T>
COOPBENCH_INLINE T add(T a, T b) {
  if constexpr (is_integer<T>) return T(Wrapping<T>(a) + Wrapping<T>(b));
  else if constexpr (is_complex<T>) return {add(a.re, b.re), add(a.im, b.im)};
  else if constexpr (sizeof(T) == 4) return __fadd_rn(a, b);
  else return __dadd_rn(a, b);
}

template <class T>
COOPBENCH_INLINE T subtract(T a, T b) {
  if constexpr (is_integer<T>) return T(Wrapping<T>(a) - Wrapping<T>(b));
  else if constexpr (is_complex<T>) return {subtract(a.re, b.re), subtract(a.im, b.im)};
  else return add(a, -b);
}

template <class T>
COOPBENCH_INLINE T multiply(T a, T b) {
  if constexpr (is_integer<T>) {
    return T(Wrapping<T>(a) * Wrapping<T>(b));
  } else if constexpr (is_complex<T>) {
    return {subtract(multiply(a.re, b.re), multiply(a.im, b.im)), add(multiply(a.re, b.im), multiply(a.im, b.re))};
  } else if constexpr (sizeof(T) == 4) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
}

// Smith's method, which does not overflow where the quotient does not.
template <class Real>
COOPBENCH_INLINE Complex<Real> divide(Complex<Real> a, Complex<Real> b) {
  if (b.re == 0 && b.im == 0) return {a.re / fabs(b.re), a.im / fabs(b.im)};
  if (fabs(b.re) < fabs(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
  const Real ratio = b.im / b.re, scale = 1 / (b.re + b.im * ratio);
  return {(a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale};
}

// Divides many floats by one. A product with the reciprocal is corrected by its residual, which rounds it as a division.
struct Divisor {
  float scale, magnitude, reciprocal;

  COOPBENCH_INLINE explicit Divisor(float divisor) {
    // Both operands are scaled, so that the reciprocal is a normal number. The scale also carries the sign.
    const float size = fabsf(divisor);
    scale = copysignf(size > 0x1p100f ? 0x1p-32f : size < 0x1p-100f ? 0x1p32f : 1.0f, divisor);
    magnitude = divisor * scale;
    reciprocal = 1 / magnitude;
  }

  COOPBENCH_INLINE float into(float dividend) const {
    const float scaled = __fmul_rn(dividend, scale), quotient = __fmul_rn(scaled, reciprocal);
    const float residual = fmaf(magnitude, quotient, -scaled);
    return fabsf(residual) < highest<float>() ? fmaf(-residual, reciprocal, quotient) : quotient;
  }
};

COOPBENCH_INLINE double exp(double a) { return ::exp(a); }

// The hardware's 2^x gives no subnormal numbers, but the square of its result can be one.
COOPBENCH_INLINE float exp(float a) {
  float root;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(__fmul_rn(a, 0.72134752044448170f)));
  return root * root;
}

template <class T>
COOPBENCH_INLINE T logaddexp(T a, T b) {
  return a == b ? a + T(0.6931471805599453) : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

template <class T>
COOPBENCH_INLINE T logaddexp2(T a, T b) {
  return a == b ? a + 1 : fmax(a, b) + log1p(exp2(-fabs(a - b))) * T(1.4426950408889634);
}

// CUDA's own may round the largest finite number up to infinity.
template <class T>
COOPBENCH_INLINE T hypot(T a, T b) {
  const T larger = fmax(fabs(a), fabs(b));
  if (fabs(a) + fabs(b) == larger) return larger;
  if constexpr (sizeof(T) == 4) return hypotf(a, b);
  else return ::hypot(a, b);
}

template <class T>
COOPBENCH_INLINE T heaviside(T a, T at_zero) { return a == 0 ? at_zero : a != a ? a : T(a > 0); }

template <class T>
COOPBENCH_INLINE T sign(T a) { return a != a ? a : T((a > 0) - (a < T(0))); }

template <class T>
COOPBENCH_INLINE Wrapping<T> magnitude(T a) { return a < T(0) ? 0 - Wrapping<T>(a) : Wrapping<T>(a); }

// Of integers, the quotient and the remainder of a division by zero are zero.
template <class T>
COOPBENCH_INLINE T fmod(T a, T b) {
  if constexpr (is_integer<T>) return b == 0 || (b < T(0) && b == T(-1)) ? T(0) : T(a % b);
  else return ::fmod(a, b);
}

template <class T>
COOPBENCH_INLINE T remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest != 0) return (rest < T(0)) != (b < T(0)) ? T(rest + b) : rest;
  if constexpr (is_integer<T>) return 0;
  else return copysign(T(0), b);
}

template <class T>
COOPBENCH_INLINE T floor_divide(T a, T b) {
  const T rest = fmod(a, b);
  const bool rounds_down = rest != 0 && (rest < T(0)) != (b < T(0));
  if constexpr (is_integer<T>) {
    return b == 0 ? T(0) : b < T(0) && b == T(-1) ? subtract(T(0), a) : T(a / b - rounds_down);
  } else {
    if (b == 0) return a / b;
    const T quotient = rint((a - rest) / b) - rounds_down;
    return quotient == 0 ? copysign(T(0), a / b) : quotient;
  }
}

template <class T>
COOPBENCH_INLINE T left_shift(T a, T bits) {
  return Wrapping<T>(bits) < 8 * sizeof(T) ? T(Wrapping<T>(a) << bits) : T(0);
}

template <class T>
COOPBENCH_INLINE T right_shift(T a, T bits) {
  return Wrapping<T>(bits) < 8 * sizeof(T) ? T(a >> bits) : a < T(0) ? T(-1) : T(0);
}

template <class T>
COOPBENCH_INLINE T power(T base, T exponent) {
  T result = 1;
  for (; exponent > 0; exponent /= 2, base = multiply(base, base)) {
    if (exponent % 2) result = multiply(result, base);
  }
  return result;
}

template <class T>
COOPBENCH_INLINE T gcd(T a, T b) {
  Wrapping<T> divisor = magnitude(a);
  for (Wrapping<T> rest = magnitude(b); rest;) rest = cuda::std::exchange(divisor, rest) % rest;
  return T(divisor);
}

template <class T>
COOPBENCH_INLINE T lcm(T a, T b) {
  const Wrapping<T> divisor = magnitude(gcd(a, b));
  return divisor ? T(magnitude(a) / divisor * magnitude(b)) : T(0);
}

template <class T>
COOPBENCH_INLINE void atomic_add(char* address, T value) {
  if constexpr (is_integer<T>) atomicAdd(reinterpret_cast<Wrapping<T>*>(address), Wrapping<T>(value));
  else atomicAdd(reinterpret_cast<T*>(address), value);
}

}  // namespace coopbench::tile
