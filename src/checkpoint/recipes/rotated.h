#pragma once

#include <optional>

#include "checkpoint/recipes/recipe.h"

namespace moraine {

// Whether a recipe rounds the matrix: its inputs are float, and its weights are neither blocks nor four
// bits, which rounding again would only make worse.
inline bool is_worth_rounding(const Matrix& matrix) {
  const MatrixFormat& format = matrix.format;
  return format.input == InputQuantization() && !has_four_bits(format.element) &&
         format.element != Element::blocks;
}

// A smaller matrix stays in the processor's cache, or is little of a step.
inline bool is_large(const Matrix& matrix) { return int64_t{matrix.outputs} * matrix.inputs >= 1 << 20; }

// Four bits are too few for a gate, but in floats Qwen4's would take a third of a step.
inline bool is_large_gate(const Matrix& matrix, MatrixRole role) {
  return role == MatrixRole::gate && is_large(matrix);
}

// Such a matrix as int8 or int4, for inputs that are multiplied, rotated and then quantised token by token.
// The weights undo the first two. `multipliers` are read once.
Matrix rotate_and_round(const Matrix& source, Element element, std::optional<Vector> multipliers = {});

}  // namespace moraine
