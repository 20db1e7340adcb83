#pragma once

#include <optional>

#include "checkpoint/matrix.h"

namespace moraine {

// Whether a recipe rounds the matrix: its inputs are float, and its weights are neither blocks nor four
// bits, which rounding again would only make worse.
inline bool is_worth_rounding(const Matrix& matrix) {
  const MatrixFormat& format = matrix.format;
  return format.input == InputQuantization() && !has_four_bits(format.element) &&
         format.element != Element::blocks;
}

// Such a matrix as int8 or int4, for inputs that are multiplied, rotated and then quantised token by token.
// The weights undo the first two. `multipliers` are read once.
Matrix rotate_and_round(const Matrix& source, Element element, std::optional<Vector> multipliers = {});

}  // namespace moraine
