#include "device/ascend/simulator/operators/product.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace moraine::simulator {
namespace {

constexpr uint32_t kTop19Bits = 0xffffe000;

void reduce_precision(Precision precision, std::span<float> values) {
  if (precision == Precision::fp16) round_to(ACL_FLOAT16, values);
  if (precision != Precision::hf32) return;
  for (float& value : values) {
    if (std::isfinite(value)) {
      value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & kTop19Bits);
    }
  }
}

// Widens a few columns of the matrix at a time, so that they stay in the cache while all rows pass.
template <class Sum, class T>
std::vector<Sum> multiply_by_panels(const std::vector<T>& rows, int64_t m, const Tensor& matrix,
                                    const auto& adjust) {
  const int64_t depth = matrix[0];
  const int64_t n = matrix[1];
  std::vector<Sum> sums(m * n);
  if (sums.empty() || depth == 0) return sums;
  const bool by_columns = matrix.strides[0] == 1;
  const int64_t most = by_columns ? 8 : 32;
  const int64_t size = size_of(matrix.type);
  const std::byte* bytes = matrix.bytes();
  std::vector<T> panel(most * depth);
  std::vector<T> across(most);
  for (int64_t first = 0; first < n; first += most) {
    const int64_t count = std::min(most, n - first);
    const std::byte* corner = bytes + first * matrix.strides[1] * size;
    for (int64_t j = 0; by_columns && j < count; ++j) {
      widen(matrix.type, corner + j * matrix.strides[1] * size, 1, std::span(&panel[j * depth], depth));
    }
    for (int64_t k = 0; !by_columns && k < depth; ++k) {
      widen(matrix.type, corner + k * matrix.strides[0] * size, matrix.strides[1],
            std::span(across).first(count));
      for (int64_t j = 0; j < count; ++j) panel[j * depth + k] = across[j];
    }
    adjust(panel);
    dot_rows(rows.data(), m, panel.data(), count, depth, &sums[first], n);
  }
  return sums;
}

}  // namespace

Floats multiply(Floats rows, int64_t m, const Tensor& matrix, Precision precision) {
  reduce_precision(precision, rows);
  return multiply_by_panels<float>(rows, m, matrix,
                                   [&](Floats& panel) { reduce_precision(precision, panel); });
}

Ints multiply_int8(const Floats& rows, int64_t m, const Tensor& matrix) {
  return multiply_by_panels<int64_t>(std::vector<int16_t>(rows.begin(), rows.end()), m, matrix, [](auto&) {});
}

Floats Dequantization::operator()(const Ints& sums, int64_t n) const {
  Floats scales;
  if (is_float(scale.type)) {
    scales = scale.broadcast_to({n}).floats();
  } else {
    for (const int64_t word : scale.broadcast_to({n}).ints()) {
      scales.push_back(
          std::bit_cast<float>(static_cast<uint32_t>(word) & (has_19_bit_scale ? kTop19Bits : ~0U)));
    }
  }
  const Ints early_bias = bias.type == ACL_INT32 ? bias.ints() : Ints(n);
  const Floats late_bias = is_float(bias.type) ? bias.floats() : Floats(n);
  Floats values(sums.size());
  for (size_t start = 0; start < sums.size(); start += n) {
    const float row_scale = row_scales.empty() ? 1 : row_scales[start / n];
    for (int64_t j = 0; j < n; ++j) {
      const auto sum = static_cast<int32_t>(sums[start + j] + early_bias[j]);
      values[start + j] = static_cast<float>(sum) * scales[j] * row_scale + late_bias[j];
    }
  }
  return values;
}

Ints group_ends(const Tensor& group_list, bool holds_counts, int64_t rows) {
  Ints ends = group_list.indices(rows + 1);
  int64_t previous = 0;
  for (int64_t& end : ends) {
    if (holds_counts) end += previous;
    REQUIRE(end >= previous, "groupList must not decrease, but ", end, " follows ", previous);
    previous = end;
  }
  REQUIRE(previous <= rows, "groupList counts ", previous, " rows, and x has ", rows);
  return ends;
}

}  // namespace moraine::simulator
