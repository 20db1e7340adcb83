#include "graph/scalar.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/floats.h"
#include "checkpoint/rotation.h"

namespace moraine::scalar {
namespace {

float round_to_int8(float x) { return std::clamp(std::nearbyint(x), -128.0F, 127.0F); }

std::vector<double> softmax(std::vector<double> x) {
  const double largest = std::ranges::max(x);
  for (double& value : x) value = std::exp(value - largest);
  const double total = std::accumulate(x.begin(), x.end(), 0.0);
  for (double& value : x) value /= total;
  return x;
}

// Those `count` of the candidates that rank highest, in the order of their numbers.
std::vector<int> best_of(std::vector<int> candidates, const std::vector<double>& ranks, int count) {
  std::ranges::stable_sort(candidates, std::greater(), [&](int candidate) { return ranks[candidate]; });
  candidates.resize(count);
  std::ranges::sort(candidates);
  return candidates;
}

std::vector<int> experts_of_best_groups(const std::vector<double>& ranks, const op::Route& op) {
  const int size = static_cast<int>(ranks.size()) / op.num_groups;
  const int num_terms = std::min(op.scoring == op::Route::Scoring::sigmoid ? 2 : 1, size);
  std::vector<int> groups;
  std::vector<double> group_ranks;
  for (int group = 0; group < op.num_groups; ++group) {
    std::vector<double> own(ranks.begin() + group * size, ranks.begin() + (group + 1) * size);
    std::ranges::sort(own, std::greater());
    groups.push_back(group);
    group_ranks.push_back(std::accumulate(own.begin(), own.begin() + num_terms, 0.0));
  }
  std::vector<int> experts;
  for (const int group : best_of(groups, group_ranks, op.top_groups)) {
    for (int i = 0; i < size; ++i) experts.push_back(group * size + i);
  }
  return experts;
}

}  // namespace

std::vector<Row> split(const Row& x, size_t size) {
  std::vector<Row> parts;
  for (size_t first = 0; first < x.size(); first += size) parts.emplace_back(&x[first], &x[first] + size);
  return parts;
}

Row joined(Row first, const Row& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Row normed(Row x, const Norm& norm) {
  double squares = 0;
  for (const double value : x) squares += value * value;
  const double factor = 1 / std::sqrt(squares / x.size() + norm.epsilon);
  const Row gain = norm.gain.read();
  const Row bias = norm.bias ? norm.bias->read() : Row(x.size());
  for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] * factor * gain[i] + bias[i];
  return x;
}

Row rounded(Row x, const InputQuantization& input) {
  if (input.rotate) rotate_blocks(x);
  float row_scale = 1;
  if (input.kind == InputQuantization::Kind::fixed) {
    for (float& value : x) value = round_to_int8(value / input.scale + input.offset);
  } else {
    row_scale = std::abs(std::ranges::max(x, {}, [](float value) { return std::abs(value); })) / 127;
    for (float& value : x) value = row_scale == 0 ? 0 : round_to_int8(value / row_scale);
  }
  x.push_back(row_scale);
  return x;
}

Row quantized(Row x, const Matrix& matrix) {
  const InputQuantization& input = matrix.format.input;
  if (input.kind == InputQuantization::Kind::none) return x;  // a float expert among integer ones
  if (matrix.input_multipliers) {
    std::ranges::transform(x, matrix.input_multipliers->read(), x.begin(), std::multiplies());
  }
  return rounded(std::move(x), input);
}

Row product(const Row& x, const Matrix& matrix) {
  const MatrixRows rows = matrix.read({0, matrix.outputs});
  const Row weights = dequantize(rows, matrix.format, matrix.inputs);
  Row y(matrix.outputs);
  for (int n = 0; n < matrix.outputs; ++n) {
    double sum = rows.sum_bias.empty() ? 0 : static_cast<double>(rows.sum_bias[n]) * rows.scales[n];
    for (int k = 0; k < matrix.inputs; ++k) sum += double{x[k]} * weights[n * matrix.inputs + k];
    if (matrix.format.input.kind != InputQuantization::Kind::none) sum *= x.back();
    y[n] = sum + (rows.bias.empty() ? 0 : rows.bias[n]);
  }
  return y;
}

Row deinterleaved(const Row& x) {
  Row y(x.size());
  for (size_t i = 0; i < x.size(); ++i) y[i % 2 * x.size() / 2 + i / 2] = x[i];
  return y;
}

Row rotated(Row x, const Row& angles) {
  const size_t half = angles.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const float first = x[i];
    const float second = x[half + i];
    x[i] = first * angles[i] - second * angles[half + i];
    x[half + i] = second * angles[i] + first * angles[half + i];
  }
  return x;
}

Row as_cached(Row x, Element element, const CacheQuantization* int8) {
  if (int8 != nullptr) {
    const Row scale = int8->scale.read();
    const Row offset = int8->offset.read();
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = (round_to_int8(x[i] / scale[i] + offset[i]) - offset[i]) * scale[i];
    }
  } else if (element == Element::bf16) {
    for (float& value : x) value = static_cast<float>(BFloat16(value));
  } else if (element == Element::f16) {
    for (float& value : x) {
      value = static_cast<float>(Float16(std::clamp(value, -Float16::kMax, Float16::kMax)));
    }
  }
  return x;
}

Row attended(const Row& query, float scale, std::span<const Entry* const> entries, size_t offset, int size) {
  std::vector<double> scores;
  for (const Entry* entry : entries) {
    double dot = 0;
    for (size_t i = 0; i < query.size(); ++i) dot += double{query[i]} * entry->keys[offset + i];
    scores.push_back(dot * scale);
  }
  const std::vector<double> weights = softmax(scores);
  Row y(size);
  for (int i = 0; i < size; ++i) {
    double sum = 0;
    for (size_t at = 0; at < entries.size(); ++at) sum += weights[at] * entries[at]->values[offset + i];
    y[i] = sum;
  }
  return y;
}

std::vector<std::pair<int, float>> routed(const Row& logits, const op::Route& op) {
  const bool is_sigmoid = op.scoring == op::Route::Scoring::sigmoid;
  std::vector<double> ranks(logits.begin(), logits.end());
  if (is_sigmoid)
    std::ranges::transform(ranks, ranks.begin(), [](double x) { return 1 / (1 + std::exp(-x)); });
  const std::vector<double> scores = is_sigmoid ? ranks : softmax(ranks);
  if (op.bias) std::ranges::transform(ranks, op.bias->read(), ranks.begin(), std::plus());

  const std::vector<int> experts = best_of(experts_of_best_groups(ranks, op), ranks, op.top_k);
  double total = is_sigmoid ? op::Route::kLeastSigmoidTotal : 0;
  for (const int expert : experts) total += scores[expert];
  std::vector<std::pair<int, float>> routes;
  routes.reserve(experts.size());
  for (const int expert : experts) {
    routes.emplace_back(expert, scores[expert] / (op.renormalize ? total : 1) * op.scale);
  }
  return routes;
}

}  // namespace moraine::scalar
