#pragma once

#include <span>
#include <utility>
#include <vector>

#include "checkpoint/weights.h"
#include "graph/graph.h"

// The arithmetic of the ops, one row at a time, in plain code that sums in double.
namespace moraine::scalar {

using Row = std::vector<float>;

// What a cache holds for one token.
struct Entry {
  Row keys;
  Row values;
};

// What a slot holds for one layer of the gated delta rule. Both start empty.
struct DeltaState {
  std::vector<Row> inputs;                    // of the convolution, the latest last
  std::vector<std::vector<double>> matrices;  // for each head, [key][value]
};

double sigmoid(double x);
double gelu(double x, const op::Gelu& op);

std::vector<Row> split(const Row& x, size_t size);
Row joined(Row first, const Row& second);

Row normed(Row x, const Norm& norm);

// These give the integers of `x`, then their scale.
Row rounded(Row x, const InputQuantization& input);
Row quantized(Row x, const Matrix& matrix);

Row product(const Row& x, const Matrix& matrix);

// The even entries, then the odd ones.
Row deinterleaved(const Row& x);

// In halves, as far as there are angles.
Row rotated(Row x, const Row& angles);

// What a cache gives back for `x`.
Row as_cached(Row x, Element element, const CacheQuantization* scaling);

// `size` values from `offset`, summed by the softmax of the query's products with the keys from `offset`.
Row attended(const Row& query, float scale, std::span<const Entry* const> entries, size_t offset, int size);

// Takes the state past one token.
Row delta_step(const Row& projected, const Row& head_gates, const op::GatedDelta& op, const StateSpec& spec,
               DeltaState& state);

// The chosen experts with their weights.
std::vector<std::pair<int, float>> routed(const Row& logits, const op::Route& op);

}  // namespace moraine::scalar
