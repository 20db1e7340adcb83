#pragma once

#include <array>
#include <atomic>
#include <cmath>
#include <optional>

#include "device/cpu/span_sums.h"
#include "device/cpu/stage.h"

namespace moraine::cpu {

// Attention of any kind, over tiles of queries. Each span of the cache, at fixed positions, gives a tile sums
// of its own, which are merged from first to last.
//
// A task is a tile. But a decoding sequence is only a few tiles, so where there are few, a task is one span
// of a tile, and whoever finishes a tile's last one merges them. The arithmetic is the same.
class SpanningStage : public Stage {
 public:
  int prepare(RunningStep& step) final;
  void run(const RunningStep& step, int task, float* scratch) const final;
  int most_tasks_at_once() const final { return is_split_ ? kSpansAtOnce : 1; }
  void run_several(const RunningStep& step, Range tasks, float* scratch) const final;

  // Of a task's scratch, this much is not passed on to set_up() and attend().
  static int64_t sums_floats(int max_queries, int width) { return 2 * max_queries * SpanSums::stride(width); }

 protected:
  struct Tile {
    int sequence;
    const int* blocks;
    int head;       // of the cache
    Range queries;  // row * queries_per_token + query
    Range spans;
  };

  struct Shape {
    int cache_group;
    int num_heads;          // of the cache
    int queries_per_token;  // for each of those
    int queries_per_tile;
    int width;  // of a value
    int span_length;
    int window;
  };

  SpanningStage(const Node& node, const StageContext& context, const Shape& shape);

  // Those that some of the queries see: at least one.
  virtual Range spans_of(const RunningStep& step, Range queries) const;

  // Puts the tile's queries in the scratch, for attend().
  virtual void set_up(const RunningStep& step, const Tile& tile, float* scratch) const = 0;
  virtual void attend(const RunningStep& step, const Tile& tile, int span, SpanSums sums,
                      float* scratch) const = 0;
  virtual void finish(const Tile& tile, SpanSums total) const = 0;

  const Kernels& kernels() const { return kernels_; }
  const Shape& shape() const { return shape_; }

  int position_of(const RunningStep& step, int query) const {
    return step.positions[query / shape_.queries_per_token];
  }

  // The query's head among all of its token's.
  int head_of(const Tile& tile, int query) const {
    return tile.head * shape_.queries_per_token + query % shape_.queries_per_token;
  }

  // What a query's summed values are multiplied by. A sink is one more score.
  static float inverse_weight(SpanSums total, int query, std::optional<float> sink) {
    return 1 / (total.total_weight(query) + (sink ? std::exp(*sink - total.largest_score(query)) : 0));
  }

  // Where a query's `size` floats are, in rows that hold all heads.
  float* part_of(const Buffer& buffer, const Tile& tile, int query, int size) const {
    return buffer.row(query / shape_.queries_per_token) + head_of(tile, query) * size;
  }

 private:
  // With this many tiles the threads have enough tasks, and tiles are not cut into spans.
  static constexpr int kEnoughTiles = 128;

  // Neighbouring spans share their set-up, and each prefetches the next.
  static constexpr int kSpansAtOnce = 8;

  int num_tiles() const { return first_tiles_.back() * shape_.num_heads; }
  Tile tile_at(const RunningStep& step, int index) const;
  bool is_wanted(const RunningStep& step, const Tile& tile) const;
  bool split_into_spans(const RunningStep& step);
  void run_tile(const RunningStep& step, int index, float* scratch) const;
  void run_spans(const RunningStep& step, int index, Range tasks, float* scratch) const;
  void merge(const Tile& tile, SpanSums total, SpanSums next) const;

  const Kernels& kernels_;
  Shape shape_;
  std::span<float> shared_;
  bool serves_outputs_alone_;  // as in the last layer, where most of a prompt only has to reach the cache

  // Of this step.
  std::vector<int> first_tiles_;  // of each sequence within one head, and the total
  bool is_split_ = false;
  std::array<int, kEnoughTiles> first_spans_{};  // of each tile, and the total
  mutable std::array<std::atomic<int>, kEnoughTiles> num_unfinished_{};
  int64_t floats_per_span_ = 0;
};

}  // namespace moraine::cpu
