#pragma once

#include "device/ascend/simulator/operators/tensor.h"

// Products of rows, [m, k] in row-major order, with a matrix [k, n] that is read in place.
namespace moraine::simulator {

// What the cube unit makes of fp32 operands.
enum class Precision { kept, hf32, fp16 };

Floats multiply(Floats rows, int64_t m, const Tensor& matrix, Precision precision = Precision::kept);
Ints multiply_int8(const Floats& rows, int64_t m, const Tensor& matrix);

// What follows an int8 product. Each tensor but the scale may be absent.
struct Dequantization {
  Tensor scale;  // one, or one for each column; a 64-bit one holds a float in its low half
  Floats row_scales;
  Tensor bias;  // added to the sums if it is INT32, and otherwise last
  bool has_19_bit_scale = false;

  Floats operator()(const Ints& sums, int64_t n) const;
};

// Where each group's rows end. Fails unless the list is in order, and within `rows`.
Ints group_ends(const Tensor& group_list, bool holds_counts, int64_t rows);

}  // namespace moraine::simulator
