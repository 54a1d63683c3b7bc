// The kernels that check and time a candidate. They include nothing, so they compile at once.
using u64 = unsigned long long;

#define EACH(i, begin, end) \
  for (u64 i = (begin) + u64(blockIdx.x) * blockDim.x + threadIdx.x; i < (end); i += u64(gridDim.x) * blockDim.x)

__device__ u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  return now;
}

// Holds the stream until the host has queued a batch. It gives up in case the host is waiting for it.
extern "C" __global__ void gate(const volatile u64* opened, u64 ticket, u64* gave_up) {
  const u64 start = nanoseconds();
  while (*opened < ticket && nanoseconds() - start < 100'000'000) {}
  *gave_up = *opened < ticket;
}

// Reports the cycles and the time that passed, and the longest pause: another process's turn on the GPU.
extern "C" __global__ void watch(u64 duration, u64* report) {
  const u64 start = nanoseconds(), cycles = clock64();
  u64 now = start, longest = 0;
  while (now - start < duration) {
    const u64 next = nanoseconds();
    longest = max(longest, next - now);
    now = next;
  }
  report[0] = clock64() - cycles, report[1] = now - start, report[2] = longest;
}

// Fills the cache with clean lines. Dirty ones would be written back at the next kernel's expense.
extern "C" __global__ void flush(uint4* zeros, u64 count) {
  unsigned any = 0;
  EACH(i, 0, count) {
    const uint4 v = zeros[i];
    any |= v.x | v.y | v.z | v.w;
  }
  if (any) zeros[0].x = 0;
}

// No number is close to its own complement, so an item that a kernel leaves out is always wrong.
extern "C" __global__ void poison(unsigned char* output, const unsigned char* expected, u64 bytes) {
  EACH(i, 0, bytes) output[i] = ~expected[i];
}

// Each comparison adds the number of differences to report[0], and lowers report[1] to the first one's index.
__device__ void tally(u64* report, u64 count, u64 first) {
  if (count) atomicAdd(report, count), atomicMin(report + 1, first);
}

extern "C" __global__ void compare_bytes(const unsigned char* a, const unsigned char* b, u64 begin, u64 end, u64* report) {
  u64 count = 0, first = ~0ull;
  EACH(word, begin / 8, (end + 7) / 8) {
    if (reinterpret_cast<const u64*>(a)[word] == reinterpret_cast<const u64*>(b)[word]) continue;
    for (u64 i = max(8 * word, begin); i < min(8 * word + 8, end); ++i) {
      if (a[i] != b[i]) ++count, first = min(first, i);
    }
  }
  tally(report, count, first);
}

// The kernels below work on one field of each item: a number of `width` bytes, every `stride` bytes.
enum Kind { UNSIGNED, SIGNED, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, FLOAT8_E4M3FN, FLOAT8_E5M2 };

__device__ double as_double(u64 bits, u64 kind) {
  // An FP8's bits fit into a float16's. With four bits of exponent, the bias is 8 less, and only all ones are NaN.
  double scale = 1;
  if (kind == FLOAT8_E5M2) bits <<= 8, kind = FLOAT16;
  if (kind == FLOAT8_E4M3FN) {
    bits = (bits & 0x7F) == 0x7F ? 0x7FFF : (bits & 0x80) << 8 | (bits & 0x7F) << 7;
    kind = FLOAT16, scale = 256;
  }
  if (kind == FLOAT64) return __longlong_as_double(bits);
  if (kind != FLOAT16) return __uint_as_float(kind == BFLOAT16 ? bits << 16 : bits);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
  return scale * value;
}

// A field may be misaligned, so it is read and written by the byte.
__device__ u64 read_field(const unsigned char* field, u64 width) {
  u64 bits = 0;
  for (u64 byte = 0; byte < width; ++byte) bits |= u64(field[byte]) << 8 * byte;
  return bits;
}

__device__ void write_field(unsigned char* field, u64 width, u64 bits) {
  for (u64 byte = 0; byte < width; ++byte) field[byte] = bits >> 8 * byte;
}

__device__ u64 apart(u64 a, u64 b) { return a < b ? b - a : a - b; }

// The codes from 0x7c on may be infinite or NaN, which only the host knows, so they are near to nothing.
__device__ u64 fp8_steps_apart(u64 a, u64 b) {
  const u64 of_a = a & 0x7f, of_b = b & 0x7f;
  if (max(of_a, of_b) >= 0x7c) return ~0ull;
  return (a ^ b) & 0x80 ? of_a + of_b : apart(of_a, of_b);
}

// Thirty-two bits that look random, and depend on all of x.
__device__ u64 scrambled(u64 x) {
  x *= 0x9E3779B97F4A7C15;
  return (x ^ x >> 32) * 0x9E3779B97F4A7C15 >> 32;
}

// Rounding alone may bring a float back to what it was before, from this many units in the last place.
constexpr u64 ROUNDING_UNITS = 4;

// Finds the items that are beyond the tolerance, and the floats that may never have been written: those that are
// poison, or are as they were `before` though the right value is not. `before` may be null.
// The indices of about one in `every` of them go into `listed` while it has `room`, and report[2] counts those.
extern "C" __global__ void compare_field(const unsigned char* found, const unsigned char* expected,
                                         const unsigned char* before, u64 items, u64 stride, u64 width, u64 kind,
                                         double rtol, double atol, u64 every, u64* listed, u64 room, u64* report) {
  u64 count = 0, first = ~0ull;
  EACH(i, 0, items) {
    const u64 a = read_field(found + i * stride, width);
    const u64 b = read_field(expected + i * stride, width);
    if (a == b) continue;
    if (kind == UNSIGNED || kind == SIGNED) {
      const u64 sign = u64(kind == SIGNED) << (8 * width - 1);
      if (apart(a ^ sign, b ^ sign) <= atol) continue;
    } else if (kind == FLOAT8_E4M3FN || kind == FLOAT8_E5M2) {
      if (fp8_steps_apart(a, b) <= atol) continue;
    } else {
      const bool is_poison = (a ^ b) == ~0ull >> (64 - 8 * width);
      const bool is_as_before = before && a == read_field(before + i * stride, width) && apart(a, b) > ROUNDING_UNITS;
      const double x = as_double(a, kind), y = as_double(b, kind);
      const bool is_near = (x != x && y != y) || (isfinite(y) && fabs(x - y) <= atol + rtol * fabs(y));
      if (is_near && !is_poison && !is_as_before) continue;
    }
    ++count, first = min(first, i);
    if (room && scrambled(i) % every == 0) {
      const u64 place = atomicAdd(report + 2, 1ull);
      if (place < room) listed[place] = i;
    }
  }
  tally(report, count, first);
}

__device__ long long as_integer(u64 bits, u64 width, u64 kind) {
  const u64 unused = kind == SIGNED ? 64 - 8 * width : 0;
  return (long long)(bits << unused) >> unused;
}

__device__ double as_number(u64 bits, u64 width, u64 kind) {
  if (kind == UNSIGNED) return bits;
  return kind == SIGNED ? as_integer(bits, width, kind) : as_double(bits, kind);
}

// Finds the items that differ in value, though their types may differ too. Two integers must be equal.
extern "C" __global__ void compare_numbers(
    const unsigned char* found, u64 found_stride, u64 found_width, u64 found_kind,
    const unsigned char* right, u64 right_stride, u64 right_width, u64 right_kind,
    u64 items, double rtol, double atol, u64* report) {
  u64 count = 0, first = ~0ull;
  EACH(i, 0, items) {
    const u64 a = read_field(found + i * found_stride, found_width);
    const u64 b = read_field(right + i * right_stride, right_width);
    if (found_kind <= SIGNED && right_kind <= SIGNED) {
      if (as_integer(a, found_width, found_kind) == as_integer(b, right_width, right_kind)) continue;
    } else {
      const double x = as_number(a, found_width, found_kind), y = as_number(b, right_width, right_kind);
      if (x == y || (x != x && y != y) || (isfinite(y) && fabs(x - y) <= atol + rtol * fabs(y))) continue;
    }
    ++count, first = min(first, i);
  }
  tally(report, count, first);
}

// Copies an array's items into C order. `axes` has a length and a stride in bytes for each axis, from the last.
extern "C" __global__ void pack(unsigned char* dense, const unsigned char* array, const long long* axes, u64 axis_count,
                                u64 items, u64 item_bytes) {
  EACH(i, 0, items) {
    const unsigned char* item = array;
    for (u64 axis = 0, rest = i; axis < axis_count; rest /= axes[2 * axis++]) {
      item += (long long)(rest % axes[2 * axis]) * axes[2 * axis + 1];
    }
    for (u64 byte = 0; byte < item_bytes; ++byte) dense[i * item_bytes + byte] = item[byte];
  }
}

// Replaces each of `count` indices with the bits of that item's field.
extern "C" __global__ void gather(const unsigned char* fields, u64 stride, u64 width, u64* indices, u64 count) {
  EACH(i, 0, count) indices[i] = read_field(fields + indices[i] * stride, width);
}

// A perturbation moves a float by up to this many steps.
constexpr u64 MOST_STEPS = 2;

// Moves each float by `steps`, outwards or else `inwards`. A step is from half to all of `units` in the last place. Its
// size and sign depend only on the float's size and on `line`, so equal floats stay equal. Whole numbers stay, since
// they may be labels or masks. So do floats near a power of two, where steps could not all be equal.
extern "C" __global__ void perturb(unsigned char* target, const unsigned char* source, u64 items, u64 stride, u64 width,
                                   u64 kind, u64 fraction_bits, u64 units, u64 line, u64 steps, u64 inwards) {
  const u64 last_fraction = (1ull << fraction_bits) - 1;
  EACH(i, 0, items) {
    const u64 bits = read_field(source + i * stride, width);
    const double value = as_double(bits, kind);
    const u64 fraction = bits & last_fraction;
    if (!isfinite(value) || value == rint(value)) continue;
    if (min(fraction, last_fraction - fraction) < MOST_STEPS * units) continue;
    const u64 magnitude = bits & ~(1ull << (8 * width - 1));
    const u64 random = scrambled(scrambled(magnitude) + line);
    const u64 move = steps * (units - random / 8 % ((units + 1) / 2));
    // Most floats move one way, in a share that differs by line. Otherwise a long sum would hardly change.
    const bool is_contrary = random % 8 < line;
    write_field(target + i * stride, width, is_contrary == bool(inwards) ? bits + move : bits - move);
  }
}
