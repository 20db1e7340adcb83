#pragma once

#include <functional>

#include "checkpoint/matrix.h"

namespace moraine {

// A reader of rows in the matrix's format whose weights are N(0, deviation), with no bias. A row depends only
// on the matrix's name and its own index.
std::function<MatrixRows(Range)> gaussian_reader(const Matrix& matrix, float deviation);

}  // namespace moraine
