// NumPy's order of keys, as unsigned numbers: the two zeros tie, and every NaN is the largest key.
#pragma once

namespace coopbench {

template <class T, bool DESCENDING>
struct KeyOrder {
  using Bits = typename cub::Traits<T>::UnsignedBits;
  // A key with a lower ordinal comes first.
  using Ordinal = cuda::std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;

  static constexpr Ordinal SIGN = Ordinal(1) << (8 * sizeof(T) - 1);
  static constexpr int MANTISSA_BITS = sizeof(T) == 8 ? 52 : sizeof(T) == 4 ? 23 : cuda::std::is_same_v<T, __half> ? 10 : 7;
  static constexpr Ordinal INFINITY_BITS = (SIGN - 1) >> MANTISSA_BITS << MANTISSA_BITS;
  static constexpr Ordinal LAST = is_float<T> ? 2 * INFINITY_BITS + 1 : 2 * SIGN - 1;

  static COOPBENCH_INLINE Ordinal ordinal(T key) { return ordinal_of_bits(bit_cast<Bits>(key)); }

  static COOPBENCH_INLINE Ordinal ordinal_of_bits(Ordinal bits) {
    if constexpr (is_float<T>) {
      // Floats count up from minus infinity. A negative NaN wraps round, and so lands above infinity too.
      return directed(min(bits & SIGN ? INFINITY_BITS + SIGN - bits : INFINITY_BITS + bits, Ordinal(LAST)));
    } else {
      return directed(cuda::std::is_signed_v<T> ? bits ^ SIGN : bits);
    }
  }

  // A key that has this ordinal. Only for a zero or a NaN is there more than one.
  static COOPBENCH_INLINE T key(Ordinal ordinal) {
    const Ordinal rising = directed(ordinal);
    if constexpr (is_float<T>) {
      return bit_cast<T>(Bits(rising < INFINITY_BITS ? SIGN | (INFINITY_BITS - rising) : rising - INFINITY_BITS));
    } else {
      return bit_cast<T>(Bits(cuda::std::is_signed_v<T> ? rising ^ SIGN : rising));
    }
  }

  // A key with the lesser of two keys' ordinals. Keys of a half type are passed as floats.
  template <class Real>
  static COOPBENCH_INLINE Real better(Real a, Real b) {
    if constexpr (DESCENDING) return Maximum<Real>{}(a, b);
    else if constexpr (is_float<T>) return fmin(a, b);
    else return a < b ? a : b;
  }

  static COOPBENCH_INLINE bool is_zero(Ordinal ordinal) { return is_float<T> && directed(ordinal) == INFINITY_BITS; }
  static COOPBENCH_INLINE bool is_nan(Ordinal ordinal) { return is_float<T> && directed(ordinal) == LAST; }

 private:
  static COOPBENCH_INLINE Ordinal directed(Ordinal number) { return DESCENDING ? LAST - number : number; }
};

COOPBENCH_INLINE int bit_length(unsigned number) { return 32 - __clz(number); }
COOPBENCH_INLINE int bit_length(unsigned long long number) { return 64 - __clzll(number); }

// Lets a sort that goes by a float's bits be stable among zeros and among NaNs, whose bits can differ.
// `save` puts those keys aside in their original order, and `restore` writes them over the sorted ones.
template <class T, int N, bool DESCENDING, class Group>
struct FloatTies {
  using Order = KeyOrder<T, DESCENDING>;
  static constexpr int TILE = N * Group::SIZE;

  // Each key lies at its sorted position.
  struct TempStorage {
    T keys[is_float<T> ? TILE : 1];
  };

  TempStorage& temp;
  Group& group;
  unsigned first_zero = 0, zero_count = 0, first_nan = 0, nan_count = 0;

  COOPBENCH_INLINE FloatTies(TempStorage& temp, Group& group) : temp(temp), group(group) {}

  // Where it puts keys aside, `save` also replaces every NaN in `keys` with one positive NaN.
  COOPBENCH_INLINE void save(T (&keys)[N], long long valid) {
    if constexpr (is_float<T>) {
      // A sum of squares is NaN only if a key is, and leaves the integer pipe to the sort.
      float squares = 0;
      bool has_negative_zero = false;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        squares += float(keys[i]) * float(keys[i]);
        has_negative_zero |= bit_cast<typename Order::Bits>(keys[i]) == Order::SIGN;
      }
      if (group.any(has_negative_zero | (squares != squares)) && !sorts_by_bits(keys, has_negative_zero)) put_aside(keys, valid);
    }
  }

  template <bool STRIPED>
  COOPBENCH_INLINE void restore(T (&keys)[N]) {
    if (zero_count + nan_count == 0) return;
    group.sync();
    const int rank = untraced(group.rank);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const unsigned position = STRIPED ? i * Group::SIZE + rank : rank * N + i;
      if (position - first_zero < zero_count || position - first_nan < nan_count) keys[i] = temp.keys[position];
    }
  }

 private:
  // Whether the bits give the right order after all: no zero is negative, and every NaN is the same positive one.
  COOPBENCH_INLINE bool sorts_by_bits(const T (&keys)[N], bool has_negative_zero) {
    using Ordinal = typename Order::Ordinal;
    Ordinal least = ~Ordinal(0), greatest = has_negative_zero ? Order::SIGN : 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const T key = untraced(keys[i]);
      if (!(key == key)) {
        least = min(least, Ordinal(bit_cast<typename Order::Bits>(key)));
        greatest = max(greatest, Ordinal(bit_cast<typename Order::Bits>(key)));
      }
    }
    group.bounds(least, greatest);
    return least == greatest && greatest < Order::SIGN;
  }

  COOPBENCH_INLINE void put_aside(T (&keys)[N], long long valid) {
    const int slots = valid_slots<N, Group::SIZE>(untraced(group.rank), valid);
    const T zero(0.0f);
    unsigned zeros = 0, nans = 0, negatives = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      // A slot past the valid ones may hold anything, so it gets a key that none of these counts.
      keys[i] = i < slots ? untraced(keys[i]) : T(1.0f);
      zeros += keys[i] == zero;
      nans += !(keys[i] == keys[i]);
      negatives += keys[i] < zero;
    }
    unsigned negative_count;
    group.exclusive_sum(negatives, negative_count);
    const unsigned zeros_before = group.exclusive_sum(zeros, zero_count);
    const unsigned nans_before = group.exclusive_sum(nans, nan_count);
    const unsigned count = clamp(valid, TILE);
    first_zero = DESCENDING ? count - negative_count - zero_count : negative_count;
    first_nan = DESCENDING ? 0 : count - nan_count;
    unsigned next_zero = first_zero + zeros_before;
    unsigned next_nan = first_nan + nans_before;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const T key = untraced(keys[i]);
      const bool is_zero = key == zero, is_nan = !(key == key);
      if (is_zero | is_nan) temp.keys[is_nan ? next_nan : next_zero] = key;
      next_zero += is_zero;
      next_nan += is_nan;
      keys[i] = is_nan ? KeyOrder<T, false>::key(Order::LAST) : key;
    }
  }
};

}  // namespace coopbench
