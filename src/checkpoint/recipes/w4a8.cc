#include <algorithm>
#include <cmath>

#include "base/vectors.h"
#include "checkpoint/read_size.h"
#include "checkpoint/recipes/recipe.h"
#include "checkpoint/recipes/rotated.h"

// A weight's rounding error is multiplied by its input, so four bits do most harm where inputs are large.
// Shrinking those inputs, and growing their weights to match, cuts that harm. There is no text here to find
// them with, but training leaves their traces in the weights.
namespace moraine {
namespace {

// A column that grows more than fivefold coarsens its whole block.
constexpr float kMinNormRatio = 0.2F;
constexpr float kMinPeakRatio = 1.0F / 16;

template <typename Fold>
std::vector<float> fold_columns(const Matrix& matrix, Fold fold) {
  std::vector<float> columns(matrix.inputs);
  const int rows_per_read = ceil_div(kWeightsPerRead, matrix.inputs);
  for (int first = 0; first < matrix.outputs; first += rows_per_read) {
    const Range rows{first, std::min(first + rows_per_read, matrix.outputs)};
    const std::vector<float> weights = dequantize(matrix.read(rows), matrix.format, matrix.inputs);
    for (auto row = weights.begin(); row != weights.end(); row += matrix.inputs) {
      std::transform(columns.begin(), columns.end(), row, columns.begin(), fold);
    }
  }
  return columns;
}

// Values and up projections learn small weights for the large channels of the residual stream.
std::vector<float> multipliers_from_norms(const Matrix& matrix) {
  std::vector<float> columns =
      fold_columns(matrix, [](float sum, float weight) { return sum + weight * weight; });
  const float typical = median(columns);
  for (float& column : columns) {
    column = typical > 0 ? std::max(std::sqrt(column / typical), kMinNormRatio) : 1;
  }
  return columns;
}

// The few neurons with huge activations, which make attention sinks, have huge weights too.
std::vector<float> multipliers_from_peaks(const Matrix& matrix) {
  std::vector<float> columns =
      fold_columns(matrix, [](float peak, float weight) { return std::max(peak, std::abs(weight)); });
  const float typical = median(columns);
  for (float& column : columns) column = column > typical ? std::max(typical / column, kMinPeakRatio) : 1;
  return columns;
}

std::optional<Vector> multipliers(const Matrix& last_part, MatrixRole role) {
  const bool reads_residual = role == MatrixRole::attention_input || role == MatrixRole::mlp_input;
  if (!reads_residual && role != MatrixRole::mlp_output) return std::nullopt;
  const auto compute = reads_residual ? multipliers_from_norms : multipliers_from_peaks;
  return Vector{last_part.name, last_part.inputs, [=] { return compute(last_part); }};
}

// What narrows to a few channels, as keys and values do, loses the most for each byte that four bits save.
// Experts are left out, as they are nearly all of a model's bytes, and so is what is too small to be worth a
// product of its own.
bool is_bottleneck(const Matrix& matrix, MatrixRole role) {
  constexpr int kLeastWideOutputs = 1024;
  constexpr int64_t kLeastWeights = 1 << 16;
  const bool is_projection = role == MatrixRole::attention_input || role == MatrixRole::attention_output ||
                             role == MatrixRole::mlp_input || role == MatrixRole::mlp_output;
  return is_projection && matrix.outputs < kLeastWideOutputs && 2 * matrix.outputs <= matrix.inputs &&
         int64_t{matrix.outputs} * matrix.inputs >= kLeastWeights;
}

// In eight bits it is the embedding too, which takes less memory than a second form. With a large vocabulary,
// reading all of it would slow each step too much.
bool is_small_tied_head(const Matrix& matrix, MatrixRole role) {
  constexpr int kMostTokens = 1 << 16;
  return role == MatrixRole::tied_head && matrix.outputs <= kMostTokens;
}

// Tokenizers number their tokens by frequency, so the first rows get most of the probability.
std::vector<Matrix> head_with_wide_first_rows(const Matrix& head) {
  constexpr int kMaxWideRows = 8192;
  constexpr int kRowMultiple = 64;
  const int num_wide = std::min(kMaxWideRows, head.outputs / 8) / kRowMultiple * kRowMultiple;
  std::vector<Matrix> pieces;
  if (num_wide > 0) pieces.push_back(rotate_and_round(slice_outputs(head, {0, num_wide}), Element::int8));
  pieces.push_back(rotate_and_round(slice_outputs(head, {num_wide, head.outputs}), Element::int4));
  return pieces;
}

}  // namespace

std::vector<Matrix> w4a8(std::vector<Matrix> parts, MatrixRole role) {
  if (role == MatrixRole::latent_head || is_large_gate(parts[0], role) ||
      is_small_tied_head(parts[0], role)) {
    return w8a8_dynamic(std::move(parts), role);
  }
  const std::optional<Vector> shared_multipliers = multipliers(parts.back(), role);
  for (Matrix& part : parts) {
    if (is_bottleneck(part, role) && is_worth_rounding(part)) part = rotate_and_round(part, Element::int8);
  }
  std::vector<Matrix> result;
  for (Matrix& matrix : as_stored(std::move(parts), role)) {
    const bool is_narrow_table = role == MatrixRole::embedding && matrix.format.has_scales();
    if (stays_float(role) || !is_worth_rounding(matrix) || is_narrow_table) {
      result.push_back(std::move(matrix));
    } else if (role == MatrixRole::embedding) {
      result.push_back(rotate_and_round(matrix, Element::int8));
    } else if (is_head(role)) {
      std::ranges::move(head_with_wide_first_rows(matrix), std::back_inserter(result));
    } else {
      result.push_back(rotate_and_round(matrix, Element::int4, shared_multipliers));
    }
  }
  return result;
}

}  // namespace moraine
