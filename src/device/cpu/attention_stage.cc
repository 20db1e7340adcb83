#include "device/cpu/stage.h"

namespace moraine::cpu {
namespace {

// Enough to pay for reading a span of keys, and few enough that their scores stay near the L1 cache.
constexpr int kQueriesPerTile = 48;

// A task is a tile of one sequence's tokens, with all the query heads that share one key/value head.
class AttentionStage final : public Stage {
 public:
  AttentionStage(const Node& node, const StageContext& context)
      : op_(std::get<op::Attention>(node.op)),
        kernels_(context.kernels),
        cache_(context.cache.layer(op_.cache)),
        queries_(context[node.inputs[0]]),
        outputs_(context[node.outputs[0]]),
        queries_per_token_(queries_.type.width / (cache_.num_heads * cache_.head_dim)),
        tokens_per_tile_(std::max(1, kQueriesPerTile / queries_per_token_)) {
    first_tiles_.reserve(context.num_tokens + 1);
  }

  int prepare(Step& step) override {
    first_tiles_.assign(1, 0);
    for (const StepSequence& sequence : step.sequences) {
      first_tiles_.push_back(first_tiles_.back() + ceil_div(sequence.rows.size(), tokens_per_tile_));
    }
    return first_tiles_.back() * cache_.num_heads;
  }

  // Heads are the outer loop: they cost the same, so equal shares of the tasks are equal shares of the work.
  void run(const Step& step, int task, float* scratch) const override {
    const int head = task / first_tiles_.back();
    const int tile = task % first_tiles_.back();
    const auto index = std::ranges::upper_bound(first_tiles_, tile) - first_tiles_.begin() - 1;
    const StepSequence& sequence = step.sequences[index];
    const int row = sequence.rows.begin + (tile - first_tiles_[index]) * tokens_per_tile_;
    const int num_tokens = std::min(tokens_per_tile_, sequence.rows.end - row);
    const int column = head * queries_per_token_ * cache_.head_dim;
    kernels_.attend({.cache = cache_,
                     .blocks = sequence.blocks.data(),
                     .head = head,
                     .queries_per_token = queries_per_token_,
                     .positions = {step.positions[row], step.positions[row] + num_tokens},
                     .window = op_.window.value_or(std::numeric_limits<int>::max()),
                     .scale = op_.scale,
                     .queries = queries_.row(row) + column,
                     .outputs = outputs_.row(row) + column,
                     .token_stride = queries_.float_stride(),
                     .scratch = scratch});
  }

 private:
  op::Attention op_;
  const Kernels& kernels_;
  const CacheLayer& cache_;
  Buffer queries_;
  Buffer outputs_;
  int queries_per_token_;
  int tokens_per_tile_;
  std::vector<int> first_tiles_;  // of each sequence in this step, and the total
};

}  // namespace

std::unique_ptr<Stage> make_attention_stage(const Node& node, const StageContext& context) {
  return std::make_unique<AttentionStage>(node, context);
}

int64_t attention_scratch_floats(const Graph& graph, const Node& node) {
  const CacheSpec& cache = graph.caches[std::get<op::Attention>(node.op).cache];
  const int64_t queries = std::max(kQueriesPerTile, graph.type(node.inputs[0]).width / cache.width());
  return queries * AttentionTile::scratch_floats_per_query(cache.head_dim);
}

}  // namespace moraine::cpu
