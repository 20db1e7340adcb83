#include <array>
#include <atomic>
#include <ranges>

#include "device/cpu/stage.h"
#include "device/cpu/top_scores.h"

namespace moraine::cpu {
namespace {

// A task is a token. But where there are few, it is a part of a token's keys, and whoever finishes the last
// part selects. A key's score is the same either way.
class SelectStage final : public Stage {
 public:
  SelectStage(const op::SelectKeys& op, const Node& node, const StageContext& context)
      : op_(op),
        spec_(context.graph.caches[op.cache]),
        cache_(context.cache.layer(op.cache)),
        kernels_(context.kernels),
        shared_(context.shared_scratch),
        queries_(context[node.inputs[0]]),
        selection_(context[node.outputs[0]]) {
    if (node.inputs.size() == 2) weights_ = context[node.inputs[1]];
  }

  int prepare(RunningStep& step) override {
    const int num_tokens = step.num_rows(Rows::tokens);
    if (num_tokens == 0) return 0;
    most_keys_ = round_up(count_keys(std::ranges::max(step.positions)), RowSpan::kLength);
    const bool splits = num_tokens < kEnoughTokens && most_keys_ > op_.top_k &&
                        int64_t{num_tokens} * most_keys_ <= std::ssize(shared_);
    num_parts_ = splits ? ceil_div(most_keys_, kKeysPerPart) : 1;
    for (int token = 0; splits && token < num_tokens; ++token) {
      num_unfinished_[token].store(num_parts_, std::memory_order_relaxed);
    }
    return num_tokens * num_parts_;
  }

  void run(const RunningStep& step, int task, float* scratch) const override {
    const auto [token, part] = std::div(task, num_parts_);
    const int position = step.positions[token];
    const int num_keys = count_keys(position);
    if (num_keys <= op_.top_k) {
      if (part == 0) write(std::views::iota(0, num_keys), position, token);
      return;
    }
    TopScores best(op_.top_k, scratch + scoring_floats(spec_, num_queries()));
    if (num_parts_ == 1) {
      score(step, token, {0, num_keys}, scratch, [&](std::span<const float> scores) { best.add(scores); });
    } else {
      float* all = &shared_[int64_t{token} * most_keys_];
      float* next = all + part * kKeysPerPart;
      score(step, token, overlap(Range{part, part + 1} * kKeysPerPart, {0, num_keys}), scratch,
            [&](std::span<const float> scores) { next = std::ranges::copy(scores, next).out; });
      if (--num_unfinished_[token] > 0) return;
      best.add({all, all + num_keys});
    }
    write(best.indices(), position, token);
  }

  static int64_t scoring_floats(const CacheSpec& spec, int num_queries) {
    return RowSpan::query_floats(num_queries, spec.head_dim) + RowSpan::scratch_floats(num_queries);
  }

 private:
  static constexpr int kEnoughTokens = 64;
  static constexpr int kKeysPerPart = 8 * RowSpan::kLength;

  int count_keys(int position) const { return spec_.visible_entries(position).end; }
  int num_queries() const { return queries_.type.width / spec_.head_dim; }

  void score(const RunningStep& step, int token, Range keys, float* scratch, const auto& take) const {
    const int dim = spec_.head_dim;
    const int64_t query_floats = RowSpan::query_floats(num_queries(), dim);
    std::fill_n(scratch, query_floats, 0.0F);
    for (int i = 0; i < num_queries(); ++i) {
      float* query = scratch + i * RowSpan::query_stride(dim);
      std::copy_n(queries_.row(token) + i * dim, dim, query);
      if (cache_.is_scaled()) kernels_.multiply_each(query, cache_.key_scaling.scale.data(), dim, query);
    }
    const int* blocks = step.caches[cache_.group].table_of(step.whole->sequence_of(token));
    RowSpan span{cache_, dim, num_queries(), scratch, scratch + query_floats};
    std::array<float, RowSpan::kLength> scores;
    for (int first = keys.begin; first < keys.end; first += RowSpan::kLength) {
      span.find_rows(blocks, 0, keys.end - first, [first](int i) { return first + i; });
      kernels_.score_index_keys(span, weights_ ? weights_->row(token) : nullptr, scores.data());
      take(std::span(scores).first(span.num_rows));
    }
  }

  void write(const auto& keys, int position, int token) const {
    const int each = op_.gives_positions ? spec_.compress_ratio : 1;
    int* next = selection_.row<int>(token);
    for (const int key : keys) {
      for (int i = 0; i < each; ++i) *next++ = key * each + i;
    }
    for (int tail = count_keys(position) * each; op_.with_tail && tail <= position; ++tail) *next++ = tail;
    std::fill(next, selection_.row<int>(token) + selection_.type.width, -1);
  }

  const op::SelectKeys& op_;
  const CacheSpec& spec_;
  const CacheLayer& cache_;
  const Kernels& kernels_;
  std::span<float> shared_;
  Buffer queries_;
  std::optional<Buffer> weights_;
  Buffer selection_;

  // Of this step.
  int most_keys_ = 0;
  int num_parts_ = 1;
  mutable std::array<std::atomic<int>, kEnoughTokens> num_unfinished_{};
};

}  // namespace

StagePtr make_stage(const op::SelectKeys& op, const Node& node, const StageContext& context) {
  return std::make_unique<SelectStage>(op, node, context);
}

int64_t scratch_floats(const op::SelectKeys& op, const Node& node, const Graph& graph) {
  const CacheSpec& spec = graph.caches[op.cache];
  return SelectStage::scoring_floats(spec, graph.type(node.inputs[0]).width / spec.head_dim) +
         TopScores::scratch_floats(op.top_k);
}

}  // namespace moraine::cpu
