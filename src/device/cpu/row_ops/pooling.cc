#include <algorithm>
#include <cmath>

#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {
namespace {

void pool_largest(const Buffer& x, Range rows, float* y) {
  std::copy_n(x.row(rows.begin), x.type.width, y);
  for (int row = rows.begin + 1; row < rows.end; ++row) {
    std::transform(y, y + x.type.width, x.row(row), y,
                   [](float most, float next) { return next > most || std::isnan(next) ? next : most; });
  }
}

}  // namespace

RowOp RowOpBinder::operator()(const op::EmbedPosition& op) const {
  return [op, &weights = context_.weights, y = y_](const RunningStep& step, int row, float*) {
    const int first = step.sequence_of(row).begin;
    weights.unpack(op.table, op.row_of(step.tokens.subspan(first, row + 1 - first)),
                   std::span(y.row(row), y.type.width));
  };
}

RowOp RowOpBinder::operator()(const op::EmbedInput& op) const {
  return [op, &weights = context_.weights, y = y_](const RunningStep& step, int row, float*) {
    const int* given = step.inputs[op.input].row<int>(row);
    weights.unpack(op.table, given != nullptr ? *given : 0, std::span(y.row(row), y.type.width));
  };
}

RowOp RowOpBinder::operator()(const op::PoolSequence& op) const {
  return [mode = op.mode, kernels = kernels_, x = input(0), y = y_](const RunningStep& step, int output,
                                                                    float*) {
    const int first = step.output_rows[output];
    const Range rows{first, step.sequence_of(first).end};
    float* pooled = y.row(output);
    if (mode == PoolingMode::cls || mode == PoolingMode::last_token) {
      std::copy_n(x.row(mode == PoolingMode::cls ? first : rows.end - 1), y.type.width, pooled);
      return;
    }
    if (mode == PoolingMode::max) return pool_largest(x, rows, pooled);

    std::fill_n(pooled, y.type.width, 0.0F);
    double total = 0;
    for (int row = rows.begin; row < rows.end; ++row) {
      const float weight = mode == PoolingMode::weighted_mean ? step.positions[row] + 1 : 1;
      kernels->add_scaled(pooled, x.row(row), weight, y.type.width, pooled);
      total += weight;
    }
    kernels->scale(pooled, 1 / (mode == PoolingMode::mean_sqrt_length ? std::sqrt(total) : total),
                   y.type.width, pooled);
  };
}

}  // namespace moraine::cpu
