#include "graph/scalar.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/floats.h"
#include "checkpoint/blocks/coded_rows.h"
#include "checkpoint/int16_weights.h"
#include "checkpoint/rotation.h"

namespace moraine::scalar {
namespace {

float round_to_int8(float x) { return std::clamp(std::nearbyint(x), -128.0F, 127.0F); }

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

// Likewise.
Row rounded_by_blocks(Row x, int block_size) {
  const auto largest_of = [](std::span<const float> values) {
    return std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
  };
  const float least = largest_of(x) * InputQuantization::kLeastBlockShare;
  for (size_t first = 0; first < x.size(); first += block_size) {
    const std::span block = std::span(x).subspan(first, block_size);
    const float scale = std::max(largest_of(block), least) / 127;
    for (float& value : block) value = scale == 0 ? 0 : std::nearbyint(value / scale) * scale;
  }
  x.push_back(1);
  return x;
}

}  // namespace

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double dot(std::span<const float> x, std::span<const float> y) {
  double sum = 0;
  for (size_t i = 0; i < x.size(); ++i) sum += double{x[i]} * y[i];
  return sum;
}

std::vector<double> softmax(std::vector<double> x) {
  const double largest = std::ranges::max(x);
  for (double& value : x) value = std::exp(value - largest);
  const double total = std::accumulate(x.begin(), x.end(), 0.0);
  for (double& value : x) value /= total;
  return x;
}

std::vector<int> best_of(std::vector<int> candidates, const std::vector<double>& ranks, int count) {
  std::ranges::stable_sort(candidates, std::greater(), [&](int candidate) { return ranks[candidate]; });
  candidates.resize(count);
  std::ranges::sort(candidates);
  return candidates;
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

Row attended(std::vector<double> scores, std::span<const std::span<const float>> rows, int size,
             std::optional<float> sink) {
  Row y(size);
  if (rows.empty()) return y;
  if (sink) scores.push_back(*sink);
  const std::vector<double> weights = softmax(std::move(scores));
  for (int i = 0; i < size; ++i) {
    double sum = 0;
    for (size_t row = 0; row < rows.size(); ++row) sum += weights[row] * rows[row][i];
    y[i] = sum;
  }
  return y;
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
  if (input.order) {
    std::ranges::transform(*input.order.columns, x.begin(),
                           [given = x](int column) { return given[column]; });
  }
  if (input.kind == InputQuantization::Kind::none) return x;
  if (input.kind == InputQuantization::Kind::per_block) {
    const int block_size = coding_of(matrix.format, matrix.inputs)->block_size;
    return rounded_by_blocks(std::move(x), std::min(block_size, InputQuantization::kMaxBlockSize));
  }
  if (matrix.input_multipliers) {
    std::ranges::transform(x, matrix.input_multipliers->read(), x.begin(), std::multiplies());
  }
  if (input.kind == InputQuantization::Kind::per_group) return rounded_by_groups(x, matrix.format.group_size);
  return rounded(std::move(x), input);
}

Row product(const Row& x, const Matrix& matrix) {
  const MatrixRows rows = read_as_multiplied(matrix, {0, matrix.outputs});
  const Row weights = dequantize(rows, format_as_multiplied(matrix), matrix.inputs);
  Row y(matrix.outputs);
  for (int n = 0; n < matrix.outputs; ++n) {
    double sum = rows.sum_bias.empty() ? 0 : static_cast<double>(rows.sum_bias[n]) * rows.scales[n];
    for (int k = 0; k < matrix.inputs; ++k) sum += double{x[k]} * weights[n * matrix.inputs + k];
    if (matrix.format.input.kind != InputQuantization::Kind::none) sum *= x.back();
    y[n] = sum + (rows.bias.empty() ? 0 : rows.bias[n]);
  }
  return y;
}

Row looked_up(const Matrix& table, int row) {
  Row embedding = dequantize(table.read({row, row + 1}), table.format, table.inputs);
  if (table.format.input.rotate) rotate_blocks(embedding);
  return embedding;
}

Row as_cached(Row x, Element element, const CacheQuantization* scaling) {
  const Row scale = scaling != nullptr ? scaling->scale.read() : Row(x.size(), 1);
  const Row offset = scaling != nullptr ? scaling->offset.read() : Row(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    float held = x[i] / scale[i] + offset[i];
    if (element == Element::int8) held = round_to_int8(held);
    if (element == Element::bf16) held = static_cast<float>(BFloat16(held));
    if (element == Element::f16) held = static_cast<float>(Float16(held));
    if (element == Element::fp8 && held != 0) {
      const float step = std::ldexp(1.0F, std::max(std::ilogb(held), -6) - 3);
      held = std::clamp(std::nearbyint(held / step) * step, -448.0F, 448.0F);
    }
    x[i] = (held - offset[i]) * scale[i];
  }
  return x;
}

Row as_cached_in_steps(Row x, int head_dim, const CacheQuantization* scaling) {
  const Row scale = scaling != nullptr ? scaling->scale.read() : Row(x.size(), 1);
  for (size_t first = 0; first < x.size(); first += head_dim) {
    float largest = 0;
    for (size_t i = first; i < first + head_dim; ++i) largest = std::max(largest, std::abs(x[i] / scale[i]));
    const float step = largest == 0 ? 1 : largest / 127;
    for (size_t i = first; i < first + head_dim; ++i) {
      x[i] = round_to_int8(x[i] / scale[i] / step) * step * scale[i];
    }
  }
  return x;
}

}  // namespace moraine::scalar
