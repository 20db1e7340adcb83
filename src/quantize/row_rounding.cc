#include "quantize/row_rounding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/floats.h"
#include "base/rounder.h"

namespace moraine {
namespace {

// With 16 steps for a whole row, it pays to clip its largest weights. The scales that are tried run from the
// one that clips nothing down to a third of it, each in a lane of a vector.
using Lanes [[gnu::vector_size(16)]] = float;
constexpr int kNumLanes = 4;
constexpr int kNumClippings = 16;
constexpr float kClippingRatio = 0.93F;
using Clippings = std::array<float, kNumClippings>;
using ClippingLanes = std::array<Lanes, kNumClippings / kNumLanes>;

// So that no reciprocal overflows.
constexpr float kLeastRowScale = 1e-30F;

template <typename Floats>
Floats nearest_int4(Floats steps) {
  const Floats lowest = Floats{} - 8;
  const Floats highest = Floats{} + 7;
  steps = steps > lowest ? steps : lowest;
  steps = steps < highest ? steps : highest;
  return (steps + kRounder) - kRounder;
}

Clippings errors_of(const Clippings& tried, std::span<const float> row, std::span<const float> importance) {
  const auto scales = std::bit_cast<ClippingLanes>(tried);
  ClippingLanes inverses;
  std::ranges::transform(scales, inverses.begin(), [](Lanes scale) { return 1 / scale; });
  ClippingLanes errors{};
  for (size_t k = 0; k < row.size(); ++k) {
#pragma GCC unroll 4
    for (size_t i = 0; i < errors.size(); ++i) {
      const Lanes error = nearest_int4(row[k] * inverses[i]) * scales[i] - row[k];
      errors[i] += error * error * importance[k];
    }
  }
  return std::bit_cast<Clippings>(errors);
}

float best_row_scale(std::span<const float> row, std::span<const float> importance) {
  if (!std::ranges::all_of(row, [](float weight) { return std::isfinite(weight); })) return NAN;
  const auto [lowest, highest] = std::ranges::minmax(row);
  float next = std::max({lowest / -8, highest / 7, kLeastRowScale});
  Clippings scales;
  for (float& scale : scales) {
    scale = static_cast<float>(BFloat16(next));
    next *= kClippingRatio;
  }
  const Clippings errors = errors_of(scales, row, importance);
  return scales[std::ranges::min_element(errors) - errors.begin()];
}

}  // namespace

MatrixRows round_rows_to_int4(std::span<const float> weights, std::span<const float> importance) {
  const size_t inputs = importance.size();
  MatrixRows rows{.values = std::vector<std::byte>(weights.size())};
  for (size_t start = 0; start < weights.size(); start += inputs) {
    const std::span row = weights.subspan(start, inputs);
    const float inverse = 1 / rows.scales.emplace_back(best_row_scale(row, importance));
    std::ranges::transform(row, &rows.values[start], [inverse](float weight) {
      return static_cast<std::byte>(static_cast<int>(nearest_int4(weight * inverse)));
    });
  }
  return rows;
}

}  // namespace moraine
