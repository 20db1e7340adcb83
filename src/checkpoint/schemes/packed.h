#pragma once

#include <span>
#include <string_view>

#include "checkpoint/schemes/layer.h"

// Weights for float inputs that are packed along those, the earlier input in the lower bits. Several methods
// store them alike.
namespace moraine::schemes {

// The inputs that share a scale in FP4.
inline constexpr int kFp4GroupSize = 32;

// A signed byte for each value.
std::vector<std::byte> read_fp4_codes(const Tensor& packed, Range rows, int inputs);

// The same for rows of whole words, whose integers were made unsigned by adding half their range.
std::vector<std::byte> unpack_integers(std::span<const uint32_t> words, int num_rows, int inputs,
                                       int num_bits);

// w = e2m1 value * scale. `values` has two in each byte, and `scales` are [outputs, groups].
Matrix fp4_matrix(Layer& layer, const Tensor& values, const Tensor& scales);

struct PackedIntegers {
  int num_bits = 4;    // or 8
  int group_size = 0;  // 0 for a scale for each output
  bool is_symmetric = true;
};

// w = (weight_packed - weight_zero_point) * weight_scale, in the "pack-quantized" format of
// compressed-tensors.
Matrix packed_integer_matrix(Layer& layer, const PackedIntegers& packing);

}  // namespace moraine::schemes
