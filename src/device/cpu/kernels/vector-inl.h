#pragma once

// Like every -inl.h, this is compiled once for each file in isa/, on top of what that file defines.
namespace moraine::cpu::MORAINE_ISA {

using UnsignedInts = VectorOf<uint32_t, kLanes>;

constexpr int kVectorsPerPanel = kPanelWidth / kLanes;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

MORAINE_INLINE Floats broadcast(float x) { return x - Floats{}; }

MORAINE_INLINE Ints load_words(const void* from) {
  Ints words;
  std::memcpy(&words, from, sizeof words);
  return words;
}

MORAINE_INLINE void store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }

// The first `count` lanes; the rest load as zero.
MORAINE_INLINE Floats load(const float* from, int count) {
  if (count == kLanes) return load(from);
  Floats x{};
  std::memcpy(&x, from, count * sizeof(float));
  return x;
}

MORAINE_INLINE void store(float* to, Floats x, int count) { std::memcpy(to, &x, count * sizeof(float)); }

// Calls body(offset, count) for each vector of a row. Once inlined, only the last call handles a part.
template <typename Body>
MORAINE_INLINE void for_each_vector(int size, const Body& body) {
  int offset = 0;
  for (; offset + kLanes <= size; offset += kLanes) body(offset, kLanes);
  if (offset < size) body(offset, size - offset);
}

MORAINE_INLINE Ints lane_numbers() {
  Ints numbers;
  MORAINE_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Each lane trades places with the one whose number differs by the bit `distance`.
template <typename Vector>
MORAINE_INLINE Vector swap_lanes(Vector x, int distance) {
#ifdef __clang__
  Vector swapped;
  for (int lane = 0; lane < kLanes; ++lane) swapped[lane] = x[lane ^ distance];
  return swapped;
#else
  return __builtin_shuffle(x, lane_numbers() ^ distance);
#endif
}

template <typename Vector>
MORAINE_INLINE auto sum_of_lanes(Vector x) {
  MORAINE_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) x += swap_lanes(x, distance);
  return x[0];
}

MORAINE_INLINE float max_of_lanes(Floats x) {
  MORAINE_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) x = max(x, swap_lanes(x, distance));
  return x[0];
}

MORAINE_INLINE Floats abs(Floats x) { return Floats(Ints(x) & 0x7fffffff); }

// NaN if there is one: as integers, magnitudes keep their order, and NaN comes after infinity.
MORAINE_INLINE float largest_magnitude(const float* x, int size) {
  Ints largest{};
  const auto take = [&](Ints bits) MORAINE_INLINE_LAMBDA { largest = bits > largest ? bits : largest; };
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA { take(Ints(abs(load(x + i, count)))); });
  MORAINE_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) take(swap_lanes(largest, distance));
  return Floats(largest)[0];
}

// NaN stays NaN.
MORAINE_INLINE Floats clamp(Floats x, float low, float high) {
  return min(broadcast(high), max(broadcast(low), x));
}

MORAINE_INLINE Ints round_to_int8(Floats x) {
  return Ints(clamp(x, -128, 127) + kRounder) - Ints(broadcast(kRounder));
}

// Within 2 ulp. Exactly 1 at 0, and exactly 0 below -80, where products would turn denormal and slow.
MORAINE_INLINE Floats exp(Floats x) {
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0.693359375F;  // few bits, so that its multiples are exact
  constexpr float kLn2Low = -2.12194440e-4F;
  const Floats bounded = clamp(x, -80, 88);
  const Floats rounded = multiply_add(bounded, broadcast(kLog2E), broadcast(kRounder));
  const Floats twos = rounded - kRounder;
  const Floats rest =
      multiply_add(twos, broadcast(-kLn2Low), multiply_add(twos, broadcast(-kLn2High), bounded));
  Floats series = broadcast(1.0F / 720);
  MORAINE_UNROLL
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = multiply_add(series, rest, broadcast(term));
  }
  const auto power_of_two = Floats((UnsignedInts(rounded) + 127) << 23);
  return x < -80 ? Floats{} : series * power_of_two;
}

}  // namespace moraine::cpu::MORAINE_ISA
