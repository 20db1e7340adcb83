#include <algorithm>
#include <cmath>

#include "base/rounder.h"
#include "base/vectors.h"
#include "checkpoint/recipes/recipe.h"

namespace moraine {
namespace {

constexpr int kInt16GroupSize = InputQuantization::kMaxGroupSize;

// Returns the scale, which is not finite if a weight is not.
float round_group_to_int16(std::span<const float> weights, int16_t* values) {
  double squares = 0;
  float largest = 0;
  for (const float weight : weights) {
    squares += double{weight} * weight;
    largest = std::max(largest, std::abs(weight));
  }
  const float scale =
      std::max<float>(std::sqrt(squares) / InputQuantization::kWeightLength, largest / INT16_MAX);
  if (!std::isnormal(scale)) return scale;
  for (const float weight : weights) {
    *values++ = static_cast<int16_t>(weight / scale + kRounder - kRounder);
  }
  return scale;
}

Matrix in_int16(const Matrix& source) {
  const auto read = [source](Range range) {
    MatrixRows rows = source.read(range);
    const std::vector<float> weights = dequantize(rows, source.format, source.inputs);
    std::vector<int16_t> values(weights.size());
    for (size_t first = 0, size = 0; first < weights.size(); first += size) {
      size = std::min<size_t>(kInt16GroupSize, source.inputs - first % source.inputs);
      rows.scales.push_back(round_group_to_int16(std::span(weights).subspan(first, size), &values[first]));
    }
    rows.values = to_bytes(values);
    return rows;
  };
  const MatrixFormat format{.element = Element::int16,
                            .group_size = kInt16GroupSize,
                            .input = {InputQuantization::Kind::per_group}};
  return {source.name, "W16A16", source.outputs, source.inputs, format, read};
}

}  // namespace

Recipe with_int16_encoder(Recipe recipe) {
  return [recipe = std::move(recipe)](std::vector<Matrix> parts, MatrixRole role) {
    parts = recipe(std::move(parts), role);
    for (Matrix& part : parts) {
      const bool is_narrow = part.format.element == Element::bf16 || part.format.element == Element::f16;
      const bool is_float = is_narrow || part.format.element == Element::f32;
      if ((role == MatrixRole::encoder && is_narrow) || (role == MatrixRole::text_encoder && is_float)) {
        part = in_int16(part);
      }
    }
    return parts;
  };
}

}  // namespace moraine
