#include "device/cpu/block_layout.h"

#include <algorithm>
#include <cstring>

#include "device/cpu/header_floats.h"

namespace moraine::cpu {
namespace {

using RunWords = std::array<uint32_t, kPlanesPerRun>;

// Calls visit(plane, line, shift in the line, shift in the code, mask) for the low and the high bits of each
// plane.
template <int kBits>
void for_each_field(const auto& visit) {
  constexpr int kLow = low_bits_of(kBits);
  constexpr int kHigh = kBits - kLow;
#pragma GCC unroll 8
  for (int plane = 0; plane < kPlanesPerRun; ++plane) {
    visit(plane, plane * kLow / 8, plane * kLow % 8, 0, 0x01010101U * ((1 << kLow) - 1));
    if (kHigh > 0) {
      visit(plane, kLow + plane * kHigh / 8, plane * kHigh % 8, kLow, 0x01010101U * ((1 << kHigh) - 1));
    }
  }
}

void with_bits(int bits, const auto& use) {
  switch (bits) {
    case 2: return use.template operator()<2>();
    case 3: return use.template operator()<3>();
    case 4: return use.template operator()<4>();
    case 5: return use.template operator()<5>();
    case 6: return use.template operator()<6>();
    default: return use.template operator()<8>();
  }
}

// `lines` starts at the column's first word.
template <int kBits>
void pack_runs(const uint8_t* codes, int num_runs, std::byte* lines) {
  for (int run = 0; run < num_runs; ++run, codes += Coding::kRunLength, lines += kBits * kLineBytes) {
    RunWords planes;
    std::memcpy(planes.data(), codes, sizeof planes);
    RunWords words{};
    for_each_field<kBits>([&](int plane, int line, int shift, int place, uint32_t mask) {
      words[line] |= (planes[plane] >> place & mask) << shift;
    });
#pragma GCC unroll 8
    for (int line = 0; line < kBits; ++line) {
      std::memcpy(lines + line * kLineBytes, &words[line], sizeof(uint32_t));
    }
  }
}

template <int kBits>
void unpack_runs(const std::byte* lines, int num_runs, uint8_t* codes) {
  for (int run = 0; run < num_runs; ++run, codes += Coding::kRunLength, lines += kBits * kLineBytes) {
    RunWords words;
    for (int line = 0; line < kBits; ++line) {
      std::memcpy(&words[line], lines + line * kLineBytes, sizeof(uint32_t));
    }
    RunWords planes{};
    for_each_field<kBits>([&](int plane, int line, int shift, int place, uint32_t mask) {
      planes[plane] |= (words[line] >> shift & mask) << place;
    });
    std::memcpy(codes, planes.data(), sizeof planes);
  }
}

void pack_block(const BlockLayout& layout, const CodedBlock& block, std::byte* packed, int column) {
  const Coding& coding = layout.coding;
  write_header(coding.scale_type, packed, column, block.scale);
  if (coding.has_minimums()) {
    write_header(coding.scale_type, packed + layout.minimum_scales_offset, column, block.minimum_scale);
  }
  const bool are_nibbles = coding.factors == Coding::Factors::nibbles;
  for (int group = 0; coding.factors != Coding::Factors::none && group < coding.num_groups(); ++group) {
    const int index = group * kPanelWidth + column;
    packed[layout.factors_offset + index] =
        std::byte(block.factors[group] | (are_nibbles ? block.minimums[group] << 4 : 0));
    if (coding.has_minimums() && !are_nibbles) {
      packed[layout.minimums_offset + index] = std::byte{block.minimums[group]};
    }
  }
  with_bits(coding.bits, [&]<int kBits>() {
    pack_runs<kBits>(block.codes.data(), layout.runs_per_block, packed + layout.runs_offset + 4 * column);
  });
}

void unpack_block(const BlockLayout& layout, const std::byte* packed, int column, CodedBlock& block) {
  const Coding& coding = layout.coding;
  block.scale = read_header(coding.scale_type, packed, column);
  if (coding.has_minimums()) {
    block.minimum_scale = read_header(coding.scale_type, packed + layout.minimum_scales_offset, column);
  }
  const bool are_nibbles = coding.factors == Coding::Factors::nibbles;
  for (int group = 0; coding.factors != Coding::Factors::none && group < coding.num_groups(); ++group) {
    const int index = group * kPanelWidth + column;
    const auto factor = static_cast<int>(packed[layout.factors_offset + index]);
    block.factors[group] = static_cast<int8_t>(are_nibbles ? factor & 15 : factor);
    if (!coding.has_minimums()) continue;
    block.minimums[group] =
        are_nibbles ? factor >> 4 : static_cast<int>(packed[layout.minimums_offset + index]);
  }
  with_bits(coding.bits, [&]<int kBits>() {
    unpack_runs<kBits>(packed + layout.runs_offset + 4 * column, layout.runs_per_block, block.codes.data());
  });
}

}  // namespace

BlockLayout::BlockLayout(const MatrixFormat& format, int inputs)
    : coding(coding_of(format, inputs).value()),
      stored(format.blocks != nullptr && format.blocks->stays_stored ? format.blocks : nullptr),
      num_runs(inputs / Coding::kRunLength),
      runs_per_block(coding.block_size / Coding::kRunLength),
      runs_per_input_block(std::min(coding.block_size, InputQuantization::kMaxBlockSize) /
                           Coding::kRunLength),
      minimum_scales_offset(kPanelWidth * dtype_bytes(coding.scale_type)),
      factors_offset(kPanelWidth * coding.scale_bytes()),
      minimums_offset(factors_offset + kPanelWidth * coding.num_groups()),
      runs_offset(factors_offset + kPanelWidth * coding.factor_bytes()),
      block_bytes(kPanelWidth * (stored != nullptr ? stored->bytes : coding.bytes())) {}

void BlockLayout::pack(const CodedRows& rows, int row, std::byte* panel, int column) const {
  CodedBlock block;
  for (int index = 0; index < num_blocks(); ++index, panel += block_bytes) {
    const std::byte* as_stored = rows.decode(row, index, block);
    if (stored != nullptr) {
      std::memcpy(panel + column * stored->bytes, as_stored, stored->bytes);
    } else {
      pack_block(*this, block, panel, column);
    }
  }
}

void BlockLayout::unpack(const std::byte* panel, int column, std::span<float> weights) const {
  CodedBlock block;
  for (int index = 0; index < num_blocks(); ++index, panel += block_bytes) {
    stored != nullptr ? stored->decode(panel + column * stored->bytes, block)
                      : unpack_block(*this, panel, column, block);
    dequantize(block, coding, &weights[index * coding.block_size]);
  }
}

}  // namespace moraine::cpu
