#pragma once

#include "checkpoint/matrix.h"

// Float weights rounded to int16, for inputs that are too. That is about as exact as fp16, in the same
// memory, and takes half the multiplications of floats.
namespace moraine {

MatrixFormat int16_format();

// Whether these are floats that take int16 inputs, and so are rounded by whoever multiplies by them.
bool awaits_int16(const MatrixFormat& format);

// Rows of a float matrix in int16_format(), divided by its input multipliers if it has any.
MatrixRows read_in_int16(const Matrix& matrix, Range outputs);

// In int16 if the matrix awaits that, and otherwise as it is.
MatrixFormat format_as_multiplied(const Matrix& matrix);
MatrixRows read_as_multiplied(const Matrix& matrix, Range outputs);

// The size of each column's weights, as input multipliers. Without them, a huge input with tiny weights would
// round the rest of its group away. Scaling a row or a column by a power of two then changes no rounding.
Vector column_sizes(const Matrix& matrix);

}  // namespace moraine
