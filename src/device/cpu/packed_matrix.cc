#include "device/cpu/packed_matrix.h"

#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/floats.h"
#include "checkpoint/int16_weights.h"
#include "checkpoint/rotation.h"
#include "checkpoint/whole_scales.h"
#include "device/cpu/header_floats.h"

namespace moraine::cpu {
namespace {

// For each input of a word, the bit where its field starts.
std::array<int, 8> field_shifts(const PanelLayout& layout) {
  const int bits = 32 / layout.fields_per_word;
  const int fields_per_plane = layout.fields_per_word / layout.planes;
  std::array<int, 8> shifts{};
  for (int k = 0; k < layout.fields_per_word; ++k) {
    shifts[k] = (k % fields_per_plane * layout.planes + k / fields_per_plane) * bits;
  }
  return shifts;
}

template <typename T>
void pack_column(const std::byte* values, int count, std::byte* lines, int column) {
  for (int k = 0; k < count; ++k) {
    std::memcpy(lines + (k * kPanelWidth + column) * sizeof(T), values + k * sizeof(T), sizeof(T));
  }
}

constexpr int kSquareSide = 8;

// All the columns of a panel of 16-bit floats. Three perfect shuffles transpose a square.
void pack_squares(const std::byte* values, int64_t count, std::byte* lines) {
  using Halves = uint16_t __attribute__((vector_size(2 * kSquareSide)));
  for (int64_t k = 0; k < count; k += kSquareSide) {
    for (int column = 0; column < kPanelWidth; column += kSquareSide) {
      std::array<Halves, kSquareSide> square;
#pragma GCC unroll 8
      for (int i = 0; i < kSquareSide; ++i) {
        std::memcpy(&square[i], values + 2 * ((column + i) * count + k), sizeof(Halves));
      }
#pragma GCC unroll 3
      for (int round = 0; round < 3; ++round) {
        const std::array before = square;
#pragma GCC unroll 4
        for (size_t i = 0; i < kSquareSide / 2; ++i) {
          square[2 * i] = __builtin_shufflevector(before[i], before[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
          square[2 * i + 1] = __builtin_shufflevector(before[i], before[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kSquareSide; ++i) {
        std::memcpy(lines + 2 * ((k + i) * kPanelWidth + column), &square[i], sizeof(Halves));
      }
    }
  }
}

// The bits in which a word differs from one of unsigned fields.
uint32_t sign_bits(const PanelLayout& layout) { return layout.signed_bytes ? 0x80808080 : 0; }

template <int kFields>
void pack_words(const std::byte* values, int count, std::byte* lines, int column, std::array<int, 8> shifts,
                uint32_t signs) {
  constexpr int kHalfRange = 1 << (32 / kFields - 1);
  const auto pack_word = [&](int first, int fields) {
    uint32_t word = 0;
#pragma GCC unroll 8
    for (int k = 0; k < fields; ++k) {
      word |= static_cast<uint32_t>(static_cast<int8_t>(values[first + k]) + kHalfRange) << shifts[k];
    }
    reinterpret_cast<uint32_t*>(lines)[first / kFields * kPanelWidth + column] = word ^ signs;
  };
  int first = 0;
  for (; first + kFields <= count; first += kFields) pack_word(first, kFields);
  if (first < count) pack_word(first, count - first);
}

// Where input `k` of a column lies among lines of int16 pairs.
int pair_index(int k, int column) { return (k / 2 * kPanelWidth + column) * 2 + k % 2; }

void pack_pairs(const std::byte* values, int count, std::byte* lines, int column) {
  pack_column<uint32_t>(values, count / 2, lines, column);
  if (count % 2 == 1) std::memcpy(lines + 2 * pair_index(count - 1, column), values + 2 * (count - 1), 2);
}

void pack_values(const PanelLayout& layout, const std::byte* values, int count, std::byte* lines, int column,
                 std::array<int, 8> shifts) {
  const int bytes = element_bytes(layout.format.element);
  if (layout.fields_per_word == 8) {
    pack_words<8>(values, count, lines, column, shifts, 0);
  } else if (layout.fields_per_word == 4) {
    pack_words<4>(values, count, lines, column, shifts, sign_bits(layout));
  } else if (layout.fields_per_word == 2) {
    pack_pairs(values, count, lines, column);
  } else if (bytes == 4) {
    pack_column<uint32_t>(values, count, lines, column);
  } else if (bytes == 2) {
    pack_column<uint16_t>(values, count, lines, column);
  } else {
    pack_column<uint8_t>(values, count, lines, column);
  }
}

template <typename T>
void unpack_column(const std::byte* lines, int column, std::span<float> weights) {
  const auto* values = reinterpret_cast<const T*>(lines) + column;
  for (size_t k = 0; k < weights.size(); ++k) weights[k] = static_cast<float>(values[k * kPanelWidth]);
}

void unpack_words(const PanelLayout& layout, const std::byte* lines, int column, std::span<float> weights) {
  const std::array<int, 8> shifts = field_shifts(layout);
  const int range = 1 << (32 / layout.fields_per_word);
  const auto* word = reinterpret_cast<const uint32_t*>(lines) + column;
  const bool are_codes = has_four_bits(layout.format.element);
  const CodeBook& book = code_book(layout.format.element);
  for (size_t k = 0; k < weights.size(); word += kPanelWidth) {
    for (int field = 0; field < layout.fields_per_word && k < weights.size(); ++field, ++k) {
      const auto bits = static_cast<int>((*word ^ sign_bits(layout)) >> shifts[field] & (range - 1));
      weights[k] = are_codes ? book[bits] : static_cast<float>(bits - (range >> 1));
    }
  }
}

void unpack_values(const PanelLayout& layout, const std::byte* lines, int column, std::span<float> weights) {
  if (layout.fields_per_word > 2) return unpack_words(layout, lines, column, weights);
  switch (layout.format.element) {
    case Element::f32: return unpack_column<float>(lines, column, weights);
    case Element::bf16: return unpack_column<BFloat16>(lines, column, weights);
    case Element::f16: return unpack_column<Float16>(lines, column, weights);
    case Element::fp8: return unpack_column<Float8>(lines, column, weights);
    case Element::fp4:
    case Element::int8:
    case Element::int4: return unpack_column<int8_t>(lines, column, weights);
    case Element::blocks: return;
    case Element::int16:
      for (int k = 0; k < std::ssize(weights); ++k) {
        weights[k] = reinterpret_cast<const int16_t*>(lines)[pair_index(k, column)];
      }
  }
}

void pack_with_whole_scales(const PanelLayout& layout, const std::byte* values, std::span<const float> scales,
                            std::byte* panel, int column) {
  constexpr int kGroupSize = WholeScaleLayout::kGroupSize;
  const WholeScaleLayout& whole = layout.whole_scales.value();
  const float unit = reinterpret_cast<float*>(panel)[column] = unit_of(scales);
  for (int group = 0; group < layout.num_groups && std::isfinite(unit); ++group) {
    panel[whole.scale_of(group, column)] = static_cast<std::byte>(std::lrint(scales[group] / unit));
  }
  const std::array<int, 8> shifts = field_shifts(layout);
  std::array<int, 2 * kGroupSize> places{};
  for (int k = 0; k < std::ssize(places); ++k) places[k] = whole.place_of(k);
  for (int group = 0; group < whole.num_groups(); group += whole.groups_per_bundle) {
    const int size = whole.groups_per_bundle * kGroupSize;
    std::array<std::byte, 2 * kGroupSize> bundle{};
    for (int k = 0, end = std::min(size, layout.inputs - group * kGroupSize); k < end; ++k) {
      bundle[places[k]] = values[group * kGroupSize + k];
    }
    pack_words<8>(bundle.data(), size, panel + WholeScaleLayout::values_of(group), column, shifts, 0);
  }
}

void unpack_with_whole_scales(const PanelLayout& layout, const std::byte* panel, int column,
                              std::span<float> weights) {
  constexpr int kGroupSize = WholeScaleLayout::kGroupSize;
  const WholeScaleLayout& whole = layout.whole_scales.value();
  std::vector<float> values(static_cast<size_t>(whole.num_groups()) * kGroupSize);
  for (int group = 0; group < whole.num_groups(); ++group) {
    unpack_words(layout, panel + WholeScaleLayout::values_of(group), column,
                 std::span(values).subspan(group * kGroupSize, kGroupSize));
  }
  const float unit = reinterpret_cast<const float*>(panel)[column];
  for (int k = 0; k < layout.inputs; ++k) {
    const auto scale = static_cast<int8_t>(panel[whole.scale_of(k / kGroupSize, column)]);
    weights[k] = values[whole.place_of(k)] * (scale * unit);
  }
}

// Groups of int16 are too long for the last one to be padded.
int64_t bytes_spared_in_last_group(const PanelLayout& layout) {
  if (layout.format.element != Element::int16) return 0;
  return int64_t{layout.lines_per_group - ceil_div(layout.inputs_in(layout.num_groups - 1), 2)} * kLineBytes;
}

}  // namespace

PanelLayout::PanelLayout(const Matrix& matrix, WordFormat word_format)
    : format(format_as_multiplied(matrix)),
      inputs(matrix.inputs),
      num_panels(ceil_div(matrix.outputs, kPanelWidth)),
      group_size(format.group_size == 0 ? inputs : std::min(format.group_size, inputs)),
      num_groups(format.num_groups(inputs)),
      values_offset((int{format.has_scales()} + int{format.has_offsets}) * kPanelWidth *
                    dtype_bytes(format.scale_type)) {
  if (format.element == Element::blocks || format.input.kind == InputQuantization::Kind::per_block) {
    blocks.emplace(format, inputs);
    group_bytes = 0;
    panel_bytes = round_up(int64_t{blocks->num_blocks()} * blocks->block_bytes, kLineBytes);
    quantized_row_bytes = sizeof(float) + blocks->num_runs * sizeof(InputRun);
    return;
  }
  int64_t value_bytes = int64_t{group_size} * kPanelWidth * element_bytes(format.element);
  if (is_integer()) {
    constexpr int kMaxTerms = INT32_MAX / (128 * 128);
    if (group_size > kMaxTerms) {
      throw Error("{} sums {} inputs, and only {} are sure to fit 32 bits", matrix.name, group_size,
                  kMaxTerms);
    }
    const bool nibbles = format.element == Element::int4;
    const bool bytes = format.element == Element::int8;
    has_first_sums = format.input.kind == InputQuantization::Kind::fixed;
    signed_bytes = bytes && word_format.signed_bytes;
    values_offset += has_first_sums ? kLineBytes : 0;
    fields_per_word = nibbles ? 8 : 4 / element_bytes(format.element);
    planes = nibbles ? word_format.nibble_planes : (bytes ? word_format.byte_planes : 1);
    lines_per_group = round_up(ceil_div(group_size, fields_per_word), nibbles || bytes ? kLinesPerRun : 1);
    value_bytes = int64_t{lines_per_group} * kLineBytes;
    codes_offset = round_up(int64_t{4} * (1 + num_groups), kLineBytes);
    codes_end = codes_offset + int64_t{4} * num_groups * lines_per_group * planes;
    quantized_row_bytes = bytes && word_format.pairs_saturate ? leftovers_of(num_groups) : codes_end;
  } else if (has_four_bits(format.element)) {
    fields_per_word = 8;
    planes = 1;
    lines_per_group = ceil_div(group_size, fields_per_word);
    value_bytes = int64_t{lines_per_group} * kLineBytes;
  }
  group_bytes = values_offset + round_up(value_bytes, kLineBytes);
  panel_bytes = round_up(num_groups * group_bytes - bytes_spared_in_last_group(*this), kLineBytes);
  if (format.scale_type == DType::i8) {
    whole_scales = {word_format.groups_per_bundle, ceil_div(num_groups, word_format.groups_per_bundle)};
    panel_bytes = whole_scales->panel_bytes();
    quantized_row_bytes = codes_offset + int64_t{4} * whole_scales->num_groups() * lines_per_group * planes;
  }
}

void PackedMatrix::pack(const MatrixRows& rows, Range outputs) {
  if (layout_.blocks) {
    const CodedRows coded(rows, layout_.format, layout_.inputs);
    for (int output = outputs.begin; output < outputs.end; ++output) {
      layout_.blocks->pack(coded, output - outputs.begin, group_of(output, 0), output % kPanelWidth);
    }
  } else if (layout_.whole_scales) {
    for (int64_t row = 0; row < outputs.size(); ++row) {
      const auto output = static_cast<int>(outputs.begin + row);
      pack_with_whole_scales(layout_, &rows.values[row * layout_.inputs],
                             std::span(rows.scales).subspan(row * layout_.num_groups, layout_.num_groups),
                             group_of(output, 0), output % kPanelWidth);
    }
  } else {
    pack_groups(rows, outputs);
  }
  std::ranges::copy(rows.bias, bias_memory() + outputs.begin);
  if (!rows.bias.empty()) bias_ = bias_memory();
}

void PackedMatrix::read_from(const Matrix& matrix, Range outputs, int first) {
  const MatrixRows rows = read_as_multiplied(matrix, outputs);
  try {
    pack(rows, Range{0, outputs.size()} + first);
  } catch (const Error& error) {
    throw Error("{}: {}", matrix.name, error.what());
  }
}

void PackedMatrix::pack_groups(const MatrixRows& rows, Range outputs) {
  const int64_t value_bytes = element_bytes(layout_.format.element);
  const std::array<int, 8> shifts =
      layout_.fields_per_word > 0 ? field_shifts(layout_) : std::array<int, 8>{};
  const bool has_squares = value_bytes == 2 && !layout_.format.has_scales() &&
                           layout_.inputs % kSquareSide == 0 && outputs.begin % kPanelWidth == 0;
  const MatrixFormat& format = layout_.format;
  int row = 0;
  for (; has_squares && row + kPanelWidth <= outputs.size(); row += kPanelWidth) {
    pack_squares(&rows.values[row * value_bytes * layout_.inputs], layout_.inputs,
                 group_of(outputs.begin + row, 0) + layout_.values_offset);
  }
  for (; row < outputs.size(); ++row) {
    const int column = (outputs.begin + row) % kPanelWidth;
    for (int group = 0; group < layout_.num_groups; ++group) {
      std::byte* packed = group_of(outputs.begin + row, group);
      const int index = row * layout_.num_groups + group;
      if (format.has_scales()) write_header(format.scale_type, packed, column, rows.scales[index]);
      if (format.has_offsets) {
        write_header(format.scale_type, packed, kPanelWidth + column, rows.offsets[index]);
      }
      const int64_t first = int64_t{row} * layout_.inputs + group * layout_.group_size;
      std::byte* lines = packed + layout_.values_offset;
      pack_values(layout_, &rows.values[first * value_bytes], layout_.inputs_in(group), lines, column,
                  shifts);
      if (layout_.has_first_sums && !rows.sum_bias.empty()) {
        reinterpret_cast<int32_t*>(lines - kLineBytes)[column] = rows.sum_bias[row];
      }
    }
  }
}

void PackedMatrix::unpack(int output, std::span<float> weights) const {
  const int column = output % kPanelWidth;
  if (file_ != nullptr) {
    // A row is spread over its whole panel, which would otherwise be read a page at a time.
    const int64_t offset = group_of(output, 0) - file_->data();
    file_->fetch({offset, offset + layout_.panel_bytes});
  }
  if (layout_.blocks) return layout_.blocks->unpack(group_of(output, 0), column, weights);
  if (layout_.whole_scales) {
    unpack_with_whole_scales(layout_, group_of(output, 0), column, weights);
  } else {
    unpack_groups(output, weights);
  }
  if (layout_.format.input.rotate) rotate_blocks(weights);
}

void PackedMatrix::unpack_groups(int output, std::span<float> weights) const {
  const int column = output % kPanelWidth;
  for (int group = 0; group < layout_.num_groups; ++group) {
    const std::byte* packed = group_of(output, group);
    const std::span part = weights.subspan(group * layout_.group_size, layout_.inputs_in(group));
    unpack_values(layout_, packed + layout_.values_offset, column, part);
    if (!layout_.format.has_scales()) continue;
    const DType type = layout_.format.scale_type;
    const float offset = layout_.format.has_offsets ? read_header(type, packed, kPanelWidth + column) : 0;
    const float scale = read_header(type, packed, column);
    for (float& weight : part) weight = (weight - offset) * scale;
  }
}

}  // namespace moraine::cpu
