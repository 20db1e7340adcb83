#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"

// What layers keep of a sequence in plain rows, and how they read the last few.
namespace moraine {

// Rows on their way into a cache, with a bound for each column; see cache_scales.h.
struct BoundedRows {
  Value rows;
  Vector bounds;

  static BoundedRows normed(GraphBuilder& graph, Value x, const Norm& norm);
  BoundedRows rotated(GraphBuilder& graph, const op::Rotate& rotation, Value angles) const;
};

// `shape` says what it may: the number of heads, a window or a compress ratio.
CacheId cache_rows(GraphBuilder& graph, const BoundedRows& x, CacheSpec shape = {});

// As op::RecentRows.
Value recent_rows(GraphBuilder& graph, Value x, std::vector<int> lags);

// As op::PoolRows. A `bias` has a row for each position of a pool.
Value pooled_rows(GraphBuilder& graph, Value x, int ratio, const std::optional<Matrix>& bias = std::nullopt,
                  bool overlaps = false);

// The angles that a pool of `ratio` positions is rotated by, at the last of them: those of the first.
inline Value angles_of_pools(GraphBuilder& graph, Value angles, int ratio) {
  return recent_rows(graph, angles, {ratio - 1});
}

}  // namespace moraine
