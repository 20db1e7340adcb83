#include "device/cpu/spanning_stage.h"

#include <algorithm>
#include <cmath>

#include "graph/unwanted_columns.h"

namespace moraine::cpu {

SpanningStage::SpanningStage(const Node& node, const StageContext& context, const Shape& shape)
    : kernels_(context.kernels),
      shape_(shape),
      shared_(context.shared_scratch),
      serves_outputs_alone_(only_outputs_are_read(context.graph, node.outputs[0])) {
  first_tiles_.reserve(context.num_tokens + 1);
}

int SpanningStage::prepare(RunningStep& step) {
  first_tiles_.assign(1, 0);
  for (const Range sequence : step.sequences) {
    const int num_queries = sequence.size() * shape_.queries_per_token;
    first_tiles_.push_back(first_tiles_.back() + ceil_div(num_queries, shape_.queries_per_tile));
  }
  is_split_ = num_tiles() < kEnoughTiles && split_into_spans(step);
  return is_split_ ? first_spans_[num_tiles()] : num_tiles();
}

void SpanningStage::run(const RunningStep& step, int task, float* scratch) const {
  run_several(step, {task, task + 1}, scratch);
}

void SpanningStage::run_several(const RunningStep& step, Range tasks, float* scratch) const {
  if (!is_split_) {
    for (int index = tasks.begin; index < tasks.end; ++index) run_tile(step, index, scratch);
    return;
  }
  for (int index = 0; first_spans_[index] < tasks.end; ++index) {
    const Range own = overlap(tasks, {first_spans_[index], first_spans_[index + 1]});
    if (own.size() > 0) run_spans(step, index, own, scratch);
  }
}

// By sequence, then by head: a head's tiles read the same keys, and the next head's lie just after them.
SpanningStage::Tile SpanningStage::tile_at(const RunningStep& step, int index) const {
  const auto sequence =
      std::ranges::upper_bound(first_tiles_, index / shape_.num_heads) - first_tiles_.begin() - 1;
  const int tiles_per_head = first_tiles_[sequence + 1] - first_tiles_[sequence];
  const int tile = index - first_tiles_[sequence] * shape_.num_heads;
  const Range all = step.sequences[sequence] * shape_.queries_per_token;
  const int first = all.begin + tile % tiles_per_head * shape_.queries_per_tile;
  const Range queries{first, std::min(first + shape_.queries_per_tile, all.end)};
  return {.sequence = static_cast<int>(sequence),
          .blocks = step.caches[shape_.cache_group].table_of(static_cast<int>(sequence)),
          .head = tile / tiles_per_head,
          .queries = queries,
          .spans = spans_of(step, queries)};
}

Range SpanningStage::spans_of(const RunningStep& step, Range queries) const {
  const int first_key = std::max(position_of(step, queries.begin) + 1 - shape_.window, 0);
  return {first_key / shape_.span_length, position_of(step, queries.end - 1) / shape_.span_length + 1};
}

bool SpanningStage::is_wanted(const RunningStep& step, const Tile& tile) const {
  const Range rows{tile.queries.begin / shape_.queries_per_token,
                   ceil_div(tile.queries.end, shape_.queries_per_token)};
  return !serves_outputs_alone_ ||
         std::ranges::any_of(step.output_rows, [&rows](int row) { return rows.contains(row); });
}

// False if that makes no more tasks, or if the sums of all the spans do not fit the shared scratch.
bool SpanningStage::split_into_spans(const RunningStep& step) {
  int most_queries = 0;
  for (int index = 0; index < num_tiles(); ++index) {
    const Tile tile = tile_at(step, index);
    most_queries = std::max(most_queries, tile.queries.size());
    first_spans_[index + 1] = first_spans_[index] + tile.spans.size();
    num_unfinished_[index].store(tile.spans.size(), std::memory_order_relaxed);
  }
  floats_per_span_ = most_queries * SpanSums::stride(shape_.width);
  const int num_spans = first_spans_[num_tiles()];
  return num_spans > num_tiles() && num_spans * floats_per_span_ <= std::ssize(shared_);
}

void SpanningStage::run_tile(const RunningStep& step, int index, float* scratch) const {
  const Tile tile = tile_at(step, index);
  if (!is_wanted(step, tile)) return;
  const int64_t own_floats = sums_floats(shape_.queries_per_tile, shape_.width);
  const SpanSums total{scratch, shape_.width};
  const SpanSums next{scratch + own_floats / 2, shape_.width};
  scratch += own_floats;
  set_up(step, tile, scratch);
  attend(step, tile, tile.spans.begin, total, scratch);
  for (int span = tile.spans.begin + 1; span < tile.spans.end; ++span) {
    attend(step, tile, span, next, scratch);
    merge(tile, total, next);
  }
  finish(tile, total);
}

void SpanningStage::run_spans(const RunningStep& step, int index, Range tasks, float* scratch) const {
  const int first = first_spans_[index];
  const Tile tile = tile_at(step, index);
  if (!is_wanted(step, tile)) return;
  const auto sums_of = [&](int span_task) {
    return SpanSums{&shared_[span_task * floats_per_span_], shape_.width};
  };
  set_up(step, tile, scratch);
  for (int task = tasks.begin; task < tasks.end; ++task) {
    attend(step, tile, tile.spans.begin + task - first, sums_of(task), scratch);
  }
  if (num_unfinished_[index].fetch_sub(tasks.size()) > tasks.size()) return;
  for (int later = 1; later < tile.spans.size(); ++later) merge(tile, sums_of(first), sums_of(first + later));
  finish(tile, sums_of(first));
}

// A span of which a query sees nothing has a factor of exactly 0, and the rest of 1: it changes no bit.
void SpanningStage::merge(const Tile& tile, SpanSums total, SpanSums next) const {
  for (int query = 0; query < tile.queries.size(); ++query) {
    const float largest = std::max(total.largest_score(query), next.largest_score(query));
    const float kept = std::exp(total.largest_score(query) - largest);
    const float added = std::exp(next.largest_score(query) - largest);
    float* values = total.values(query);
    if (kept != 1) kernels_.scale(values, kept, shape_.width, values);
    kernels_.add_scaled(values, next.values(query), added, shape_.width, values);
    total.total_weight(query) = total.total_weight(query) * kept + next.total_weight(query) * added;
    total.largest_score(query) = largest;
  }
}

}  // namespace moraine::cpu
