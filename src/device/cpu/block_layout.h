#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "checkpoint/blocks/coded_rows.h"
#include "device/cpu/panel.h"

// The panels of a matrix that has a Coding.
//
// A panel is its blocks one after another. Each has 16 scales, 16 minimum scales, and 16 factors and 16
// minimums for each group, as far as the coding has those. Then come its runs of 32 inputs. A run is eight
// planes, each a word of four codes for each output. A code's low 2, 4 or 8 bits lie in the first lines, as
// many planes to a line as fit its bytes, and its remaining bits likewise in the rest.
//
// Blocks that stay as stored lie as [block][output].
namespace moraine::cpu {

inline constexpr int kPlanesPerRun = Coding::kRunLength / 4;

constexpr int low_bits_of(int bits) { return bits < 4 ? 2 : (bits < 8 ? 4 : 8); }

// A quantized row is a float scale, and one of these for each run. The sums of a product are kept in units of
// the latest block's scale, so that they need no second set of registers.
struct InputRun {
  int32_t planes[kPlanesPerRun];
  int32_t first_sums[2];  // of each group: what cancels the zero of the codes
  float negated_sums[2];  // of each group's inputs
  float rescale;          // at the start of a block of inputs: the scale before, over its own
};

struct BlockLayout {
  BlockLayout(const MatrixFormat& format, int inputs);

  // `panel` is zeroed. Threads may pack different panels at once.
  void pack(const CodedRows& rows, int row, std::byte* panel, int column) const;
  void unpack(const std::byte* panel, int column, std::span<float> weights) const;

  int num_blocks() const { return num_runs / runs_per_block; }

  Coding coding;
  const BlockType* stored;  // null unless its blocks stay as they are
  int num_runs;
  int runs_per_block;
  int runs_per_input_block;

  // Within a block.
  int minimum_scales_offset;
  int factors_offset;
  int minimums_offset;
  int runs_offset;
  int block_bytes;
};

}  // namespace moraine::cpu
