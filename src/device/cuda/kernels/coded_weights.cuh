#pragma once

#include "device/cuda/kernels/numbers.cuh"

// Reads what CodingView describes. Every branch is on the coding, so a whole grid takes it alike, and one
// kernel serves all block types.
namespace moraine::cuda::coded {

inline constexpr int kPanelRows = CodingView::kPanelRows;
inline constexpr int kRunInputs = CodingView::kRunInputs;
inline constexpr int kRunWords = kRunInputs / 4;  // once each code has a byte

// An output's item in one of the planes.
__device__ inline const std::byte* item_of(const MatrixView& matrix, int output, int plane_at, int index,
                                           int item_bytes) {
  const int row = output & (kPanelRows - 1);
  return matrix.values + (output - row) * matrix.row_bytes + plane_at +
         (index * kPanelRows + row) * item_bytes;
}

__device__ inline uint32_t load_bits(const std::byte* from, int num_bytes) {
  if (num_bytes == 4) return *reinterpret_cast<const uint32_t*>(from);
  if (num_bytes == 2) return *reinterpret_cast<const uint16_t*>(from);
  return num_bytes == 1 ? *reinterpret_cast<const uint8_t*>(from) : 0;
}

// As they are stored, so that nothing waits for their loads before they are needed.
struct RunScales {
  uint32_t scale;
  uint32_t minimum_scale;
  uint32_t factors;
};

__device__ inline RunScales load_scales(const MatrixView& matrix, int output, int run) {
  const CodingView& coding = matrix.coding;
  const int minimum_bytes = coding.minimums != CodingView::Minimums::none ? coding.scale_bytes : 0;
  const std::byte* scales = item_of(matrix, output, coding.scales_at, run >> coding.block_shift,
                                    coding.scale_bytes + minimum_bytes);
  return {
      load_bits(scales, coding.scale_bytes), load_bits(scales + coding.scale_bytes, minimum_bytes),
      load_bits(item_of(matrix, output, coding.factors_at, run, coding.factor_bytes), coding.factor_bytes)};
}

__device__ inline float scale_to_float(uint32_t bits, Type type) {
  if (type == Type::f16) return half_to_float(static_cast<uint16_t>(bits));
  return __uint_as_float(bits << (type == Type::e8m0 ? 23 : type == Type::bf16 ? 16 : 0));
}

// weight = scale * value - minimum
struct Group {
  float scale;
  float minimum;
};

// Of the first or the second half of a run.
__device__ inline Group group_of(const CodingView& coding, const RunScales& stored, int half) {
  using Factors = CodingView::Factors;
  const float scale = scale_to_float(stored.scale, coding.scale_type);
  float minimum = scale_to_float(stored.minimum_scale, coding.scale_type);
  if (coding.minimums == CodingView::Minimums::offsets) minimum *= scale;
  const uint32_t bits = stored.factors >> (coding.has_two_groups ? half * 4 * coding.factor_bytes : 0);
  float factor = 1;
  if (coding.factors == Factors::fp8) {
    factor = fp8_to_float(bits & 0xff);
  } else if (coding.factors == Factors::nibbles) {
    factor = static_cast<float>(bits & 15);
    minimum *= static_cast<float>(bits >> 4 & 15);
  } else if (coding.factors == Factors::bytes) {
    factor = static_cast<int8_t>(bits);
    minimum *= static_cast<float>(bits >> 8 & 0xff);
  }
  return {scale * factor * coding.unit, minimum * coding.unit};
}

// A byte for each of the four lowest nibbles. A permutation reaches half of the book.
__device__ inline uint32_t look_up(const CodingView& coding, uint32_t nibbles) {
  const uint32_t within_half = nibbles & 0x7777;
  return __byte_perm(__byte_perm(coding.book[0], coding.book[1], within_half),
                     __byte_perm(coding.book[2], coding.book[3], within_half),
                     0x3210 | (nibbles & 0x8888) >> 1);
}

__device__ inline float weight_of(const MatrixView& matrix, int output, int input) {
  const CodingView& coding = matrix.coding;
  const int run = input / kRunInputs;
  if (run >= coding.num_runs) return 0;
  const auto field = [&](int plane_at, int bits) -> uint32_t {
    if (bits == 0) return 0;
    const int place = input % kRunInputs / 4 * bits;
    const std::byte* item = item_of(matrix, output, plane_at, run, 4 * bits);
    return load_bits(item + place / 8 * 4 + input % 4, 1) >> place % 8 & ((1 << bits) - 1);
  };
  uint32_t code = field(0, coding.low_bits) | field(coding.high_at, coding.high_bits) << coding.low_bits;
  if (coding.has_book) code = look_up(coding, code) & 0xff;
  const Group group = group_of(coding, load_scales(matrix, output, run), input % kRunInputs / 16);
  return group.scale * (static_cast<float>(code) - coding.zero) - group.minimum;
}

// 32 weights of one output, in registers.
struct Run {
  uint32_t low[kRunWords];
  uint32_t high[2];
  RunScales scales;
};

__device__ inline void load_two_words(uint32_t* words, const std::byte* from) {
  const uint64_t both = *reinterpret_cast<const uint64_t*>(from);
  words[0] = static_cast<uint32_t>(both);
  words[1] = static_cast<uint32_t>(both >> 32);
}

__device__ inline void load_four_words(uint32_t* words, const std::byte* from) {
  const uint4 all = load_streaming(from);
  words[0] = all.x;
  words[1] = all.y;
  words[2] = all.z;
  words[3] = all.w;
}

// Past the last run are zeros.
__device__ inline Run load_run(const MatrixView& matrix, int output, int index) {
  const CodingView& coding = matrix.coding;
  Run run{};
  if (index >= coding.num_runs) return run;
  const std::byte* low = item_of(matrix, output, 0, index, 4 * coding.low_bits);
  const std::byte* high = item_of(matrix, output, coding.high_at, index, 4 * coding.high_bits);
  if (coding.low_bits == 2) load_two_words(run.low, low);
  if (coding.low_bits >= 4) load_four_words(run.low, low);
  if (coding.low_bits == 8) load_four_words(run.low + 4, low + 16);
  if (coding.high_bits == 1) run.high[0] = load_bits(high, 4);
  if (coding.high_bits == 2) load_two_words(run.high, high);
  run.scales = load_scales(matrix, output, index);
  return run;
}

// Gives each code of a plane a byte, from bit `place` on.
template <int kBits>
__device__ void spread(uint32_t (&codes)[kRunWords], const uint32_t* plane, int place) {
  constexpr uint32_t kMask = ((1U << kBits) - 1) * 0x01010101U;
#pragma unroll
  for (int i = 0; i < kRunWords; ++i) codes[i] |= (plane[i * kBits / 8] >> i * kBits % 8 & kMask) << place;
}

__device__ inline void unpack(uint32_t (&codes)[kRunWords], const CodingView& coding, const Run& run) {
  if (coding.has_book) {
#pragma unroll
    for (int i = 0; i < kRunWords / 2; ++i) {
      const uint32_t first = look_up(coding, run.low[i]);
      const uint32_t second = look_up(coding, run.low[i] >> 16);
      codes[2 * i] = __byte_perm(first, second, 0x6420);
      codes[2 * i + 1] = __byte_perm(first, second, 0x7531);
    }
    return;
  }
  if (coding.low_bits == 2) spread<2>(codes, run.low, 0);
  if (coding.low_bits == 4) spread<4>(codes, run.low, 0);
  if (coding.low_bits == 8) spread<8>(codes, run.low, 0);
  if (coding.high_bits == 1) spread<1>(codes, run.high, coding.low_bits);
  if (coding.high_bits == 2) spread<2>(codes, run.high, coding.low_bits);
}

// To bf16, rounded once. A byte below the exponent of 2^23 is that plus the byte, which spares the slow
// conversion from an integer.
__device__ inline void widen(uint4 (&chunks)[4], const CodingView& coding, const Run& run) {
  constexpr uint32_t kBitsOfBase = 0x4b000000;
  uint32_t codes[kRunWords] = {};
  unpack(codes, coding, run);
  const float zero = __uint_as_float(kBitsOfBase) + coding.zero;
  const Group first = group_of(coding, run.scales, 0);
  const Group second = coding.has_two_groups ? group_of(coding, run.scales, 1) : first;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const Group group = j < 2 ? first : second;
    chunks[j] = narrowed_eight(
        [&](int i) {
          const float value =
              __uint_as_float(__byte_perm(codes[2 * j + i / 4], kBitsOfBase, 0x7540 + i % 4)) - zero;
          return group.scale * value - group.minimum;
        },
        Type::bf16);
  }
}

}  // namespace moraine::cuda::coded
