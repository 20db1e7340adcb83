#pragma once

#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Attention with a running softmax. A key that a query may not see gets a weight of exactly zero, which
// changes no sum, so a query gives the same bits whichever others share its tile.
template <typename T>
class KeyAttention {
 public:
  explicit KeyAttention(const KeySpan& span)
      : span_(span),
        dim_(span.cache.head_dim),
        padded_dim_(round_up(dim_, kPanelWidth)),
        run_length_(span.cache.run_length),
        stride_(KeySpan::scratch_floats_per_query(dim_)),
        num_queries_(static_cast<int>(span.query_positions.size())),
        num_keys_(span.query_positions.back() + 1) {}

  void run() {
    for (int query = 0; query < num_queries_; ++query) {
      std::fill_n(weighted_values(query), padded_dim_, 0.0F);
      largest_score(query) = std::numeric_limits<float>::lowest();
      total_weight(query) = 0;
    }
    const int first_key = std::max(visible_keys(0).begin / run_length_ * run_length_, span_.first_key);
    const int end = std::min(num_keys_, span_.first_key + KeySpan::kLength);
    for (batch_ = first_key / kKeysPerBatch * kKeysPerBatch; batch_ < end; batch_ += kKeysPerBatch) {
      keys_ = {std::max(first_key - batch_, 0), std::min(end - batch_, kKeysPerBatch)};
      const Range runs{keys_.begin / run_length_, ceil_div(keys_.end, run_length_)};
      find_runs(runs);
      for_each_tile<kFloatTileRows, kFloatAccumulators>(
          num_queries_, runs,
          [&]<int kRows, int kRuns>(int query, int run) { score<kRows, kRuns>(query, run); });
      for (int query = 0; query < num_queries_; ++query) weigh(query);
      for_each_tile<kFloatTileRows, kFloatAccumulators>(
          num_queries_, {0, padded_dim_ / kPanelWidth},
          [&]<int kRows, int kPanels>(int query, int panel) { add_values<kRows, kPanels>(query, panel); });
    }
  }

 private:
  static constexpr int kKeysPerBatch = KeySpan::kKeysPerBatch;

  const float* scaled_query(int query) const { return span_.scratch + query * stride_; }
  float* scores(int query) const { return span_.scratch + query * stride_ + padded_dim_; }
  float* weighted_values(int query) const { return span_.sums.values(query); }
  float& largest_score(int query) const { return span_.sums.largest_score(query); }
  float& total_weight(int query) const { return span_.sums.total_weight(query); }

  Range visible_keys(int query) const {
    const int end = span_.query_positions[query] + 1;
    return {std::max(end - span_.window, 0), end};
  }

  // Those of the next batch too: values are fetched while keys are used, and the next keys while values are.
  // After the last key come the first of the next head, which is likely to be this thread's next task.
  void find_runs(Range runs) {
    const int block_size = span_.cache.block_size;
    const int keys_per_head = std::max(round_up(num_keys_, run_length_), kKeysPerBatch);
    for (int run = runs.begin; run < runs.end + kKeysPerBatch / run_length_; ++run) {
      const int key = batch_ + run * run_length_;
      const bool wraps = key >= keys_per_head && span_.head + 1 < span_.cache.num_heads;
      const int position = std::min(wraps ? key - keys_per_head : key, num_keys_ - 1);
      runs_[run] = span_.cache.run(span_.blocks[position / block_size], span_.head + int{wraps},
                                   position % block_size);
    }
  }

  template <int kRows, int kRuns>
  [[gnu::noinline]] void score(int first_query, int first_run) {
    const float* queries[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) queries[row] = scaled_query(first_query + row);
    const T* keys[kRuns];
    MORAINE_UNROLL
    for (int run = 0; run < kRuns; ++run) keys[run] = reinterpret_cast<const T*>(runs_[first_run + run].keys);

    const int64_t run_length = run_length_;
    const int64_t keys_bytes = span_.cache.keys_bytes;
    Floats sums[kRows][kRuns][kVectorsPerPanel] = {};
    accumulate(sums, queries, {0, dim_}, [&](int64_t dim, int run, int v) MORAINE_INLINE_LAMBDA {
      const T* line = keys[run] + dim * run_length;
      if (v == 0) __builtin_prefetch(reinterpret_cast<const std::byte*>(line) + keys_bytes, 0, kIntoL2);
      return load(line + v * kLanes);
    });
    float* first_score = scores(first_query) + first_run * run_length;
    for_each_sum<kRows, kRuns>([&, stride = stride_](int row, int run, int v) MORAINE_INLINE_LAMBDA {
      store(first_score + row * stride + run * run_length + v * kLanes, sums[row][run][v]);
    });
  }

  // Turns a query's scores into weights, and rescales what it has summed if a larger score came.
  void weigh(int query) {
    float* row = scores(query);
    const Range visible = visible_keys(query);
    const Range whole{keys_.begin / kLanes * kLanes, round_up(keys_.end, kLanes)};
    std::fill(row + whole.begin, row + std::clamp(visible.begin - batch_, whole.begin, whole.end),
              -kInfinity);
    std::fill(row + std::clamp(visible.end - batch_, whole.begin, whole.end), row + whole.end, -kInfinity);

    const float previous = largest_score(query);
    Floats largest_lanes = broadcast(previous);
    for (int key = whole.begin; key < whole.end; key += kLanes) {
      largest_lanes = max(load(row + key), largest_lanes);
    }
    const float largest = max_of_lanes(largest_lanes);
    Floats totals{};
    for (int key = whole.begin; key < whole.end; key += kLanes) {
      const Floats weights = exp(load(row + key) - largest);
      store(row + key, weights);
      totals += weights;
    }
    if (largest != previous) {
      const float factor = exp(broadcast(previous - largest))[0];
      scale(weighted_values(query), factor, padded_dim_, weighted_values(query));
      total_weight(query) *= factor;
      largest_score(query) = largest;
    }
    total_weight(query) += sum_of_lanes(totals);
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void add_values(int first_query, int first_panel) {
    float* first_sum = weighted_values(first_query) + first_panel * kPanelWidth;
    const auto place =
        [first_sum, stride = SpanSums::stride(dim_)](int row, int panel, int v)
            MORAINE_INLINE_LAMBDA { return first_sum + row * stride + panel * kPanelWidth + v * kLanes; };
    const float* weights[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) weights[row] = scores(first_query + row);
    Floats sums[kRows][kPanels][kVectorsPerPanel];
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      sums[row][panel][v] = load(place(row, panel, v));
    });

    const int run_length = run_length_;
    const int64_t panel_size = run_length * kPanelWidth;
    const CacheLayer::Run* run = &runs_[keys_.begin / run_length];
    const int runs_per_batch = kKeysPerBatch / run_length;
    for (int first = keys_.begin; first < keys_.end; first += run_length, ++run) {
      const int64_t origin = first_panel * panel_size - first * kPanelWidth;
      const T* values = reinterpret_cast<const T*>(run->values) + origin;
      // In the order of their addresses, which memory serves faster than that of the panels.
      const T* next_keys = reinterpret_cast<const T*>(run[runs_per_batch].keys) + first_panel * panel_size -
                           first * kPanels * kPanelWidth;
      accumulate(sums, weights, {first, std::min(first + run_length, keys_.end)},
                 [&](int64_t key, int panel, int v) MORAINE_INLINE_LAMBDA {
                   const T* ahead = next_keys + (key * kPanels + panel) * kPanelWidth;
                   if (v == 0) __builtin_prefetch(ahead, 0, kIntoL2);
                   return load(values + panel * panel_size + key * kPanelWidth + v * kLanes);
                 });
    }
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(place(row, panel, v), sums[row][panel][v]);
    });
  }

  const KeySpan& span_;
  const int dim_;
  const int padded_dim_;
  const int run_length_;
  const int64_t stride_;
  const int num_queries_;
  const int num_keys_;

  int batch_ = 0;  // the position where the current batch starts
  Range keys_;     // within the batch: those that some query sees, from the start of a run
  CacheLayer::Run runs_[2 * kKeysPerBatch];
};

}  // namespace moraine::cpu::MORAINE_ISA
