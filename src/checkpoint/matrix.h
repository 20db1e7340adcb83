#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/numbers.h"
#include "checkpoint/blocks/coding.h"
#include "checkpoint/tensor.h"

// The one form that every way of storing a linear layer is translated to. Devices know this form and no
// scheme. For output n, with g the group of input k:
//
//   float inputs:  y[n] = sum_k x[k] * (value[n,k] - offset[n,g]) * scale[n,g]                     + bias[n]
//   int8 inputs:   y[n] = row_scale * sum_g scale[n,g] * (sum_bias[n] + sum_k xq[k] * value[n,k])  + bias[n]
//   int16 inputs:  y[n] = sum_g group_scale[g] * scale[n,g] * sum_k xq[k] * value[n,k]             + bias[n]
//
// Blocks have their scales inside, and a formula of their own: see blocks/coding.h.
namespace moraine {

enum class Element { f32, bf16, f16, fp8, fp4, int8, int4, int16, blocks };

constexpr bool has_four_bits(Element element) { return element == Element::fp4 || element == Element::int4; }

// Four bits are a code, from -8 to 7, for one of these values. Kernels for float inputs know nothing else of
// the element.
using CodeBook = std::array<float, 16>;
inline constexpr int kLowestCode = -8;

const CodeBook& code_book(Element element);

// Input k of a matrix is column columns[k] of x. Two are equal if their columns are.
struct InputOrder {
  std::shared_ptr<const std::vector<int>> columns;  // null for the usual order

  explicit operator bool() const { return columns != nullptr; }
  bool operator==(const InputOrder& other) const {
    return columns == other.columns || (columns && other.columns && *columns == *other.columns);
  }
};

// How a row of inputs becomes the integers xq. Rounding is to nearest, ties to even.
struct InputQuantization {
  enum class Kind {
    none,       // inputs stay float
    per_token,  // row_scale = max|x| / 127, xq = round(x / row_scale)
    fixed,      // row_scale = 1, xq = clamp(round(x / scale + offset), -128, 127)
    per_group,  // int16, as weights are or become: group_scale = bf16(length of x's group / kInputLength)
    per_block,  // for weights that have a Coding: as per_token, but for each of their blocks by itself
  };

  // No sum of products is above the product of two lengths, so with these it fits 32 bits. Both leave room
  // for rounding, in groups of up to kMaxGroupSize.
  static constexpr float kInputLength = 32'000;
  static constexpr float kWeightLength = 65'000;
  static constexpr int kMaxGroupSize = 256;

  // A larger block of inputs is rounded in parts. No part has a scale below this share of the largest.
  static constexpr int kMaxBlockSize = 128;
  static constexpr float kLeastBlockShare = 0x1p-30F;

  Kind kind = Kind::none;
  float scale = 1;
  float offset = 0;
  bool rotate = false;  // x goes through rotate_blocks() first
  InputOrder order;     // comes before all else, for floats too. Embeddings have none.

  bool operator==(const InputQuantization&) const = default;
};

struct MatrixFormat {
  Element element = Element::bf16;
  int group_size = 0;        // inputs that share a scale; 0 for all. The last group may be short.
  bool has_offsets = false;  // float inputs only

  // What holds every scale and offset exactly, and so their size as run. Four bits allow bf16, f16 and e8m0
  // too with float inputs, and i8 with int8 inputs: see whole_scales.h.
  DType scale_type = DType::f32;

  InputQuantization input;

  const BlockType* blocks = nullptr;  // of that element, which has none of the above but the input

  bool operator==(const MatrixFormat&) const = default;

  bool has_scales() const { return element >= Element::fp8; }

  // What so many inputs of a row take in MatrixRows::values.
  int64_t value_bytes(int inputs) const;
  int num_groups(int inputs) const { return group_size == 0 ? 1 : ceil_div(inputs, group_size); }
};

// Consecutive outputs of a matrix.
struct MatrixRows {
  std::vector<std::byte>
      values;  // [rows, inputs] or blocks as stored; a code of four bits takes a whole signed byte here
  std::vector<float> scales;      // [rows, groups], if the format has them
  std::vector<float> offsets;     // [rows, groups], if the format has them
  std::vector<int32_t> sum_bias;  // [rows], or empty for zeros; only with int8 inputs and one group
  std::vector<float> bias;        // [rows], or empty for zeros
};

// A vector of floats that has not been read yet.
struct Vector {
  std::string name;
  int size = 0;
  std::function<std::vector<float>()> read;
};

struct LoraTerm;

// A linear layer that has not been read yet. It is read a few rows at a time, straight into a device's own
// layout, so loading never holds a second copy.
struct Matrix {
  std::string name;    // the layer's prefix in the checkpoint
  std::string scheme;  // as people know it: "BF16", "W8A8_DYNAMIC"
  int outputs = 0;
  int inputs = 0;
  MatrixFormat format;
  std::function<MatrixRows(Range rows)> read;  // safe to call from many threads

  // Integer inputs only: x is multiplied by these before anything else. Embeddings have none. Experts have
  // them only with int16 inputs, and then all have the same.
  std::optional<Vector> input_multipliers;

  // Adapters' terms are attached after the recipe, and follow the matrix as it is cut or transposed.
  std::vector<LoraTerm> lora_terms;
};

// What an adapter adds to a rectangle of a matrix's weights: b times a, both of floats.
struct LoraTerm {
  int lora_id = 0;  // from 1; a token without an adapter has 0
  Matrix a;         // [rank, inputs]
  Matrix b;         // [outputs, rank]
  int first_output = 0;
  int first_input = 0;
  bool is_for_lookups = false;  // and not for products, where one matrix is both embedding and head

  Range outputs() const { return Range{0, b.outputs} + first_output; }
};

// What is left of the terms in these outputs, which then count from 0.
std::vector<LoraTerm> slice_outputs(const std::vector<LoraTerm>& terms, Range rows);

Vector slice(Vector vector, Range entries);

// Bytes that one value takes in MatrixRows::values.
int element_bytes(Element element);

// Bytes of memory that the values and scales take as run.
int64_t matrix_bytes(const Matrix& matrix);

// One matrix with the outputs of all the parts, which agree in inputs and format.
Matrix concatenate(std::vector<Matrix> parts);

// The matrix of outputs `rows` alone.
Matrix slice_outputs(Matrix matrix, Range rows);

// The matrix of the outputs in `ranges`, which ascend.
Matrix select_outputs(Matrix matrix, const std::vector<Range>& ranges);

// Whether inputs can be cut off before `first`: not within a group or a block, nor if they have an order.
bool can_slice_inputs(const MatrixFormat& format, int first);

// The matrix of these inputs alone. The biases go with the first input, so that they count once in a sum.
Matrix slice_inputs(Matrix matrix, Range columns);

// The weights as floats, [rows, inputs], with offsets and scales applied. Inputs stay in their order.
std::vector<float> dequantize(const MatrixRows& rows, const MatrixFormat& format, int inputs);

}  // namespace moraine
