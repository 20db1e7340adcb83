#pragma once

#include "graph/ops/op.h"

// Caches of plain rows. One with a short window is a history: it lets a token read those just before it,
// whichever step computed them, and it needs no undoing after a rejected draft.
namespace moraine::op {

// x -> nothing. The row of a token that ends an entry becomes that entry.
struct CacheRows {
  static constexpr Traits kTraits{.name = "cache_rows", .needs_every_token = true};
  CacheId cache = 0;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// -> for each lag, the row of so many positions earlier, or zeros before the start
struct RecentRows {
  static constexpr Traits kTraits{.name = "recent_rows", .needs_every_token = true, .reads_cache = true};
  CacheId history = 0;
  std::vector<int> lags;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// -> at the last of every `ratio` positions, the mean of their rows; else zeros.
//
// With a bias, a row is [values, gates], and the mean is weighted in each column by the softmax of gates +
// bias. With an overlap, each of the three has two halves: a row gives its second to its own mean, and its
// first to the next.
struct PoolRows {
  static constexpr Traits kTraits{.name = "pool_rows", .needs_every_token = true, .reads_cache = true};
  CacheId history = 0;
  int ratio = 1;
  std::optional<Vector> bias;  // [position % ratio][gate]
  bool overlaps = false;

  int num_pooled() const { return overlaps ? 2 * ratio : ratio; }

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
