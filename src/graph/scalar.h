#pragma once

#include <span>
#include <vector>

#include "graph/cache_spec.h"
#include "graph/ops/op.h"

// What the definitions of several ops share. They sum in double.
namespace moraine::scalar {

double sigmoid(double x);
double softplus(double x);
double dot(std::span<const float> x, std::span<const float> y);  // as far as x goes
std::vector<double> softmax(std::vector<double> x);

// Those `count` of the candidates that rank highest, in the order of their numbers.
std::vector<int> best_of(std::vector<int> candidates, const std::vector<double>& ranks, int count);

std::vector<Row> split(const Row& x, size_t size);
Row joined(Row first, const Row& second);

// The rows' sum, weighted by the softmax of the scores. A sink is one more score, whose row is zeros.
Row attended(std::vector<double> scores, std::span<const std::span<const float>> rows, int size,
             std::optional<float> sink = std::nullopt);

Row normed(Row x, const Norm& norm);

// These give the integers of `x`, then their scale.
Row rounded(Row x, const InputQuantization& input);
Row quantized(Row x, const Matrix& matrix);

Row product(const Row& x, const Matrix& matrix);
Row looked_up(const Matrix& table, int row);

// What a cache gives back for `x`.
Row as_cached(Row x, Element element, const CacheQuantization* scaling);

// The same for an int8 cache in which each head has a step of its own.
Row as_cached_in_steps(Row x, int head_dim, const CacheQuantization* scaling);

}  // namespace moraine::scalar
