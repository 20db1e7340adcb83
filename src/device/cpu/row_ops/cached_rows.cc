#include <limits>

#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {
namespace {

// Of the sequence that `token` belongs to.
const float* past_row(const CacheLayer& history, const RunningStep& step, int token, int position) {
  const int* blocks = step.caches[history.group].table_of(step.whole->sequence_of(token));
  return reinterpret_cast<const float*>(history.entry(blocks, 0, position));
}

}  // namespace

RowOp RowOpBinder::operator()(const op::CacheRows& op) const {
  return [spec = &context_.graph.caches[op.cache], cache = &context_.cache.layer(op.cache),
          kernels = kernels_, x = input(0)](const RunningStep& step, int row, float*) {
    if (spec->ends_entry(step.positions[row])) {
      kernels->write_rows(*cache, step.caches[cache->group].slots[row], x.row(row));
    }
  };
}

RowOp RowOpBinder::operator()(const op::RecentRows& op) const {
  return
      [&op, history = &context_.cache.layer(op.history), y = y_](const RunningStep& step, int row, float*) {
        float* next = y.row(row);
        for (const int lag : op.lags) {
          const int position = step.positions[row] - lag;
          next = position < 0 ? std::fill_n(next, history->head_dim, 0.0F)
                              : std::copy_n(past_row(*history, step, row, position), history->head_dim, next);
        }
      };
}

RowOp RowOpBinder::operator()(const op::PoolRows& op) const {
  return [&op, bias = op.bias ? context_.weights.vector(*op.bias) : nullptr,
          history = &context_.cache.layer(op.history), kernels = kernels_,
          y = y_](const RunningStep& step, int row, float* scratch) {
    const int width = y.type.width;
    const int end = step.positions[row] + 1;
    std::fill_n(y.row(row), width, 0.0F);
    if (end % op.ratio != 0) return;
    const RunningMean mean{y.row(row), scratch, scratch + width};
    std::fill_n(mean.largest_scores, width, std::numeric_limits<float>::lowest());
    std::fill_n(mean.total_weights, width, 0.0F);
    const int num_gates = history->head_dim / 2;
    for (int position = std::max(end - op.num_pooled(), 0); position < end; ++position) {
      const int column = op.overlaps && position >= end - op.ratio ? width : 0;
      const float* x = past_row(*history, step, row, position) + column;
      if (bias == nullptr) {
        kernels->add_scaled(mean.values, x, 1.0F / op.ratio, width, mean.values);
      } else {
        kernels->pool(x, x + num_gates, bias + position % op.ratio * num_gates + column, width, mean);
      }
    }
  };
}

}  // namespace moraine::cpu
