#pragma once

#include "device/cpu/kernels/key_batches-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Attention in floats, to which the cache is widened as it is read.
template <typename T>
class FloatAttention : KeyBatches {
 public:
  explicit FloatAttention(const KeySpan& span) : KeyBatches(span) {}

  void run() {
    for_each_batch([&](Range runs) {
      for_each_tile_of(runs,
                       [&]<int kRows, int kRuns>(int query, int run) { score<kRows, kRuns>(query, run); });
      for (int query = 0; query < num_queries_; ++query) raise_largest_score(query);
      for (int query = 0; query < num_queries_; ++query) weigh(query);
      for_each_tile_of(value_panels(), [&]<int kRows, int kPanels>(int query, int panel) {
        add_values<kRows, kPanels>(query, panel);
      });
    });
  }

 private:
  template <int kRows, int kRuns>
  [[gnu::noinline]] void score(int first_query, int first_run) {
    const float* queries[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) queries[row] = scaled_query(first_query + row);
    const int64_t run_length = run_length_;
    const SharedFetch values(Range{0, kRows} + first_query, fetch_share_, run_length_ * sizeof(T), dim_);
    const T* keys[kRuns];
    const std::byte* ahead[kRuns];
    MORAINE_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      keys[run] = reinterpret_cast<const T*>(runs_[first_run + run].keys);
      ahead[run] = values.begin(runs_[first_run + run].values);
    }

    Floats sums[kRows][kRuns][kVectorsPerPanel] = {};
    accumulate(sums, queries, {0, dim_}, [&](int64_t dim, int run, int v) MORAINE_INLINE_LAMBDA {
      if (v == 0) values.fetch(ahead[run]);
      return load(keys[run] + dim * run_length + v * kLanes);
    });
    float* first_score = scores(first_query) + first_run * run_length;
    for_each_sum<kRows, kRuns>([&, stride = stride_](int row, int run, int v) MORAINE_INLINE_LAMBDA {
      store(first_score + row * stride + run * run_length + v * kLanes, sums[row][run][v]);
    });
  }

  // Turns a query's scores into weights.
  MORAINE_INLINE void weigh(int query) {
    float* row = scores(query);
    const float largest = span_.sums.largest_score(query);
    const Range whole = keys_in_vectors();
    Floats totals{};
    for (int key = whole.begin; key < whole.end; key += kLanes) {
      const Floats weights = exp(load(row + key) - largest);
      store(row + key, weights);
      totals += weights;
    }
    span_.sums.total_weight(query) += sum_of_lanes(totals);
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
    const CacheLayer::Run* run = &runs_[first_run_];
    const SharedFetch next_keys(Range{0, kRows} + first_query, fetch_share_, kPanelWidth * sizeof(T),
                                kPanels * run_length);
    for (int first = keys_.begin; first < keys_.end; first += run_length, ++run) {
      const int64_t origin = first_panel * panel_size - first * kPanelWidth;
      const T* values = reinterpret_cast<const T*>(run->values) + origin;
      const std::byte* ahead =
          next_keys.begin(run[runs_per_batch_].keys + first_panel * panel_size * sizeof(T));
      accumulate(sums, weights, {first, std::min(first + run_length, keys_.end)},
                 [&](int64_t key, int panel, int v) MORAINE_INLINE_LAMBDA {
                   if (v == 0) next_keys.fetch(ahead);
                   return load(values + panel * panel_size + key * kPanelWidth + v * kLanes);
                 });
    }
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(place(row, panel, v), sums[row][panel][v]);
    });
  }
};

}  // namespace moraine::cpu::MORAINE_ISA
