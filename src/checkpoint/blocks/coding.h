#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "checkpoint/tensor.h"

// Weights in blocks of small integers, as GGUF has them. All block types come to one formula:
//
//   weight = unit * (scale * factor * value - minimum_scale * minimum)
//
// A block shares the two floats, and a group within it the factor and the minimum.
namespace moraine {

using IntegerBook = std::array<int8_t, 16>;

inline constexpr IntegerBook kTwiceE2m1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

struct Coding {
  static constexpr int kRunLength = 32;  // a block is a power of two of these
  static constexpr int kMaxBlockSize = 256;

  // How a group's two numbers are held.
  enum class Factors {
    none,     // both are 1
    bytes,    // a signed factor, and an unsigned minimum
    nibbles,  // both are 0 to 15
    fp8,      // the factor is the byte of an e4m3
  };

  enum class Minimums {
    none,
    scaled,
    offsets,  // minimum_scale is in units of the scale
  };

  // Kernels exist for groups of 16 with 2, 3, 6 or 8 bits, or with a book and fp8 factors; and for groups of
  // 32 with 4, 5 or 8 bits, or with a book. Two bits go with nibbles, and minimums are below 128.
  int bits = 4;  // of a code
  int zero = 0;  // value = code - zero, unless there is a book. Eight bits have 128.
  const IntegerBook* book = nullptr;
  int block_size = kRunLength;
  int group_size = kRunLength;  // or half of that
  Factors factors = Factors::none;
  Minimums minimums = Minimums::none;
  DType scale_type = DType::f16;  // holds both floats exactly: f32, bf16, f16 or e8m0
  float unit = 1;

  bool has_minimums() const { return minimums != Minimums::none; }
  int num_groups() const { return block_size / group_size; }

  // Of a block in its tightest plain form, which is what it takes as run.
  int scale_bytes() const { return (has_minimums() ? 2 : 1) * dtype_bytes(scale_type); }
  int factor_bytes() const {
    if (factors == Factors::none) return 0;
    return num_groups() * (has_minimums() && factors == Factors::bytes ? 2 : 1);
  }
  int bytes() const { return scale_bytes() + factor_bytes() + block_size * bits / 8; }
};

// One block taken apart. What its coding lacks is not set.
struct CodedBlock {
  float scale;
  float minimum_scale;
  std::array<int8_t, 16> factors;
  std::array<uint8_t, 16> minimums;
  std::array<uint8_t, Coding::kMaxBlockSize> codes;
};

// A way in which files lay a block out.
struct BlockType {
  std::string_view name;
  int bytes;
  Coding coding;
  void (*decode)(const std::byte* stored, CodedBlock& block);

  // Its codes would take much more room than it does, so it is decoded each time it is used. Its coding has
  // eight bits, and a factor for each group of 16.
  bool stays_stored = false;
};

// Writes coding.block_size weights.
void dequantize(const CodedBlock& block, const Coding& coding, float* weights);

}  // namespace moraine
