#pragma once

#include <optional>

#include "checkpoint/matrix.h"

namespace moraine {

// A float matrix as int8 or int4, for inputs that are multiplied, rotated and then quantised token by token.
// The weights undo the first two. `multipliers` are read once.
Matrix rotate_and_round(const Matrix& source, Element element, std::optional<Vector> multipliers = {});

}  // namespace moraine
