#include <array>
#include <atomic>
#include <cmath>

#include "device/cpu/stage.h"

namespace moraine::cpu {
namespace {

// As many panels as the widest register tile takes.
constexpr int kLatentQueriesPerTile = 4 * kPanelWidth;

// From this many on, whole tiles are tasks enough.
constexpr int kEnoughTiles = 128;

// Every head of a token reads the same latents, so a tile is any run of one sequence's queries, by token and
// then by head. Each span of the cache gives a tile sums of its own, which are merged from first to last.
//
// A task is a tile. But a decoding sequence is only a tile or two, so where there are few, a task is one span
// of a tile, and whoever finishes a tile's last one merges them. The arithmetic is the same.
class LatentAttentionStage final : public Stage {
 public:
  LatentAttentionStage(const Node& node, const StageContext& context)
      : op_(std::get<op::LatentAttention>(node.op)),
        kernels_(context.kernels),
        cache_(context.cache.layer(op_.cache)),
        queries_(context[node.inputs[0]]),
        rotary_queries_(context[node.inputs[1]]),
        outputs_(context[node.outputs[0]]),
        shared_(context.shared_scratch),
        rank_(context.graph.caches[op_.cache].latent_rank.value()),
        num_heads_(queries_.type.width / rank_) {
    first_tiles_.reserve(context.num_tokens + 1);
  }

  static int64_t scratch_floats(const CacheSpec& cache) {
    return kLatentQueriesPerTile * (cache.head_dim + 2 * SpanSums::stride(*cache.latent_rank)) +
           LatentSpan::scratch_floats(kLatentQueriesPerTile, cache.head_dim);
  }

  int prepare(Step& step) override {
    first_tiles_.assign(1, 0);
    for (const StepSequence& sequence : step.sequences) {
      first_tiles_.push_back(first_tiles_.back() +
                             ceil_div(sequence.rows.size() * num_heads_, kLatentQueriesPerTile));
    }
    const int num_tiles = first_tiles_.back();
    is_split_ = num_tiles < kEnoughTiles && split_into_spans(step);
    return is_split_ ? first_spans_[num_tiles] : num_tiles;
  }

  void run(const Step& step, int task, float* scratch) const override {
    is_split_ ? run_span(step, task, scratch) : run_tile(step, task, scratch);
  }

 private:
  struct Tile {
    const int* blocks;
    Range queries;  // row * heads + head
    int num_latents;

    int num_spans() const { return ceil_div(num_latents, kLatentsPerSpan); }
  };

  // A thread's scratch, with a tile's queries in it.
  struct Workspace {
    const float* queries;
    std::array<int, kLatentQueriesPerTile> positions;
    SpanSums total;
    SpanSums next;
    float* rest;
  };

  Tile tile_at(const Step& step, int tile) const {
    const auto index = std::ranges::upper_bound(first_tiles_, tile) - first_tiles_.begin() - 1;
    const StepSequence& sequence = step.sequences[index];
    const int first = sequence.rows.begin * num_heads_ + (tile - first_tiles_[index]) * kLatentQueriesPerTile;
    const int end = std::min(first + kLatentQueriesPerTile, sequence.rows.end * num_heads_);
    return {sequence.blocks.data(), {first, end}, step.positions[(end - 1) / num_heads_] + 1};
  }

  // False if the sums of all the spans do not fit the shared scratch.
  bool split_into_spans(const Step& step) {
    int most_queries = 0;
    for (int index = 0; index < first_tiles_.back(); ++index) {
      const Tile tile = tile_at(step, index);
      most_queries = std::max(most_queries, tile.queries.size());
      first_spans_[index + 1] = first_spans_[index] + tile.num_spans();
      num_unfinished_[index].store(tile.num_spans(), std::memory_order_relaxed);
    }
    floats_per_span_ = most_queries * SpanSums::stride(rank_);
    return first_spans_[first_tiles_.back()] * floats_per_span_ <= std::ssize(shared_);
  }

  void run_tile(const Step& step, int index, float* scratch) const {
    const Tile tile = tile_at(step, index);
    const Workspace workspace = set_up(step, tile, scratch);
    attend(tile, 0, workspace, workspace.total);
    for (int span = 1; span < tile.num_spans(); ++span) {
      attend(tile, span, workspace, workspace.next);
      merge(tile, workspace.total, workspace.next);
    }
    finish(tile, workspace.total);
  }

  void run_span(const Step& step, int task, float* scratch) const {
    const std::span firsts = std::span(first_spans_).first(first_tiles_.back());
    const auto index = static_cast<int>(std::ranges::upper_bound(firsts, task) - firsts.begin()) - 1;
    const Tile tile = tile_at(step, index);
    const auto sums_of = [&](int span) {
      return SpanSums{&shared_[(firsts[index] + span) * floats_per_span_], rank_};
    };
    attend(tile, task - firsts[index], set_up(step, tile, scratch), sums_of(task - firsts[index]));
    if (--num_unfinished_[index] > 0) return;
    for (int span = 1; span < tile.num_spans(); ++span) merge(tile, sums_of(0), sums_of(span));
    finish(tile, sums_of(0));
  }

  Workspace set_up(const Step& step, const Tile& tile, float* scratch) const {
    const int dim = cache_.head_dim;
    float* sums = scratch + kLatentQueriesPerTile * dim;
    const int64_t sums_size = kLatentQueriesPerTile * SpanSums::stride(rank_);
    Workspace workspace{scratch, {}, {sums, rank_}, {sums + sums_size, rank_}, sums + 2 * sums_size};
    for (int query = 0; query < tile.queries.size(); ++query) {
      workspace.positions[query] = step.positions[(tile.queries.begin + query) / num_heads_];
    }
    for (int first = tile.queries.begin; first < tile.queries.end; first += kPanelWidth) {
      const Range queries{first, std::min(first + kPanelWidth, tile.queries.end)};
      scratch = pack(queries_, queries, rank_, scratch);
      scratch = pack(rotary_queries_, queries, dim - rank_, scratch);
    }
    return workspace;
  }

  float* head_of(const Buffer& buffer, int query, int size) const {
    return buffer.row(query / num_heads_) + query % num_heads_ * size;
  }

  // Writes `size` lines of a panel, and returns their end.
  float* pack(const Buffer& buffer, Range queries, int size, float* lines) const {
    std::array<const float*, kPanelWidth> heads{};
    for (int i = 0; i < queries.size(); ++i) heads[i] = head_of(buffer, queries.begin + i, size);
    const float scale = op_.scale;
    for (int dim = 0; dim < size; ++dim, lines += kPanelWidth) {
      std::fill_n(lines, kPanelWidth, 0.0F);
      for (int i = 0; i < queries.size(); ++i) lines[i] = heads[i][dim] * scale;
    }
    return lines;
  }

  void attend(const Tile& tile, int span, const Workspace& workspace, SpanSums sums) const {
    const int first = span * kLatentsPerSpan;
    kernels_.attend_latents({.cache = cache_,
                             .blocks = tile.blocks,
                             .positions = {first, std::min(first + kLatentsPerSpan, tile.num_latents)},
                             .num_queries = tile.queries.size(),
                             .queries = workspace.queries,
                             .query_positions = workspace.positions.data(),
                             .sums = sums,
                             .scratch = workspace.rest});
  }

  // A span of which a query sees nothing has factors of exactly 1 and 0, and changes none of its bits.
  void merge(const Tile& tile, SpanSums total, SpanSums next) const {
    for (int query = 0; query < tile.queries.size(); ++query) {
      const float largest = std::max(total.largest_score(query), next.largest_score(query));
      const float kept = std::exp(total.largest_score(query) - largest);
      const float added = std::exp(next.largest_score(query) - largest);
      if (kept != 1) kernels_.scale(total.latents(query), kept, rank_, total.latents(query));
      kernels_.add_scaled(total.latents(query), next.latents(query), added, rank_, total.latents(query));
      total.total_weight(query) = total.total_weight(query) * kept + next.total_weight(query) * added;
      total.largest_score(query) = largest;
    }
  }

  void finish(const Tile& tile, SpanSums total) const {
    for (int query = 0; query < tile.queries.size(); ++query) {
      kernels_.scale(total.latents(query), 1 / total.total_weight(query), rank_,
                     head_of(outputs_, tile.queries.begin + query, rank_));
    }
  }

  op::LatentAttention op_;
  const Kernels& kernels_;
  const CacheLayer& cache_;
  Buffer queries_;
  Buffer rotary_queries_;
  Buffer outputs_;
  std::span<float> shared_;
  int rank_;
  int num_heads_;

  // Of this step.
  std::vector<int> first_tiles_;  // of each sequence, and the total
  bool is_split_ = false;
  std::array<int, kEnoughTiles> first_spans_{};  // of each tile, and the total
  mutable std::array<std::atomic<int>, kEnoughTiles> num_unfinished_{};
  int64_t floats_per_span_ = 0;
};

}  // namespace

std::unique_ptr<Stage> make_latent_attention_stage(const Node& node, const StageContext& context) {
  return std::make_unique<LatentAttentionStage>(node, context);
}

int64_t latent_attention_scratch_floats(const Graph& graph, const Node& node) {
  return LatentAttentionStage::scratch_floats(graph.caches[std::get<op::LatentAttention>(node.op).cache]);
}

}  // namespace moraine::cpu
