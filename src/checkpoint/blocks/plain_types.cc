#include "checkpoint/blocks/plain_types.h"

#include <algorithm>

#include "checkpoint/blocks/stored_block.h"

namespace moraine::blocks {
namespace {

using Factors = Coding::Factors;
using Minimums = Coding::Minimums;

constexpr IntegerBook kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

// ggml packs fields in stripes: `kStripe` bytes hold the lowest field of as many codes, then the next field
// of the next codes, and so on. This puts them at bit `kPlace` of the codes, above what those have.
template <int kBits, int kStripe, int kCount, int kPlace = 0>
void unpack_stripes(const std::byte* __restrict stored, uint8_t* __restrict codes) {
  constexpr int kFields = 8 / kBits;
#pragma GCC unroll 16
  for (int stripe = 0; stripe < kCount / kStripe; ++stripe) {
    for (int i = 0; i < kStripe; ++i) {
      const int field =
          byte_at(stored, stripe / kFields * kStripe + i) >> (stripe % kFields * kBits) & ((1 << kBits) - 1);
      uint8_t& code = codes[stripe * kStripe + i];
      code = (kPlace > 0 ? code : 0) | field << kPlace;
    }
  }
}

// A scale, perhaps a value to add, perhaps the fifth bits, and nibbles.
template <bool kHasMinimum, bool kHasFifthBits>
void decode_run(const std::byte* stored, CodedBlock& block) {
  constexpr int kFifthBits = kHasMinimum ? 4 : 2;
  block.scale = half_at(stored, 0);
  if (kHasMinimum) block.minimum_scale = -half_at(stored, 2);
  unpack_stripes<4, 16, 32>(stored + kFifthBits + (kHasFifthBits ? 4 : 0), block.codes.data());
  if constexpr (kHasFifthBits) {
    const auto bits = field_at<uint32_t>(stored, kFifthBits);
    for (int k = 0; k < 32; ++k) block.codes[k] |= (bits >> k & 1) << 4;
  }
}

void decode_q8_0(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 0);
  for (int k = 0; k < 32; ++k) block.codes[k] = byte_at(stored, 2 + k) ^ 0x80;
}

void decode_q2_k(const std::byte* stored, CodedBlock& block) {
  for (int group = 0; group < 16; ++group) {
    block.factors[group] = byte_at(stored, group) & 15;
    block.minimums[group] = byte_at(stored, group) >> 4;
  }
  unpack_stripes<2, 32, 256>(stored + 16, block.codes.data());
  block.scale = half_at(stored, 80);
  block.minimum_scale = half_at(stored, 82);
}

void decode_q3_k(const std::byte* stored, CodedBlock& block) {
  unpack_stripes<2, 32, 256>(stored + 32, block.codes.data());
  unpack_stripes<1, 32, 256, 2>(stored, block.codes.data());
  std::array<uint8_t, 16> factors;
  unpack_stripes<4, 8, 16>(stored + 96, factors.data());
  unpack_stripes<2, 4, 16, 4>(stored + 104, factors.data());
  std::ranges::transform(factors, block.factors.begin(), [](int factor) { return factor - 32; });
  block.scale = half_at(stored, 108);
}

// Six bits each: the first four groups have a byte for theirs, whose top bits are those of the last four.
template <bool kHasFifthBits>
void decode_q4_k(const std::byte* stored, CodedBlock& block) {
  block.scale = half_at(stored, 0);
  block.minimum_scale = half_at(stored, 2);
  for (int group = 0; group < 4; ++group) {
    const int factor = byte_at(stored, 4 + group);
    const int minimum = byte_at(stored, 8 + group);
    const int later = byte_at(stored, 12 + group);
    block.factors[group] = factor & 63;
    block.minimums[group] = minimum & 63;
    block.factors[4 + group] = (later & 15) | factor >> 6 << 4;
    block.minimums[4 + group] = later >> 4 | minimum >> 6 << 4;
  }
  unpack_stripes<4, 32, 256>(stored + (kHasFifthBits ? 48 : 16), block.codes.data());
  if constexpr (kHasFifthBits) unpack_stripes<1, 32, 256, 4>(stored + 16, block.codes.data());
}

void decode_q6_k(const std::byte* stored, CodedBlock& block) {
  unpack_stripes<4, 64, 256>(stored, block.codes.data());
  unpack_stripes<2, 32, 256, 4>(stored + 128, block.codes.data());
  block.factors = field_at<std::array<int8_t, 16>>(stored, 192);
  block.scale = half_at(stored, 208);
}

void decode_iq4_xs(const std::byte* stored, CodedBlock& block) {
  block.scale = half_at(stored, 0);
  std::array<uint8_t, 8> factors;
  unpack_stripes<4, 1, 8>(stored + 4, factors.data());
  unpack_stripes<2, 1, 8, 4>(stored + 2, factors.data());
  std::ranges::transform(factors, block.factors.begin(), [](int factor) { return factor - 32; });
  unpack_stripes<4, 16, 256>(stored + 8, block.codes.data());
}

void decode_mxfp4(const std::byte* stored, CodedBlock& block) {
  block.scale = static_cast<float>(field_at<PowerOfTwo>(stored, 0));
  unpack_stripes<4, 16, 32>(stored + 1, block.codes.data());
}

// ggml passes over the sign of a factor, and takes NaN for zero.
void decode_nvfp4(const std::byte* stored, CodedBlock& block) {
  block.scale = 1;
  for (int group = 0; group < 4; ++group) {
    const int factor = byte_at(stored, group) & 0x7f;
    block.factors[group] = factor == 0x7f ? 0 : factor;
  }
  unpack_stripes<4, 8, 64>(stored + 4, block.codes.data());
}

constexpr Coding k_quant(int bits, int group_size, bool has_minimums) {
  return {.bits = bits,
          .zero = has_minimums ? 0 : 1 << (bits - 1),
          .block_size = 256,
          .group_size = group_size,
          .factors = bits == 2 ? Factors::nibbles : Factors::bytes,
          .minimums = has_minimums ? Minimums::scaled : Minimums::none};
}

}  // namespace

constinit const BlockType q4_0 = {"Q4_0", 18, {.bits = 4, .zero = 8}, decode_run<false, false>};
constinit const BlockType q4_1 = {
    "Q4_1", 20, {.bits = 4, .minimums = Minimums::scaled}, decode_run<true, false>};
constinit const BlockType q5_0 = {"Q5_0", 22, {.bits = 5, .zero = 16}, decode_run<false, true>};
constinit const BlockType q5_1 = {
    "Q5_1", 24, {.bits = 5, .minimums = Minimums::scaled}, decode_run<true, true>};
constinit const BlockType q8_0 = {"Q8_0", 34, {.bits = 8, .zero = 128}, decode_q8_0};
constinit const BlockType q2_k = {"Q2_K", 84, k_quant(2, 16, true), decode_q2_k};
constinit const BlockType q3_k = {"Q3_K", 110, k_quant(3, 16, false), decode_q3_k};
constinit const BlockType q4_k = {"Q4_K", 144, k_quant(4, 32, true), decode_q4_k<false>};
constinit const BlockType q5_k = {"Q5_K", 176, k_quant(5, 32, true), decode_q4_k<true>};
constinit const BlockType q6_k = {"Q6_K", 210, k_quant(6, 16, false), decode_q6_k};
constinit const BlockType iq4_nl = {"IQ4_NL", 18, {.book = &kNonLinear}, decode_run<false, false>};
constinit const BlockType iq4_xs = {
    "IQ4_XS", 136, {.book = &kNonLinear, .block_size = 256, .factors = Factors::bytes}, decode_iq4_xs};
constinit const BlockType mxfp4 = {
    "MXFP4", 17, {.book = &kTwiceE2m1, .scale_type = DType::fp8_e8m0, .unit = 0.5F}, decode_mxfp4};
constinit const BlockType nvfp4 = {"NVFP4",
                                   36,
                                   {.book = &kTwiceE2m1,
                                    .block_size = 64,
                                    .group_size = 16,
                                    .factors = Factors::fp8,
                                    .scale_type = DType::fp8_e8m0,
                                    .unit = 0.5F},
                                   decode_nvfp4};

}  // namespace moraine::blocks
