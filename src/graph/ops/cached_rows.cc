#include "graph/ops/cached_rows.h"

#include <algorithm>

#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

// Returns the width of its rows.
int expect_history(const Operands& in, CacheId history, int num_positions) {
  const CacheSpec& spec = in.rows_cache(history);
  if (!spec.is_exact || spec.num_heads != 1) in.reject("a history is one head of fp32");
  in.expect_at_most("the number of positions", num_positions, spec.window.value_or(0));
  return spec.width();
}

int pooled_width(const PoolRows& op, int row_width) {
  return row_width / (op.bias ? 2 : 1) / (op.overlaps ? 2 : 1);
}

}  // namespace

ValueTypes CacheRows::infer(const Operands& in) const {
  in.expect("the width", in.floats(0).width, in.rows_cache(cache).width());
  return {{.width = 0}};
}

Row CacheRows::evaluate(Evaluation& at) const {
  if (at.graph().caches[cache].ends_entry(at.position())) at.write_cache(cache, {at.input(0), at.input(0)});
  return {};
}

ValueTypes RecentRows::infer(const Operands& in) const {
  return {{.width = static_cast<int>(lags.size()) * expect_history(in, history, std::ranges::max(lags) + 1)}};
}

Row RecentRows::evaluate(Evaluation& at) const {
  const Row zeros(at.graph().caches[history].width());
  Row y;
  for (const int lag : lags) {
    y = scalar::joined(std::move(y),
                       lag > at.position() ? zeros : at.cached(history, at.position() - lag).keys);
  }
  return y;
}

ValueTypes PoolRows::infer(const Operands& in) const {
  const int width = expect_history(in, history, num_pooled());
  if (overlaps && !bias) in.reject("only gated rows overlap");
  if (bias) {
    in.expect_multiple("the width of a row", width, overlaps ? 4 : 2);
    in.expect_size(*bias, ratio * width / 2);
  }
  return {{.width = pooled_width(*this, width)}};
}

Row PoolRows::evaluate(Evaluation& at) const {
  const int row_width = at.graph().caches[history].width();
  const int end = at.position() + 1;
  Row y(pooled_width(*this, row_width));
  if (end % ratio != 0) return y;
  const Row biases = bias ? bias->read() : Row();
  for (size_t i = 0; i < y.size(); ++i) {
    std::vector<double> gates;
    std::vector<std::span<const float>> values;
    for (int position = std::max(end - num_pooled(), 0); position < end; ++position) {
      const Row& row = at.cached(history, position).keys;
      const size_t column = overlaps && position >= end - ratio ? y.size() + i : i;
      gates.push_back(
          bias ? double{row[row_width / 2 + column]} + biases[position % ratio * row_width / 2 + column] : 0);
      values.emplace_back(&row[column], 1);
    }
    y[i] = scalar::attended(std::move(gates), values, 1)[0];
  }
  return y;
}

}  // namespace moraine::op
