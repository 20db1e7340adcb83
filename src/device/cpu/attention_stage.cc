#include "device/cpu/spanning_stage.h"

namespace moraine::cpu {
namespace {

constexpr int kQueriesPerTile = KeySpan::kMaxQueries;

int64_t floats_of_queries(int dim) { return kQueriesPerTile * KeySpan::scratch_floats_per_query(dim); }

// A tile is a run of the queries of one sequence that share a key/value head, so each key is read once for
// all of them.
class AttentionStage final : public SpanningStage {
 public:
  AttentionStage(const Node& node, const StageContext& context, const op::Attention& op,
                 const CacheLayer& cache)
      : SpanningStage(
            node, context,
            {.cache_group = cache.group,
             .num_heads = cache.num_heads,
             .queries_per_token = context[node.inputs[0]].type.width / (cache.num_heads * cache.head_dim),
             .queries_per_tile = kQueriesPerTile,
             .width = cache.head_dim,
             .span_length = KeySpan::kLength,
             .window = context.graph.caches[op.cache].window.value_or(std::numeric_limits<int>::max())}),
        scale_(op.scale),
        sinks_(op.sinks ? context.weights.vector(*op.sinks) : nullptr),
        cache_(cache),
        queries_(context[node.inputs[0]]),
        outputs_(context[node.outputs[0]]) {}

 private:
  void set_up(const RunningStep& /*step*/, const Tile& tile, float* scratch) const override {
    const int dim = cache_.head_dim;
    for (int query = tile.queries.begin; query < tile.queries.end; ++query) {
      kernels().scale(part_of(queries_, tile, query, dim), scale_, dim, scratch);
      // The offsets of int8 keys shift all of a query's scores alike, which the softmax does not see.
      if (cache_.is_scaled()) {
        kernels().multiply_each(scratch, &cache_.key_scaling.scale[tile.head * dim], dim, scratch);
      }
      if (cache_.has_steps) kernels().round_query(scratch, dim);
      scratch += KeySpan::scratch_floats_per_query(dim);
    }
  }

  void attend(const RunningStep& step, const Tile& tile, int span, SpanSums sums,
              float* scratch) const override {
    std::array<int, kQueriesPerTile> positions;
    for (int i = 0; i < tile.queries.size(); ++i) positions[i] = position_of(step, tile.queries.begin + i);
    kernels().attend({.cache = cache_,
                      .blocks = tile.blocks,
                      .head = tile.head,
                      .first_key = span * KeySpan::kLength,
                      .window = shape().window,
                      .query_positions = std::span(positions).first(tile.queries.size()),
                      .sums = sums,
                      .scratch = scratch,
                      .workspace = scratch + floats_of_queries(cache_.head_dim)});
  }

  void finish(const Tile& tile, SpanSums total) const override {
    const int dim = cache_.head_dim;
    for (int i = 0; i < tile.queries.size(); ++i) {
      float* output = part_of(outputs_, tile, tile.queries.begin + i, dim);
      const float factor = inverse_weight(total, i, sink_of(tile, tile.queries.begin + i));
      kernels().scale(total.values(i), factor, dim, output);
      if (!cache_.is_scaled()) continue;
      const float share = sinks_ != nullptr ? factor * total.total_weight(i) : 1;
      kernels().add_scaled(output, &cache_.value_scaling.offset[tile.head * dim], -share, dim, output);
      kernels().multiply_each(output, &cache_.value_scaling.scale[tile.head * dim], dim, output);
    }
  }

  // A sink has to shift with the scores.
  std::optional<float> sink_of(const Tile& tile, int query) const {
    if (sinks_ == nullptr) return std::nullopt;
    const int dim = cache_.head_dim;
    const float* x = part_of(queries_, tile, query, dim);
    const CacheLayer::Scaling& keys = cache_.key_scaling;
    float shift = 0;
    for (int i = 0; cache_.element == Element::int8 && i < dim; ++i) {
      shift += x[i] * keys.scale[tile.head * dim + i] * keys.offset[tile.head * dim + i];
    }
    return sinks_[head_of(tile, query)] + scale_ * shift;
  }

  float scale_;
  const float* sinks_;
  const CacheLayer& cache_;
  Buffer queries_;
  Buffer outputs_;
};

}  // namespace

StagePtr make_stage(const op::Attention& op, const Node& node, const StageContext& context) {
  return std::make_unique<AttentionStage>(node, context, op, context.cache.layer(op.cache));
}

int64_t scratch_floats(const op::Attention& op, const Node& /*node*/, const Graph& graph) {
  const int dim = graph.caches[op.cache].head_dim;
  return SpanningStage::sums_floats(kQueriesPerTile, dim) + floats_of_queries(dim) +
         KeySpan::kWorkspaceFloats;
}

}  // namespace moraine::cpu
