#pragma once

// For instruction sets whose add_byte_products() sums four products of bytes straight into 32 bits.
namespace moraine::cpu::MORAINE_ISA {

struct ByteDot {
  using Code = int8_t;
  static constexpr bool kSignedWeights = kSignedByteProducts;

  template <int kPlanes>
  MORAINE_INLINE static Ints add(Ints sums, const Ints (&weights)[kPlanes], const Ints (&codes)[kPlanes]) {
    MORAINE_UNROLL
    for (int plane = 0; plane < kPlanes; ++plane) {
      sums = add_byte_products(sums, weights[plane], codes[plane]);
    }
    return sums;
  }
};

struct NibbleDot : ByteDot {
  using Sum = int32_t;

  MORAINE_INLINE static Ints scale(Ints sums, Ints scales) { return sums * scales; }
  MORAINE_INLINE static Ints widen(Ints sums) { return sums; }
};

template <int kBits>
struct BlockDot {
  static constexpr bool kSignedWeights = kBits == 8 && kSignedByteProducts;
  static constexpr int kNarrowPlanes = 0;

  MORAINE_INLINE static Ints add(Ints sums, Ints weights, Ints codes) {
    return add_byte_products(sums, weights, codes);
  }
  MORAINE_INLINE static Ints widen(Ints sums) { return sums; }
};

}  // namespace moraine::cpu::MORAINE_ISA
