#include "checkpoint/recipes/w8a8_dynamic.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/rotation.h"

namespace moraine {
namespace {

Matrix to_int8(const Matrix& source) {
  Matrix matrix = source;
  matrix.scheme = "W8A8_DYNAMIC";
  matrix.format = {.element = Element::int8,
                   .input = {.kind = InputQuantization::Kind::per_token, .rotate = true}};
  matrix.read = [source](Range range) {
    MatrixRows rows = source.read(range);
    std::vector<float> weights = dequantize(rows, source.format, source.inputs);
    rows.values.resize(weights.size());
    for (int row = 0; row < range.size(); ++row) {
      const std::span output = std::span(weights).subspan(row * source.inputs, source.inputs);
      rotate_blocks(output);
      float largest = 1e-30F;
      for (const float weight : output) largest = std::max(largest, std::abs(weight));
      const float scale = rows.scales.emplace_back(largest / 127);
      std::ranges::transform(output, &rows.values[row * source.inputs], [scale](float weight) {
        return static_cast<std::byte>(std::lrint(weight / scale));
      });
    }
    return rows;
  };
  return matrix;
}

}  // namespace

std::vector<Matrix> w8a8_dynamic(std::vector<Matrix> parts, MatrixRole role) {
  if (role != MatrixRole::router && role != MatrixRole::embedding) {
    for (Matrix& part : parts) {
      if (!part.format.has_scales()) part = to_int8(part);
    }
  }
  return as_stored(std::move(parts), role);
}

}  // namespace moraine
