#pragma once

#include <span>

#include "checkpoint/matrix.h"

namespace moraine {

// Float weights, [rows, inputs], as values from -8 to 7 with one scale for each row: the positive bf16 that
// leaves the least squared error. `importance` weighs the error of each input. A weight that is not finite
// makes its scale NaN.
MatrixRows round_rows_to_int4(std::span<const float> weights, std::span<const float> importance);

}  // namespace moraine
