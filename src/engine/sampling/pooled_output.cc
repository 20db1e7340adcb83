#include "engine/sampling/pooled_output.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/scalar.h"

namespace moraine {
namespace {

std::vector<double> activated(std::vector<double> x, PoolerActivation activation) {
  constexpr double kLeastLength = 1e-12;
  const double length = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
  if (activation == PoolerActivation::softmax) return scalar::softmax(std::move(x));
  for (double& value : x) {
    if (activation == PoolerActivation::normalize) value /= std::max(length, kLeastLength);
    if (activation == PoolerActivation::sigmoid) value = scalar::sigmoid(value);
    if (activation == PoolerActivation::tanh) value = std::tanh(value);
  }
  return x;
}

}  // namespace

void finish_pooling(std::span<const float> row, const PoolingParams& params,
                    const std::optional<PoolingConfig>& config, SampleResult& result) {
  std::vector<double> values;
  if (const std::vector<Token>& labels = params.label_tokens; !labels.empty()) {
    values = {double{row[labels.back()]} - (labels.size() > 1 ? row[labels.front()] : 0)};
  } else {
    const int size = params.dimensions.value_or(config->dimensions.value_or(static_cast<int>(row.size())));
    values.assign(row.begin(), row.begin() + size);
  }
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(static_cast<float>(value)); })) {
    result.error = "the model's outputs are not finite: its weights overflow on this input";
    return;
  }
  if (params.use_activation.value_or(!config || config->uses_activation)) {
    values = activated(std::move(values), config ? config->activation : PoolerActivation::sigmoid);
  }
  result.pooled.assign(values.begin(), values.end());
}

}  // namespace moraine
