#include <array>

#include "device/cpu/spanning_stage.h"

namespace moraine::cpu {
namespace {

// As many panels as the widest register tile takes.
constexpr int kLatentQueriesPerTile = 4 * kPanelWidth;

// Every head of a token reads the same latents, so a tile is any run of one sequence's queries.
class LatentAttentionStage final : public SpanningStage {
 public:
  LatentAttentionStage(const op::LatentAttention& op, const Node& node, const StageContext& context, int rank)
      : SpanningStage(node, context,
                      {.cache_group = context.cache.layer(op.cache).group,
                       .num_heads = 1,
                       .queries_per_token = context[node.inputs[0]].type.width / rank,
                       .queries_per_tile = kLatentQueriesPerTile,
                       .width = rank,
                       .span_length = kLatentsPerSpan,
                       .window = std::numeric_limits<int>::max()}),
        op_(op),
        cache_(context.cache.layer(op_.cache)),
        queries_(context[node.inputs[0]]),
        rotary_queries_(context[node.inputs[1]]),
        outputs_(context[node.outputs[0]]) {}

 private:
  void set_up(const RunningStep& /*step*/, const Tile& tile, float* scratch) const override {
    for (int first = tile.queries.begin; first < tile.queries.end; first += kPanelWidth) {
      const Range queries{first, std::min(first + kPanelWidth, tile.queries.end)};
      float* panel = scratch;
      scratch = pack(queries_, tile, queries, {0, shape().width}, scratch);
      scratch = pack(rotary_queries_, tile, queries, {shape().width, cache_.head_dim}, scratch);
      if (cache_.multiplies_integers) kernels().round_latent_queries(panel, cache_.head_dim);
    }
  }

  // Writes a line of a panel for each of the cache's `channels`, and returns their end.
  float* pack(const Buffer& buffer, const Tile& tile, Range queries, Range channels, float* lines) const {
    const int size = channels.size();
    std::array<const float*, kPanelWidth> heads{};
    for (int i = 0; i < queries.size(); ++i) heads[i] = part_of(buffer, tile, queries.begin + i, size);
    for (int dim = 0; dim < size; ++dim, lines += kPanelWidth) {
      const float scale =
          op_.scale * (cache_.is_scaled() ? cache_.key_scaling.scale[channels.begin + dim] : 1);
      std::fill_n(lines, kPanelWidth, 0.0F);
      for (int i = 0; i < queries.size(); ++i) lines[i] = heads[i][dim] * scale;
    }
    return lines;
  }

  void attend(const RunningStep& step, const Tile& tile, int span, SpanSums sums,
              float* scratch) const override {
    const int num_queries = tile.queries.size();
    std::array<int, kLatentQueriesPerTile> positions{};
    for (int i = 0; i < num_queries; ++i) positions[i] = position_of(step, tile.queries.begin + i);
    const int first = span * kLatentsPerSpan;
    kernels().attend_latents(
        {.cache = cache_,
         .blocks = tile.blocks,
         .positions = {first, std::min(first + kLatentsPerSpan, positions[num_queries - 1] + 1)},
         .num_queries = num_queries,
         .queries = scratch,
         .query_positions = positions.data(),
         .sums = sums,
         .scratch = scratch + kLatentQueriesPerTile * cache_.head_dim});
  }

  void finish(const Tile& tile, SpanSums total) const override {
    for (int i = 0; i < tile.queries.size(); ++i) {
      float* output = part_of(outputs_, tile, tile.queries.begin + i, total.width);
      kernels().scale(total.values(i), 1 / total.total_weight(i), total.width, output);
      if (cache_.is_scaled()) {
        kernels().multiply_each(output, cache_.key_scaling.scale.data(), total.width, output);
      }
    }
  }

  op::LatentAttention op_;
  const CacheLayer& cache_;
  Buffer queries_;
  Buffer rotary_queries_;
  Buffer outputs_;
};

}  // namespace

StagePtr make_stage(const op::LatentAttention& op, const Node& node, const StageContext& context) {
  return std::make_unique<LatentAttentionStage>(op, node, context,
                                                context.graph.caches[op.cache].latent_rank.value());
}

int64_t scratch_floats(const op::LatentAttention& op, const Node& /*node*/, const Graph& graph) {
  const CacheSpec& cache = graph.caches[op.cache];
  return SpanningStage::sums_floats(kLatentQueriesPerTile, cache.latent_rank.value()) +
         kLatentQueriesPerTile * cache.head_dim +
         LatentSpan::scratch_floats(kLatentQueriesPerTile, cache.head_dim);
}

}  // namespace moraine::cpu
