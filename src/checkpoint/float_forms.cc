#include "checkpoint/float_forms.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "base/vectors.h"

namespace moraine {
namespace {

// A fixed quantisation's offset is folded into the sum_bias, along with the layer's own bias.
std::vector<float> unfolded_bias(const MatrixRows& rows, const Matrix& matrix) {
  std::vector<float> bias = rows.bias;
  if (rows.sum_bias.empty()) return bias;
  bias.resize(rows.sum_bias.size());
  const auto* values = reinterpret_cast<const int8_t*>(rows.values.data());
  for (size_t row = 0; row < bias.size(); ++row, values += matrix.inputs) {
    const double sum = std::accumulate(values, values + matrix.inputs, 0.0);
    bias[row] +=
        static_cast<float>((rows.sum_bias[row] + matrix.format.input.offset * sum) * rows.scales[row]);
  }
  return bias;
}

std::vector<float> in_usual_order(const std::vector<float>& weights, const std::vector<int>& columns) {
  std::vector<float> ordered(weights.size());
  for (size_t row = 0; row < weights.size(); row += columns.size()) {
    for (size_t k = 0; k < columns.size(); ++k) ordered[row + columns[k]] = weights[row + k];
  }
  return ordered;
}

Matrix dequantized(const Matrix& matrix) {
  const auto read = [matrix](Range range) {
    const MatrixRows rows = matrix.read(range);
    std::vector<float> weights = dequantize(rows, matrix.format, matrix.inputs);
    for (float& weight : weights) weight /= matrix.format.input.scale;
    if (matrix.format.input.order) weights = in_usual_order(weights, *matrix.format.input.order.columns);
    return MatrixRows{.values = to_bytes(weights), .bias = unfolded_bias(rows, matrix)};
  };
  return {matrix.name, "F32", matrix.outputs, matrix.inputs, {Element::f32}, read, {}, matrix.lora_terms};
}

// A column runs through the whole matrix, and a thread asks for a few at a time. So it keeps the last matrix.
const MatrixRows& all_rows(const std::shared_ptr<const Matrix>& matrix) {
  thread_local std::weak_ptr<const Matrix> owner;
  thread_local MatrixRows rows;
  if (owner.lock() != matrix) {
    rows = matrix->read({0, matrix->outputs});
    owner = matrix;
  }
  return rows;
}

template <size_t kBytes>
std::vector<std::byte> columns_of(const std::shared_ptr<const Matrix>& matrix, Range columns) {
  constexpr int64_t kRowsAtOnce = 8;  // which stay in the L1 cache however far apart they lie
  const std::byte* rows = all_rows(matrix).values.data();
  const int64_t num_rows = matrix->outputs;
  const int64_t width = matrix->inputs;
  std::vector<std::byte> values(kBytes * columns.size() * num_rows);
  for (int64_t first = 0; first < num_rows; first += kRowsAtOnce) {
    const int64_t end = std::min(first + kRowsAtOnce, num_rows);
    for (int column = columns.begin; column < columns.end; ++column) {
      std::byte* to = values.data() + (column - columns.begin) * num_rows * kBytes;
      for (int64_t row = first; row < end; ++row) {
        std::memcpy(to + row * kBytes, rows + (row * width + column) * kBytes, kBytes);
      }
    }
  }
  return values;
}

}  // namespace

Matrix with_float_inputs(Matrix matrix) {
  InputQuantization& input = matrix.format.input;
  if (input.kind == InputQuantization::Kind::per_block) input.kind = InputQuantization::Kind::none;
  return input == InputQuantization() ? std::move(matrix) : dequantized(matrix);
}

Matrix transposed(const Matrix& matrix) {
  if (matrix.format.has_scales() || matrix.format.input.order) return transposed(dequantized(matrix));
  const auto gather = matrix.format.element == Element::f32 ? columns_of<4> : columns_of<2>;
  const auto read = [source = std::make_shared<const Matrix>(matrix), gather](Range range) {
    return MatrixRows{.values = gather(source, range)};
  };
  std::vector<LoraTerm> terms = matrix.lora_terms;
  for (LoraTerm& term : terms) {
    term = {term.lora_id, transposed(term.b), transposed(term.a), term.first_input, term.first_output};
  }
  return {matrix.name, matrix.scheme, matrix.inputs, matrix.outputs, matrix.format, read, {}, terms};
}

Matrix transposed_blocks(const Matrix& matrix) {
  const auto read = [source = std::make_shared<const Matrix>(matrix)](Range range) {
    const int side = source->format.group_size;
    const int64_t num_groups = source->format.num_groups(source->inputs);
    const std::vector<float>& scales = all_rows(source).scales;
    MatrixRows rows{.values = columns_of<1>(source, range)};
    for (int column = range.begin; column < range.end; ++column) {
      for (int row = 0; row < source->outputs; row += side) {
        rows.scales.push_back(scales[row * num_groups + column / side]);
      }
    }
    return rows;
  };
  return {matrix.name, matrix.scheme, matrix.inputs, matrix.outputs, matrix.format, read};
}

bool is_copy(const Matrix& a, const Matrix& b) {
  constexpr int kRowsAtOnce = 16;
  if (a.format != b.format || (a.format.has_scales() && a.format.element != Element::blocks)) return false;
  try {
    for (int first = 0; first < a.outputs; first += kRowsAtOnce) {
      const Range rows{first, std::min(first + kRowsAtOnce, a.outputs)};
      if (a.read(rows).values != b.read(rows).values) return false;
    }
  } catch (const Error&) {
    return false;  // one is a stand-in, and among the problems already
  }
  return true;
}

}  // namespace moraine
