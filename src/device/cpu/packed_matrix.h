#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/mapped_file.h"
#include "checkpoint/matrix.h"
#include "checkpoint/read_size.h"
#include "device/cpu/block_layout.h"
#include "device/cpu/whole_scale_layout.h"

// Weights lie in panels of 16 outputs, so that vector lanes run across outputs and each sums its inputs in
// one fixed order. That is why one row and 512 rows give the same bits.
//
// A panel is its groups one after another: 16 scales, then 16 offsets or first sums, where it has them, then
// values. With float inputs the values are [input][16]. With int8 inputs, and in four bits, they are lines of
// 16 words; a word holds 4 bytes or 8 nibbles of one output, made unsigned by adding half their range. With
// int16 inputs a word holds two signed values. Blocks and whole scales have layouts of their own.
namespace moraine::cpu {

// Bytes and nibbles come in runs of this many lines: as many as cannot overflow 16-bit sums of nibbles.
inline constexpr int kLinesPerRun = 4;

// An instruction set takes a word of weights apart into planes, to multiply each by one word of inputs.
// Field f of a word belongs to plane f % planes, and the inputs go to the planes in runs.
struct WordFormat {
  int byte_planes = 1;
  int nibble_planes = 2;
  int groups_per_bundle = 1;  // see WholeScaleLayout

  bool signed_bytes = false;    // it multiplies bytes as they are, not made unsigned
  bool pairs_saturate = false;  // it adds neighbouring products of bytes in 16 bits: see Leftover
};

// Two unsigned bytes times two codes fit 16 bits whenever the codes' sum is within +-128. That holds for 97%
// of the words of a Gaussian row. From each of the others, a code of each pair moves to a word of its own,
// which is multiplied by the same line of weights after the rest. So the sums are exact for any weights and
// codes.
struct Leftover {
  static constexpr int32_t kEnd = -1;

  int32_t line_offset;  // in bytes, among the group's values
  int32_t codes;
};

struct PanelLayout {
  PanelLayout(const Matrix& matrix, WordFormat word_format);

  bool is_integer() const { return format.input.kind != InputQuantization::Kind::none; }
  int inputs_in(int group) const { return std::min(group_size, inputs - group * group_size); }
  int64_t leftovers_of(int64_t group) const {
    return codes_end + group * (lines_per_group + 1) * static_cast<int64_t>(sizeof(Leftover));
  }

  MatrixFormat format;
  int inputs;
  int num_panels;
  int group_size;
  int num_groups;
  int64_t values_offset;  // within a group
  int64_t group_bytes;
  int64_t panel_bytes;
  std::optional<BlockLayout> blocks;
  std::optional<WholeScaleLayout> whole_scales;

  // With int8 inputs. A quantized row is a float scale, a first sum for each group, and at `codes_offset` the
  // groups' inputs, padded with zeros, at one word for each line and plane. The first sums of row and panel
  // are what cancels the offset of unsigned weights, and the sum_bias. Where pairs saturate, each group has a
  // list at leftovers_of().
  // With int16 inputs each group has its scale in place of a first sum.
  bool has_first_sums = false;
  bool signed_bytes = false;
  int fields_per_word = 0;
  int planes = 0;
  int lines_per_group = 0;
  int64_t codes_offset = 0;
  int64_t codes_end = 0;
  int64_t quantized_row_bytes = 0;
};

// Whole panels.
inline int outputs_per_read(const Matrix& matrix) {
  return round_up(ceil_div(kWeightsPerRead, matrix.inputs), kPanelWidth);
}

class PackedMatrix {
 public:
  // `memory` is zeroed, aligned to a line, and bytes_for(layout) long.
  PackedMatrix(const PanelLayout& layout, std::byte* memory) : layout_(layout), memory_(memory) {}

  // Of panels that were packed before. `bias` may be null.
  PackedMatrix(const PanelLayout& layout, const MappedFile& file, int64_t offset, const float* bias)
      : layout_(layout), memory_(const_cast<std::byte*>(file.data()) + offset), file_(&file), bias_(bias) {}

  static int64_t bytes_for(const PanelLayout& layout) {
    return layout.num_panels * (layout.panel_bytes + kLineBytes);
  }

  // Threads may pack different panels at once.
  void pack(const MatrixRows& rows, Range outputs);

  // Reads some outputs of `matrix`, and packs them from the output `first` on.
  void read_from(const Matrix& matrix, Range outputs, int first);

  // The weights of one output as floats: an embedding.
  void unpack(int output, std::span<float> weights) const;

  const PanelLayout& layout() const { return layout_; }
  const std::byte* panel(int index) const { return memory_ + index * layout_.panel_bytes; }

  // Null if all zero, which spares a step from reading it.
  const float* bias() const { return bias_; }

 private:
  void pack_groups(const MatrixRows& rows, Range outputs);
  void unpack_groups(int output, std::span<float> weights) const;

  std::byte* group_of(int output, int group) const {
    return memory_ + output / kPanelWidth * layout_.panel_bytes + group * layout_.group_bytes;
  }
  float* bias_memory() const {
    return reinterpret_cast<float*>(group_of(layout_.num_panels * kPanelWidth, 0));
  }

  PanelLayout layout_;
  std::byte* memory_;
  const MappedFile* file_ = nullptr;
  std::atomic<const float*> bias_ = nullptr;
};

}  // namespace moraine::cpu
