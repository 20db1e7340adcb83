#pragma once

#include <vector>

#include "graph/cache_spec.h"
#include "graph/ops/op.h"

// What the definitions of several ops share. They sum in double.
namespace moraine::scalar {

double sigmoid(double x);
std::vector<double> softmax(std::vector<double> x);

std::vector<Row> split(const Row& x, size_t size);
Row joined(Row first, const Row& second);

Row normed(Row x, const Norm& norm);

// These give the integers of `x`, then their scale.
Row rounded(Row x, const InputQuantization& input);
Row quantized(Row x, const Matrix& matrix);

Row product(const Row& x, const Matrix& matrix);

// What a cache gives back for `x`.
Row as_cached(Row x, Element element, const CacheQuantization* scaling);

}  // namespace moraine::scalar
