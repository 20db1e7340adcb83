#include "layers/cached_rows.h"

#include <algorithm>

#include "layers/cache_scales.h"

namespace moraine {
namespace {

// Each length of window is a cache group, so short histories share one.
constexpr int kLeastHistory = 16;

CacheId remember(GraphBuilder& graph, Value x, int num_positions) {
  const CacheId history = graph.add_cache({.num_heads = 1,
                                           .head_dim = graph.width(x),
                                           .window = std::max(num_positions, kLeastHistory),
                                           .holds_rows = true,
                                           .is_exact = true});
  graph.apply(op::CacheRows{history}, x);
  return history;
}

}  // namespace

BoundedRows BoundedRows::normed(GraphBuilder& graph, Value x, const Norm& norm) {
  return {graph.apply(op::GroupNorm{norm, norm.gain.size}, x),
          bounds_of(norm, graph.width(x) / norm.gain.size)};
}

BoundedRows BoundedRows::rotated(GraphBuilder& graph, const op::Rotate& rotation, Value angles) const {
  return {graph.apply(rotation, rows, angles), rotated_bounds(bounds, rotation, graph.width(angles))};
}

CacheId cache_rows(GraphBuilder& graph, const BoundedRows& x, CacheSpec shape) {
  const CacheQuantization scales = narrow_scales(x.bounds);
  shape.num_heads = std::max(shape.num_heads, 1);
  shape.head_dim = graph.width(x.rows) / shape.num_heads;
  shape.narrow = {{scales, scales}};
  shape.holds_rows = true;
  const CacheId cache = graph.add_cache(std::move(shape));
  graph.apply(op::CacheRows{cache}, x.rows);
  return cache;
}

Value recent_rows(GraphBuilder& graph, Value x, std::vector<int> lags) {
  const CacheId history = remember(graph, x, std::ranges::max(lags) + 1);
  return graph.apply(op::RecentRows{history, std::move(lags)});
}

Value pooled_rows(GraphBuilder& graph, Value x, int ratio, const std::optional<Matrix>& bias, bool overlaps) {
  op::PoolRows pool{.ratio = ratio, .overlaps = overlaps};
  pool.history = remember(graph, x, pool.num_pooled());
  if (bias) {
    pool.bias = {bias->name, bias->outputs * bias->inputs, [matrix = *bias] {
                   return dequantize(matrix.read({0, matrix.outputs}), matrix.format, matrix.inputs);
                 }};
  }
  return graph.apply(std::move(pool));
}

}  // namespace moraine
