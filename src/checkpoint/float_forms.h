#pragma once

#include "checkpoint/matrix.h"

// A stored layer in other forms, for an op that cannot use it as it is.
namespace moraine {

// The same weights and bias, for inputs that stay float. A layer that needs int8 inputs, or another order,
// becomes fp32.
Matrix with_float_inputs(Matrix matrix);

// The weights of a small matrix with float inputs, transposed and without the bias. Scales do not survive
// that, so quantised weights become fp32.
Matrix transposed(const Matrix& matrix);

// A whole FP8 matrix whose scales are those of square blocks, transposed and still FP8.
Matrix transposed_blocks(const Matrix& matrix);

// Whether two matrices have the same float weights. False if either cannot be read.
bool is_copy(const Matrix& a, const Matrix& b);

}  // namespace moraine
