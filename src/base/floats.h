#pragma once

#include <bit>
#include <cstdint>

// The narrow floats that checkpoints and caches hold. Narrowing rounds to nearest, ties to even.
namespace moraine {

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    bits = is_nan ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
#ifdef __aarch64__
  using Native = __fp16;  // g++ 12 has no _Float16 there
#else
  using Native = _Float16;
#endif

  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) : bits(std::bit_cast<uint16_t>(static_cast<Native>(value))) {}
  explicit operator float() const { return static_cast<float>(std::bit_cast<Native>(bits)); }
};

// e4m3fn: 448 at most, no infinities, and NaN where exponent and mantissa are all ones.
struct Float8 {
  uint8_t bits;

  explicit operator float() const {
    if ((bits & 0x7f) == 0x7f) return std::bit_cast<float>(0x7fc00000);
    // The same fields in a half, whose exponent bias is 8 more.
    const auto half = static_cast<uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    return static_cast<float>(std::bit_cast<Float16>(half)) * 256.0F;
  }
};

}  // namespace moraine
