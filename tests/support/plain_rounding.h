#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "checkpoint/recipes/recipe.h"

// The plainest quantisation there is: one scale for each row, and the nearest step. What it costs a model is
// the measure for what any other may.
namespace moraine::testing {

// The mean square of the difference, over that of `expected`.
inline double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  for (size_t i = 0; i < expected.size(); ++i) error += std::pow(actual.at(i) - expected[i], 2);
  return error / std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0);
}

inline std::vector<float> weights_of(const Matrix& matrix) {
  return dequantize(matrix.read({0, matrix.outputs}), matrix.format, matrix.inputs);
}

inline Matrix rounded_plainly(const Matrix& source, Element element) {
  const float most = element == Element::int4 ? 7 : 127;
  const auto read = [source, most](Range range) {
    const MatrixRows stored = source.read(range);
    const std::vector<float> weights = dequantize(stored, source.format, source.inputs);
    MatrixRows rows{.bias = stored.bias};
    for (int row = 0; row < range.size(); ++row) {
      const std::span own = std::span(weights).subspan(row * source.inputs, source.inputs);
      const auto [low, high] = std::ranges::minmax(own);
      const float scale = rows.scales.emplace_back(std::max({-low, high, 1e-30F}) / most);
      for (const float weight : own) {
        rows.values.push_back(static_cast<std::byte>(std::lrint(weight / scale)));
      }
    }
    return rows;
  };
  return {source.name,
          "plain",
          source.outputs,
          source.inputs,
          {.element = element, .input = {InputQuantization::Kind::per_token}},
          read};
}

inline double plain_weight_error(const Matrix& source, Element element) {
  return relative_error(weights_of(rounded_plainly(source, element)), weights_of(source));
}

inline Recipe plain_rounding(Element element) {
  return [element](std::vector<Matrix> parts, MatrixRole role) {
    for (Matrix& part : parts) {
      if (!stays_float(role) && role != MatrixRole::embedding) part = rounded_plainly(part, element);
    }
    return as_stored(std::move(parts), role);
  };
}

// The relative error of the token that lies `share` of the way from the best to the worst. Any rounding sends
// some of the worst to other experts or keys.
inline double error_quantile(const std::vector<std::vector<float>>& logits,
                             const std::vector<std::vector<float>>& exact, double share) {
  std::vector<double> errors(exact.size());
  std::ranges::transform(logits, exact, errors.begin(), relative_error);
  std::ranges::sort(errors);
  return errors[static_cast<size_t>(share * static_cast<double>(errors.size()))];
}

}  // namespace moraine::testing
