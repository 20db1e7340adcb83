#pragma once

#include <span>

#include "checkpoint/matrix.h"

// Float weights, [rows, inputs], as integer values and their scales. Every scale is a bf16, which devices
// and other loaders hold exactly. A weight that is not finite makes its scale NaN.
namespace moraine {

inline constexpr int kInt4GroupSize = 32;

// One scale for each row, and values from -127 to 127.
MatrixRows round_to_int8(std::span<const float> weights, int inputs);

// One scale for each group, searched for the least squared error. `importance` weighs the error of each
// input and is positive.
MatrixRows round_to_int4(std::span<const float> weights, std::span<const float> importance);

// The same for inputs that matter alike, with whole scales: see whole_scales.h.
MatrixRows round_to_int4_with_whole_scales(std::span<const float> weights, int inputs);

}  // namespace moraine
