#include "device/cpu/spanning_stage.h"

namespace moraine::cpu {
namespace {

constexpr int kMostSparseQueries = 64;

// A tile must not run into the next token, which has a selection of its own.
int sparse_queries_per_tile(int queries_per_token) {
  int count = std::min(queries_per_token, kMostSparseQueries);
  while (queries_per_token % count != 0) --count;
  return count;
}

// Spans cut the list of rows that a token reads, cache by cache. That list is the token's own, so its bits
// depend on no other.
class SparseAttentionStage final : public SpanningStage {
 public:
  SparseAttentionStage(const op::SparseAttention& op, const Node& node, const StageContext& context,
                       int per_token)
      : SpanningStage(node, context,
                      {.cache_group = context.cache.layer(op.caches[0]).group,
                       .num_heads = context.cache.layer(op.caches[0]).num_heads,
                       .queries_per_token = per_token,
                       .queries_per_tile = sparse_queries_per_tile(per_token),
                       .width = op.value_columns.size()}),
        op_(op),
        specs_(context.graph.caches),
        cache_(context.cache),
        sinks_(op.sinks ? context.weights.vector(*op.sinks) : nullptr),
        queries_(context[node.inputs[0]]),
        outputs_(context[node.outputs[0]]) {
    if (node.inputs.size() == 2) selection_ = context[node.inputs[1]];
  }

 private:
  // Those of one cache that a token reads.
  struct Entries {
    Range range;
    const int* selection = nullptr;  // if set, the range is of this

    int num_spans() const { return ceil_div(range.size(), RowSpan::kLength); }
  };

  int num_caches() const { return static_cast<int>(op_.caches.size()); }
  int64_t query_floats() const { return RowSpan::query_floats(shape().queries_per_tile, op_.key_dim); }

  Entries entries_of(const RunningStep& step, int query, int index) const {
    if (!selection_ || index + 1 < num_caches()) {
      return {specs_[op_.caches[index]].visible_entries(position_of(step, query))};
    }
    const int* first = selection_->row<int>(query / shape().queries_per_token);
    const int* end =
        std::partition_point(first, first + selection_->type.width, [](int entry) { return entry >= 0; });
    return {{0, static_cast<int>(end - first)}, first};
  }

  Range spans_of(const RunningStep& step, Range queries) const override {
    int count = 0;
    for (int index = 0; index < num_caches(); ++index) {
      count += entries_of(step, queries.begin, index).num_spans();
    }
    return {0, std::max(count, 1)};
  }

  // Once for each cache, with its scales.
  void set_up(const RunningStep& /*step*/, const Tile& tile, float* scratch) const override {
    std::fill_n(scratch, num_caches() * query_floats(), 0.0F);
    for (int index = 0; index < num_caches(); ++index) {
      const CacheLayer& cache = cache_.layer(op_.caches[index]);
      for (int i = 0; i < tile.queries.size(); ++i) {
        float* query = scratch + index * query_floats() + i * RowSpan::query_stride(op_.key_dim);
        kernels().scale(part_of(queries_, tile, tile.queries.begin + i, op_.key_dim), op_.scale, op_.key_dim,
                        query);
        if (!cache.is_scaled()) continue;
        kernels().multiply_each(query, &cache.key_scaling.scale[tile.head * cache.head_dim], op_.key_dim,
                                query);
      }
    }
  }

  void attend(const RunningStep& step, const Tile& tile, int span, SpanSums sums,
              float* scratch) const override {
    for (int index = 0; index < num_caches(); ++index) {
      Entries entries = entries_of(step, tile.queries.begin, index);
      if (span < entries.num_spans()) {
        entries.range.begin += span * RowSpan::kLength;
        return attend_from(step, tile, index, entries, sums, scratch);
      }
      span -= entries.num_spans();
    }
    for (int i = 0; i < tile.queries.size(); ++i) {  // the token sees nothing
      std::fill_n(sums.values(i), sums.width, 0.0F);
      sums.largest_score(i) = 0;
      sums.total_weight(i) = 1;
    }
  }

  void attend_from(const RunningStep& step, const Tile& tile, int index, Entries entries, SpanSums sums,
                   float* scratch) const {
    const CacheLayer& cache = cache_.layer(op_.caches[index]);
    RowSpan span{cache, op_.key_dim, tile.queries.size(), scratch + index * query_floats(),
                 scratch + num_caches() * query_floats()};
    span.find_rows(step.caches[cache.group].table_of(tile.sequence), tile.head, entries.range.size(),
                   [&](int i) {
                     return entries.selection != nullptr ? entries.selection[entries.range.begin + i]
                                                         : entries.range.begin + i;
                   });
    kernels().attend_rows(span, op_.value_columns.begin, sums);
    for (int i = 0; cache.is_scaled() && i < tile.queries.size(); ++i) {
      const float* scales = &cache.key_scaling.scale[tile.head * cache.head_dim + op_.value_columns.begin];
      kernels().multiply_each(sums.values(i), scales, sums.width, sums.values(i));
    }
  }

  void finish(const Tile& tile, SpanSums total) const override {
    for (int i = 0; i < tile.queries.size(); ++i) {
      const int query = tile.queries.begin + i;
      const auto sink = sinks_ != nullptr ? std::optional(sinks_[head_of(tile, query)]) : std::nullopt;
      kernels().scale(total.values(i), inverse_weight(total, i, sink), total.width,
                      part_of(outputs_, tile, query, total.width));
    }
  }

  const op::SparseAttention& op_;
  std::span<const CacheSpec> specs_;
  const KvCache& cache_;
  const float* sinks_;
  Buffer queries_;
  std::optional<Buffer> selection_;
  Buffer outputs_;
};

}  // namespace

StagePtr make_stage(const op::SparseAttention& op, const Node& node, const StageContext& context) {
  const int num_heads = context[node.inputs[0]].type.width / op.key_dim;
  return std::make_unique<SparseAttentionStage>(op, node, context,
                                                num_heads / context.cache.layer(op.caches[0]).num_heads);
}

int64_t scratch_floats(const op::SparseAttention& op, const Node& /*node*/, const Graph& /*graph*/) {
  return SpanningStage::sums_floats(kMostSparseQueries, op.value_columns.size()) +
         std::ssize(op.caches) * RowSpan::query_floats(kMostSparseQueries, op.key_dim) +
         RowSpan::scratch_floats(kMostSparseQueries);
}

}  // namespace moraine::cpu
