#include "checkpoint/int16_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <future>
#include <numeric>

#include "base/rounder.h"
#include "base/vectors.h"

namespace moraine {
namespace {

constexpr int kInt16GroupSize = InputQuantization::kMaxGroupSize;

// It is not finite if a weight is not. Whole groups and separate lanes let the compiler use vectors.
float int16_scale_of(const std::array<float, kInt16GroupSize>& weights) {
  constexpr int kNumLanes = 16;
  std::array<float, kNumLanes> squares{};
  std::array<float, kNumLanes> largest{};
  for (int first = 0; first < kInt16GroupSize; first += kNumLanes) {
    for (int lane = 0; lane < kNumLanes; ++lane) {
      squares[lane] += weights[first + lane] * weights[first + lane];
      largest[lane] = std::max(std::abs(weights[first + lane]), largest[lane]);
    }
  }
  return std::max(
      std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0F)) / InputQuantization::kWeightLength,
      std::ranges::max(largest) / INT16_MAX);
}

// Returns the scale.
float round_group_to_int16(std::span<const float> group, std::byte* values) {
  std::array<float, kInt16GroupSize> weights;
  std::fill(std::ranges::copy(group, weights.begin()).out, weights.end(), 0.0F);
  const float scale = int16_scale_of(weights);
  const float factor = std::isnormal(scale) ? 1 / scale : 0;
  std::array<uint16_t, kInt16GroupSize> codes;
  for (int k = 0; k < kInt16GroupSize; ++k) {
    codes[k] = static_cast<uint16_t>(std::bit_cast<uint32_t>(weights[k] * factor + kRounder));
  }
  std::memcpy(values, codes.data(), group.size() * sizeof(int16_t));
  return scale;
}

// Adds the binary exponents of a row. A zero counts as the row's mean.
void add_exponents(std::span<const float> row, std::span<int> sums) {
  const auto exponent_of = [](float weight) {
    return static_cast<int>(std::bit_cast<uint32_t>(weight) >> 23 & 0xff);
  };
  int total = 0;
  int count = 0;
  for (const float weight : row) {
    total += exponent_of(weight);
    count += exponent_of(weight) > 0 ? 1 : 0;
  }
  const int mean = total / std::max(count, 1);
  for (size_t k = 0; k < row.size(); ++k) sums[k] += exponent_of(row[k]) > 0 ? exponent_of(row[k]) : mean;
}

// Geometric means over a few runs of rows, with a median near 1.
std::vector<float> sample_column_sizes(const Matrix& matrix) {
  constexpr int kNumRuns = 16;
  constexpr int kRowsPerRun = 2;
  constexpr int kMostOctaves = 48;
  std::vector<int> sums(matrix.inputs);
  int num_rows = 0;
  for (int run = 0; run < kNumRuns; ++run) {
    const Range part = share({0, matrix.outputs}, run, kNumRuns);
    const Range rows{part.begin, std::min(part.begin + kRowsPerRun, part.end)};
    if (rows.size() == 0) continue;
    const std::vector<float> weights = dequantize(matrix.read(rows), matrix.format, matrix.inputs);
    for (size_t first = 0; first < weights.size(); first += sums.size(), ++num_rows) {
      add_exponents(std::span(weights).subspan(first, sums.size()), sums);
    }
  }
  // The median moves when a column is scaled, so it sets only whole octaves, and the first column the rest.
  const int typical = static_cast<int>(median({sums.begin(), sums.end()}));
  const int origin = typical - (typical - sums[0]) % num_rows;
  std::vector<float> sizes;
  for (const int sum : sums) {
    const int above_least =
        std::clamp(sum - origin + kMostOctaves * num_rows, 0, 2 * kMostOctaves * num_rows);
    const auto [octaves, rest] = std::div(above_least, num_rows);
    sizes.push_back(
        std::ldexp(1 + static_cast<float>(rest) / static_cast<float>(num_rows), octaves - kMostOctaves));
  }
  return sizes;
}

}  // namespace

MatrixFormat int16_format() {
  return {.element = Element::int16,
          .group_size = kInt16GroupSize,
          .input = {InputQuantization::Kind::per_group}};
}

bool awaits_int16(const MatrixFormat& format) {
  return format.input.kind == InputQuantization::Kind::per_group && format.element != Element::int16;
}

MatrixRows read_in_int16(const Matrix& matrix, Range outputs) {
  const int inputs = matrix.inputs;
  MatrixRows rows = matrix.read(outputs);
  std::vector<float> weights = dequantize(rows, matrix.format, inputs);
  if (matrix.input_multipliers) {
    const std::vector<float> multipliers = matrix.input_multipliers->read();
    for (auto row = weights.begin(); row != weights.end(); row += inputs) {
      std::transform(row, row + inputs, multipliers.begin(), row, std::divides());
    }
  }
  rows.values.resize(weights.size() * sizeof(int16_t));
  for (size_t first = 0, size = 0; first < weights.size(); first += size) {
    size = std::min<size_t>(kInt16GroupSize, inputs - first % inputs);
    rows.scales.push_back(
        round_group_to_int16(std::span(weights).subspan(first, size), &rows.values[first * sizeof(int16_t)]));
  }
  return rows;
}

MatrixFormat format_as_multiplied(const Matrix& matrix) {
  return awaits_int16(matrix.format) ? int16_format() : matrix.format;
}

MatrixRows read_as_multiplied(const Matrix& matrix, Range outputs) {
  return awaits_int16(matrix.format) ? read_in_int16(matrix, outputs) : matrix.read(outputs);
}

Vector column_sizes(const Matrix& matrix) {
  const std::shared_future sizes = std::async(std::launch::deferred, sample_column_sizes, matrix).share();
  return {matrix.name, matrix.inputs, [sizes] { return sizes.get(); }};
}

}  // namespace moraine
