#pragma once

#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// The tiles of queries that read the same lines each fetch a share of as many others, one piece for each line
// that they read. So memory is busy under all of them, and not just under the first.
class SharedFetch {
 public:
  static constexpr int kFractionBits = 16;

  // `share` is one query's, in fixed point, as a tile is too short to divide in.
  MORAINE_INLINE SharedFetch(Range queries, int64_t share, int64_t line_bytes, int num_lines)
      : first_(line_bytes * num_lines * queries.begin * share >> kFractionBits),
        step_(line_bytes * queries.size() * share >> kFractionBits) {}

  MORAINE_INLINE const std::byte* begin(const std::byte* lines) const { return lines + first_; }

  MORAINE_INLINE void fetch(const std::byte*& next) const {
    __builtin_prefetch(next, 0, kIntoL2);
    next += step_;
  }

 private:
  int64_t first_;
  int64_t step_;
};

// Takes some queries through a span of keys, a batch at a time, with a running softmax. A key that a query
// may not see gets a weight of exactly zero, which changes no sum, so a query gives the same bits whichever
// others share its tile.
class KeyBatches {
 protected:
  static constexpr int kKeysPerBatch = KeySpan::kKeysPerBatch;

  explicit KeyBatches(const KeySpan& span)
      : span_(span),
        dim_(span.cache.head_dim),
        padded_dim_(round_up(dim_, kPanelWidth)),
        run_length_(span.cache.run_length),
        stride_(KeySpan::scratch_floats_per_query(dim_)),
        num_queries_(static_cast<int>(span.query_positions.size())),
        fetch_share_(ceil_div(1 << SharedFetch::kFractionBits, num_queries_)),
        runs_per_batch_(kKeysPerBatch / run_length_),
        num_keys_(span.query_positions.back() + 1) {}

  // Calls body(runs) for each batch, once `keys_` and `runs_` are its own.
  template <typename Body>
  MORAINE_INLINE void for_each_batch(const Body& body) {
    for (int query = 0; query < num_queries_; ++query) {
      std::fill_n(weighted_values(query), padded_dim_, 0.0F);
      span_.sums.largest_score(query) = std::numeric_limits<float>::lowest();
      span_.sums.total_weight(query) = 0;
    }
    const int first_key = std::max(visible_keys(0).begin / run_length_ * run_length_, span_.first_key);
    const int end = std::min(num_keys_, span_.first_key + KeySpan::kLength);
    for (batch_ = first_key / kKeysPerBatch * kKeysPerBatch; batch_ < end; batch_ += kKeysPerBatch) {
      keys_ = {std::max(first_key - batch_, 0), std::min(end - batch_, kKeysPerBatch)};
      first_run_ = keys_.begin / run_length_;
      const Range runs{first_run_, ceil_div(keys_.end, run_length_)};
      find_runs(runs);
      body(runs);
    }
  }

  // Calls tile.template operator()<queries, panels>(first_query, first_panel).
  template <typename Tile>
  MORAINE_INLINE void for_each_tile_of(Range panels, const Tile& tile) const {
    for_each_tile<kFloatTileRows, kFloatAccumulators>(num_queries_, panels, tile);
  }

  const float* scaled_query(int query) const { return span_.scratch + query * stride_; }
  float* scores(int query) const { return span_.scratch + query * stride_ + padded_dim_; }
  float* weighted_values(int query) const { return span_.sums.values(query); }
  Range value_panels() const { return {0, padded_dim_ / kPanelWidth}; }
  Range keys_in_vectors() const { return {keys_.begin / kLanes * kLanes, round_up(keys_.end, kLanes)}; }

  // Hides the scores that a query may not see, and rescales what it has summed if a larger one came.
  MORAINE_INLINE void raise_largest_score(int query) {
    float* row = scores(query);
    const Range visible = visible_keys(query);
    const Range whole = keys_in_vectors();
    std::fill(row + whole.begin, row + std::clamp(visible.begin - batch_, whole.begin, whole.end),
              -kInfinity);
    std::fill(row + std::clamp(visible.end - batch_, whole.begin, whole.end), row + whole.end, -kInfinity);

    const float previous = span_.sums.largest_score(query);
    Floats largest_lanes = broadcast(previous);
    for (int key = whole.begin; key < whole.end; key += kLanes) {
      largest_lanes = max(load(row + key), largest_lanes);
    }
    const float largest = max_of_lanes(largest_lanes);
    if (largest != previous) {
      const float factor = exp(broadcast(previous - largest))[0];
      scale(weighted_values(query), factor, padded_dim_, weighted_values(query));
      span_.sums.total_weight(query) *= factor;
      span_.sums.largest_score(query) = largest;
    }
  }

  const KeySpan& span_;
  const int dim_;
  const int padded_dim_;
  const int run_length_;
  const int64_t stride_;
  const int num_queries_;
  const int fetch_share_;
  const int runs_per_batch_;

  Range keys_;         // within the batch: those that some query sees, from the start of a run
  int first_run_ = 0;  // that one
  CacheLayer::Run runs_[2 * kKeysPerBatch];

 private:
  Range visible_keys(int query) const {
    const int end = span_.query_positions[query] + 1;
    return {std::max(end - span_.window, 0), end};
  }

  // Those of the next batch too: values are fetched while keys are used, and the next keys while values are.
  // After the last key come the first of the next head, which is likely to be this thread's next task.
  void find_runs(Range runs) {
    const int block_size = span_.cache.block_size;
    const int keys_per_head = std::max(round_up(num_keys_, run_length_), kKeysPerBatch);
    for (int run = runs.begin; run < runs.end + runs_per_batch_; ++run) {
      const int key = batch_ + run * run_length_;
      const bool wraps = key >= keys_per_head && span_.head + 1 < span_.cache.num_heads;
      const int position = std::min(wraps ? key - keys_per_head : key, num_keys_ - 1);
      runs_[run] = span_.cache.run(span_.blocks[position / block_size], span_.head + int{wraps},
                                   position % block_size);
    }
  }

  const int num_keys_;
  int batch_ = 0;  // the position where the current batch starts
};

}  // namespace moraine::cpu::MORAINE_ISA
