#include "graph/ops/sparse_attention.h"

#include <algorithm>
#include <numeric>

#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

std::vector<const CacheEntry*> attended_entries(const SparseAttention& op, const Evaluation& at) {
  std::vector<const CacheEntry*> entries;
  for (const CacheId cache : op.caches) {
    if (cache == op.caches.back() && at.num_inputs() == 2) {
      for (const float entry : at.input(1)) entries.push_back(&at.cached(cache, static_cast<int>(entry)));
    } else {
      std::ranges::copy(at.visible_entries(cache), std::back_inserter(entries));
    }
  }
  return entries;
}

}  // namespace

ValueTypes SelectKeys::infer(const Operands& in) const {
  const CacheSpec& spec = in.rows_cache(cache);
  if (spec.window || spec.num_heads != 1) in.reject("index keys have one head and no window");
  if (with_tail && !gives_positions) in.reject("only positions have a tail");
  in.expect_multiple("the width", in.floats(0).width, spec.head_dim);
  if (in.size() == 2) {
    in.expect("the number of weights", in.floats(1).width, in.floats(0).width / spec.head_dim);
  }
  const int each = gives_positions ? spec.compress_ratio : 1;
  return {{.kind = ValueType::Kind::selection, .width = top_k * each + (with_tail ? each - 1 : 0)}};
}

Row SelectKeys::evaluate(Evaluation& at) const {
  const CacheSpec& spec = at.graph().caches[cache];
  const std::vector<Row> queries = scalar::split(at.input(0), spec.head_dim);
  const Row weights = at.num_inputs() == 2 ? at.input(1) : Row(queries.size(), 1);
  std::vector<double> sums;
  for (const CacheEntry* key : at.visible_entries(cache)) {
    double& sum = sums.emplace_back();
    for (size_t i = 0; i < queries.size(); ++i) {
      sum += weights[i] * std::max(scalar::dot(queries[i], key->keys), 0.0);
    }
  }
  std::vector<int> keys(sums.size());
  std::iota(keys.begin(), keys.end(), 0);

  const int each = gives_positions ? spec.compress_ratio : 1;
  Row selection;
  for (const int key : scalar::best_of(keys, sums, std::min<size_t>(top_k, keys.size()))) {
    for (int i = 0; i < each; ++i) selection.push_back(key * each + i);
  }
  for (int position = std::ssize(keys) * each; with_tail && position <= at.position(); ++position) {
    selection.push_back(position);
  }
  return selection;
}

ValueTypes SparseAttention::infer(const Operands& in) const {
  in.expect_at_most("the number of caches", std::ssize(caches), kMaxCaches);
  const CacheSpec& first = in.rows_cache(caches[0]);
  for (const CacheId cache : caches) {
    in.expect("the number of cached heads", in.rows_cache(cache).num_heads, first.num_heads);
    in.expect_at_most("the size of a key", key_dim, in.rows_cache(cache).head_dim);
    in.expect_at_most("the end of a value", value_columns.end, in.rows_cache(cache).head_dim);
  }
  in.expect_multiple("the width", in.floats(0).width, first.num_heads * key_dim);
  if (in.size() == 2) in.of_kind(1, ValueType::Kind::selection);
  const int num_heads = in.floats(0).width / key_dim;
  if (sinks) in.expect_size(*sinks, num_heads);
  return {{.width = num_heads * value_columns.size()}};
}

Row SparseAttention::evaluate(Evaluation& at) const {
  const std::vector<const CacheEntry*> entries = attended_entries(*this, at);
  const std::vector<Row> queries = scalar::split(at.input(0), key_dim);
  const int num_cached_heads = at.graph().caches[caches[0]].num_heads;
  Row y;
  for (size_t head = 0; head < queries.size(); ++head) {
    std::vector<double> scores;
    std::vector<std::span<const float>> values;
    for (const CacheEntry* entry : entries) {
      const size_t row_size = entry->keys.size() / num_cached_heads;
      const auto row = std::span(entry->keys).subspan(head * num_cached_heads / queries.size() * row_size);
      scores.push_back(scalar::dot(queries[head], row) * scale);
      values.push_back(row.subspan(value_columns.begin));
    }
    const auto sink = sinks ? std::optional(sinks->read()[head]) : std::nullopt;
    y = scalar::joined(std::move(y), scalar::attended(std::move(scores), values, value_columns.size(), sink));
  }
  return y;
}

}  // namespace moraine::op
