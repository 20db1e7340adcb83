#include "checkpoint/blocks/dense_types.h"

#include <array>
#include <bit>
#include <cstring>

#include "checkpoint/blocks/stored_block.h"

// These are decoded at every use, so they work on words of eight codes.
namespace moraine::blocks {
namespace {

constexpr int kZeroCode = 128;
constexpr uint64_t kOneInEachByte = 0x0101010101010101;

// A point is the digits that choose each of its values from `levels`, lowest digit first.
template <typename Word, size_t kNumLevels, size_t kNumPoints>
constexpr std::array<Word, kNumPoints> grid_of(const std::array<int, kNumLevels>& levels,
                                               const std::array<uint16_t, kNumPoints>& points) {
  std::array<Word, kNumPoints> grid{};
  for (size_t index = 0; index < kNumPoints; ++index) {
    for (size_t k = 0, digits = points[index]; k < sizeof(Word); ++k, digits /= kNumLevels) {
      grid[index] |= static_cast<Word>(kZeroCode + levels[digits % kNumLevels]) << 8 * k;
    }
  }
  return grid;
}

#include "checkpoint/blocks/grids.inc"

template <typename Word, int kSize>
constexpr std::array<Word, kSize> table_of(auto byte_of) {
  std::array<Word, kSize> table{};
  for (unsigned index = 0; index < kSize; ++index) {
    for (unsigned k = 0; k < sizeof(Word); ++k) table[index] |= static_cast<Word>(byte_of(index, k)) << 8 * k;
  }
  return table;
}

// A byte of ones for each bit that is set.
constexpr auto kSignMasks =
    table_of<uint64_t, 256>([](unsigned bits, unsigned k) { return (bits >> k & 1) * 0xff; });

// The same for seven bits, whose eighth makes their number even.
constexpr auto kEvenSignMasks = table_of<uint64_t, 128>(
    [](unsigned bits, unsigned k) { return ((k < 7 ? bits >> k : std::popcount(bits)) & 1) * 0xff; });

constexpr auto kCodesOfOneBit =
    table_of<uint64_t, 256>([](unsigned bits, unsigned k) { return kZeroCode - 1 + 2 * (bits >> k & 1); });
constexpr auto kCodesOfTwoBits =
    table_of<uint32_t, 256>([](unsigned bits, unsigned k) { return kZeroCode - 1 + (bits >> 2 * k & 3); });

template <typename Word>
void put_word(CodedBlock& block, int index, Word codes) {
  std::memcpy(&block.codes[index * sizeof codes], &codes, sizeof codes);
}

// The values are positive, so no byte carries into the next.
uint64_t with_signs(uint64_t codes, uint64_t mask) { return (codes ^ mask) + (mask & kOneInEachByte); }

uint64_t joined(uint32_t first, uint32_t second) { return uint64_t{second} << 32 | first; }

int8_t odd_factor(unsigned field) { return static_cast<int8_t>(2 * field + 1); }

void put_run_factor(CodedBlock& block, int run, unsigned field) {
  block.factors[2 * run] = block.factors[2 * run + 1] = odd_factor(field);
}

void put_nibble_factors(CodedBlock& block, const std::byte* nibbles) {
  for (int run = 0; run < 8; ++run) {
    block.factors[2 * run] = odd_factor(byte_at(nibbles, run) & 15);
    block.factors[2 * run + 1] = odd_factor(byte_at(nibbles, run) >> 4);
  }
}

// Moves a point up or down by an eighth, which is the unit of its values.
uint64_t shifted_point(unsigned index, unsigned is_down) {
  return kIq1SGrid[index] + kOneInEachByte - is_down * (2 * kOneInEachByte);
}

void decode_iq1_s(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 0);
  for (int run = 0; run < 8; ++run) {
    const unsigned high = field_at<uint16_t>(stored, 34 + 2 * run);
    put_run_factor(block, run, high >> 12 & 7);
    for (int i = 0; i < 4; ++i) {
      const unsigned index = byte_at(stored, 2 + 4 * run + i) | (high >> 3 * i & 7) << 8;
      put_word(block, 4 * run + i, shifted_point(index, high >> 15));
    }
  }
}

// Each of four fields has four factors, and a nibble of the scale.
void decode_iq1_m(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  uint16_t scale = 0;
  for (int quarter = 0; quarter < 4; ++quarter) {
    const unsigned field = field_at<uint16_t>(stored, 48 + 2 * quarter);
    scale |= field >> 12 << 4 * quarter;
    for (int i = 0; i < 4; ++i) block.factors[4 * quarter + i] = odd_factor(field >> 3 * i & 7);
  }
  block.scale = static_cast<float>(std::bit_cast<Float16>(scale));
  for (int group = 0; group < 16; ++group) {
    for (int i = 0; i < 2; ++i) {
      const unsigned high = byte_at(stored, 32 + group) >> 4 * i;
      const unsigned index = byte_at(stored, 2 * group + i) | (high & 7) << 8;
      put_word(block, 2 * group + i, shifted_point(index, high >> 3 & 1));
    }
  }
}

void decode_iq2_xxs(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 0);
  for (int run = 0; run < 8; ++run) {
    const auto signs = field_at<uint32_t>(stored, 6 + 8 * run);
    put_run_factor(block, run, signs >> 28);
    for (int i = 0; i < 4; ++i) {
      const uint64_t point = kIq2XxsGrid[byte_at(stored, 2 + 8 * run + i)];
      put_word(block, 4 * run + i, with_signs(point, kEvenSignMasks[signs >> 7 * i & 127]));
    }
  }
}

void decode_iq2_xs(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 0);
  put_nibble_factors(block, stored + 66);
  for (int word = 0; word < 32; ++word) {
    const unsigned field = field_at<uint16_t>(stored, 2 + 2 * word);
    put_word(block, word, with_signs(kIq2XsGrid[field & 511], kEvenSignMasks[field >> 9]));
  }
}

void decode_iq2_s(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 0);
  put_nibble_factors(block, stored + 74);
  for (int run = 0; run < 8; ++run) {
    const int high = byte_at(stored, 66 + run);
    for (int i = 0; i < 4; ++i) {
      const int word = 4 * run + i;
      const uint64_t point = kIq2SGrid[byte_at(stored, 2 + word) | (high >> 2 * i & 3) << 8];
      put_word(block, word, with_signs(point, kSignMasks[byte_at(stored, 34 + word)]));
    }
  }
}

void decode_iq3_xxs(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 0);
  const auto point = [&](int index) { return kIq3XxsGrid[byte_at(stored, 2 + index)]; };
  for (int run = 0; run < 8; ++run) {
    const auto signs = field_at<uint32_t>(stored, 66 + 4 * run);
    put_run_factor(block, run, signs >> 28);
    for (int i = 0; i < 4; ++i) {
      const int word = 4 * run + i;
      const uint64_t points = joined(point(2 * word), point(2 * word + 1));
      put_word(block, word, with_signs(points, kEvenSignMasks[signs >> 7 * i & 127]));
    }
  }
}

void decode_iq3_s(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 0);
  for (int run = 0; run < 8; ++run) {
    put_run_factor(block, run, byte_at(stored, 106 + run / 2) >> run % 2 * 4 & 15);
    const int high = byte_at(stored, 66 + run);
    const auto point = [&](int i) {
      return kIq3SGrid[byte_at(stored, 2 + 8 * run + i) | (high >> i & 1) << 8];
    };
    for (int i = 0; i < 4; ++i) {
      const int word = 4 * run + i;
      const uint64_t points = joined(point(2 * i), point(2 * i + 1));
      put_word(block, word, with_signs(points, kSignMasks[byte_at(stored, 74 + word)]));
    }
  }
}

// A byte is a fraction of 256 in base three. Codes are the first digit of each byte, then the second, and so
// on.
template <int kBytes, int kDigits>
void unpack_trits(const std::byte* __restrict stored, uint8_t* __restrict codes) {
  auto fractions = field_at<std::array<uint8_t, kBytes>>(stored, 0);
  for (int digit = 0; digit < kDigits; ++digit) {
    for (int i = 0; i < kBytes; ++i) {
      const auto tripled = static_cast<uint16_t>(3 * fractions[i]);
      codes[digit * kBytes + i] = kZeroCode - 1 + (tripled >> 8);
      fractions[i] = static_cast<uint8_t>(tripled);
    }
  }
}

void decode_tq1_0(const std::byte* stored, CodedBlock& block) {
  block.scale = half_at(stored, 52);
  block.factors.fill(1);
  unpack_trits<32, 5>(stored, block.codes.data());
  unpack_trits<16, 5>(stored + 32, &block.codes[160]);
  unpack_trits<4, 4>(stored + 48, &block.codes[240]);
}

void decode_tq2_0(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 64);
  block.factors.fill(1);
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 4; ++i) {
      const uint64_t fields = field_at<uint64_t>(stored, run / 4 * 32 + 8 * i) >> run % 4 * 2;
      put_word(block, 4 * run + i, (fields & 3 * kOneInEachByte) + (kZeroCode - 1) * kOneInEachByte);
    }
  }
}

template <const auto& kCodes>
void decode_low_bits(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  block.scale = half_at(stored, 0);
  block.factors.fill(1);
  for (int word = 0; word < 16; ++word) put_word(block, word, kCodes[byte_at(stored, 2 + word)]);
}

constexpr BlockType dense_type(std::string_view name, int bytes, decltype(BlockType::decode) decode,
                               float unit, int block_size = 256) {
  const Coding coding = {.bits = 8,
                         .zero = kZeroCode,
                         .block_size = block_size,
                         .group_size = 16,
                         .factors = Coding::Factors::bytes,
                         .unit = unit};
  return {.name = name, .bytes = bytes, .coding = coding, .decode = decode, .stays_stored = true};
}

}  // namespace

constinit const BlockType iq1_s = dense_type("IQ1_S", 50, decode_iq1_s, 0.125F);
constinit const BlockType iq1_m = dense_type("IQ1_M", 56, decode_iq1_m, 0.125F);
constinit const BlockType iq2_xxs = dense_type("IQ2_XXS", 66, decode_iq2_xxs, 0.125F);
constinit const BlockType iq2_xs = dense_type("IQ2_XS", 74, decode_iq2_xs, 0.125F);
constinit const BlockType iq2_s = dense_type("IQ2_S", 82, decode_iq2_s, 0.125F);
constinit const BlockType iq3_xxs = dense_type("IQ3_XXS", 98, decode_iq3_xxs, 0.25F);
constinit const BlockType iq3_s = dense_type("IQ3_S", 110, decode_iq3_s, 1);
constinit const BlockType tq1_0 = dense_type("TQ1_0", 54, decode_tq1_0, 1);
constinit const BlockType tq2_0 = dense_type("TQ2_0", 66, decode_tq2_0, 1);
constinit const BlockType q1_0 = dense_type("Q1_0", 18, decode_low_bits<kCodesOfOneBit>, 1, 128);
constinit const BlockType q2_0 = dense_type("Q2_0", 18, decode_low_bits<kCodesOfTwoBits>, 1, 64);

}  // namespace moraine::blocks
