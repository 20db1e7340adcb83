#include "graph/scalar.h"

#include <algorithm>
#include <cmath>
#include <numbers>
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

// Each group's integers are multiplied by its scale again, so the row's is 1.
Row rounded_by_groups(const Row& x, int group_size) {
  Row y;
  for (size_t first = 0; first < x.size(); first += group_size) {
    const std::span group = std::span(x).subspan(first, std::min<size_t>(group_size, x.size() - first));
    const double length = std::sqrt(std::inner_product(group.begin(), group.end(), group.begin(), 0.0));
    const auto scale =
        static_cast<float>(BFloat16(static_cast<float>(length / InputQuantization::kInputLength)));
    for (const float value : group) y.push_back(scale == 0 ? 0 : std::nearbyint(value / scale) * scale);
  }
  y.push_back(1);
  return y;
}

Row convolved(const std::vector<Row>& inputs, const Row& taps) {
  Row y(inputs.back().size());
  for (size_t channel = 0; channel < y.size(); ++channel) {
    double sum = 0;
    for (size_t tap = 0; tap < inputs.size(); ++tap) {
      sum += double{inputs[tap][channel]} * taps[tap * y.size() + channel];
    }
    y[channel] = sum * sigmoid(sum);
  }
  return y;
}

std::vector<double> of_unit_length(const float* x, int size) {
  std::vector<double> y(x, x + size);
  const double squares = std::inner_product(y.begin(), y.end(), y.begin(), 0.0);
  for (double& value : y) value /= std::sqrt(squares + op::GatedDelta::kLengthEpsilon);
  return y;
}

}  // namespace

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double gelu(double x, const op::Gelu& op) {
  if (!op.by_tanh) return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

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
  const double mean = norm.centered ? std::accumulate(x.begin(), x.end(), 0.0) / x.size() : 0;
  double squares = 0;
  for (const double value : x) squares += (value - mean) * (value - mean);
  const double factor = 1 / std::sqrt(squares / x.size() + norm.epsilon);
  const Row gain = norm.gain.read();
  const Row bias = norm.bias ? norm.bias->read() : Row(x.size());
  for (size_t i = 0; i < x.size(); ++i) x[i] = (x[i] - mean) * factor * gain[i] + bias[i];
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
  if (input.kind == InputQuantization::Kind::per_group) return rounded_by_groups(x, matrix.format.group_size);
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

Row as_cached(Row x, Element element, const CacheQuantization* scaling) {
  const Row scale = scaling != nullptr ? scaling->scale.read() : Row(x.size(), 1);
  const Row offset = scaling != nullptr ? scaling->offset.read() : Row(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    float held = x[i] / scale[i] + offset[i];
    if (element == Element::int8) held = round_to_int8(held);
    if (element == Element::bf16) held = static_cast<float>(BFloat16(held));
    if (element == Element::f16) held = static_cast<float>(Float16(held));
    x[i] = (held - offset[i]) * scale[i];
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

Row delta_step(const Row& projected, const Row& head_gates, const op::GatedDelta& op, const StateSpec& spec,
               DeltaState& state) {
  const int key_width = op.num_key_heads * spec.key_dim;
  const int num_channels = 2 * key_width + spec.num_heads * spec.value_dim;
  state.matrices.resize(spec.num_heads, std::vector<double>(spec.key_dim * spec.value_dim));
  state.inputs.resize(spec.num_taps - 1, Row(num_channels));
  state.inputs.emplace_back(projected.begin(), projected.begin() + num_channels);
  const Row mixed = convolved(state.inputs, op.taps.read());
  state.inputs.erase(state.inputs.begin());

  Row y;
  for (int head = 0; head < spec.num_heads; ++head) {
    const int first_key = head / (spec.num_heads / op.num_key_heads) * spec.key_dim;
    const std::vector<double> query = of_unit_length(&mixed[first_key], spec.key_dim);
    const std::vector<double> key = of_unit_length(&mixed[key_width + first_key], spec.key_dim);
    const double a = double{head_gates[spec.num_heads + head]} + op.step_biases.read()[head];
    const double decay = std::pow(sigmoid(-a), std::exp(double{op.log_rates.read()[head]}));
    for (double& entry : state.matrices[head]) entry *= decay;

    Row output;
    for (int v = 0; v < spec.value_dim; ++v) {
      double* column = &state.matrices[head][v];
      double error = mixed[2 * key_width + head * spec.value_dim + v];
      for (int k = 0; k < spec.key_dim; ++k) error -= column[k * spec.value_dim] * key[k];
      double sum = 0;
      for (int k = 0; k < spec.key_dim; ++k) {
        column[k * spec.value_dim] += key[k] * error * sigmoid(head_gates[head]);
        sum += column[k * spec.value_dim] * query[k];
      }
      output.push_back(sum / std::sqrt(spec.key_dim));
    }
    y = joined(std::move(y), normed(output, op.norm));
  }
  for (size_t i = 0; i < y.size(); ++i) {
    y[i] *= projected[num_channels + i] * sigmoid(projected[num_channels + i]);
  }
  return y;
}

std::vector<std::pair<int, float>> routed(const Row& logits, const op::Route& op) {
  const bool is_sigmoid = op.scoring == op::Route::Scoring::sigmoid;
  std::vector<double> ranks(logits.begin(), logits.end());
  if (is_sigmoid) std::ranges::transform(ranks, ranks.begin(), sigmoid);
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
