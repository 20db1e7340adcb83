#pragma once

#include "graph/ops/op.h"

// Attention over a few entries of a long cache, which a much cheaper indexer selects.
namespace moraine::op {

// queries, and perhaps a weight for each -> selection: the `top_k` visible keys with the highest sums of
// weight * relu(query . key). Of two equal sums the earlier key wins.
struct SelectKeys {
  static constexpr Traits kTraits{.name = "select_keys", .needs_every_token = true, .reads_cache = true};
  CacheId cache = 0;
  int top_k = 1;

  // If the keys are compressed and attention is not: it selects the positions that each key was made of, and
  // then those that have no key yet.
  bool gives_positions = false;
  bool with_tail = false;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// queries, and perhaps a selection -> attention over the visible rows of the caches together. Of the last
// cache, a selection leaves only those that it names. A key is the start of a row. A query that sees none
// gets zeros.
struct SparseAttention {
  static constexpr Traits kTraits{.name = "sparse_attention", .needs_every_token = true, .reads_cache = true};
  static constexpr int kMaxCaches = 2;

  std::vector<CacheId> caches;
  int key_dim = 0;
  Range value_columns;  // of a row; they may be among the key's
  float scale = 1;
  std::optional<Vector> sinks;  // as in Attention

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
