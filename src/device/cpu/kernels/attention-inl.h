#pragma once

#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Attention with a running softmax. A key that a query may not see gets a weight of exactly zero, which
// changes no sum, so a query gives the same bits whichever others share its tile.
template <typename T>
class TileAttention {
 public:
  explicit TileAttention(const AttentionTile& tile)
      : tile_(tile),
        dim_(tile.cache.head_dim),
        padded_dim_(round_up(dim_, kPanelWidth)),
        run_length_(tile.cache.run_length),
        stride_(AttentionTile::scratch_floats_per_query(dim_)),
        num_queries_(tile.positions.size() * tile.queries_per_token) {}

  void run() {
    for (int query = 0; query < num_queries_; ++query) start(query);
    const int first_key = visible_keys(0).begin / run_length_ * run_length_;
    for (span_ = first_key / kKeysPerSpan * kKeysPerSpan; span_ < tile_.positions.end;
         span_ += kKeysPerSpan) {
      keys_ = {std::max(first_key - span_, 0), std::min(tile_.positions.end - span_, kKeysPerSpan)};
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
    for (int query = 0; query < num_queries_; ++query) finish(query);
  }

 private:
  // Each query's share of the scratch. Scores have a panel of slack, as short runs are stored 16 wide.
  float* scaled_query(int query) const { return tile_.scratch + query * stride_; }
  float* weighted_values(int query) const { return scaled_query(query) + padded_dim_; }
  float* scores(int query) const { return weighted_values(query) + padded_dim_; }
  float& largest_score(int query) const { return scores(query)[kKeysPerSpan + kPanelWidth]; }
  float& total_weight(int query) const { return scores(query)[kKeysPerSpan + kPanelWidth + 1]; }

  int64_t offset_of(int query) const {
    return query / tile_.queries_per_token * tile_.token_stride + query % tile_.queries_per_token * dim_;
  }

  Range visible_keys(int query) const {
    const int end = tile_.positions.begin + query / tile_.queries_per_token + 1;
    return {std::max(end - tile_.window, 0), end};
  }

  void start(int query) {
    scale(tile_.queries + offset_of(query), tile_.scale, dim_, scaled_query(query));
    // The offsets of int8 keys shift all of a query's scores alike, which the softmax does not see.
    if constexpr (std::is_same_v<T, int8_t>) {
      for (int i = 0; i < dim_; ++i) {
        scaled_query(query)[i] *= tile_.cache.keys_int8.scale[tile_.head * dim_ + i];
      }
    }
    std::fill_n(weighted_values(query), padded_dim_, 0.0F);
    largest_score(query) = std::numeric_limits<float>::lowest();
    total_weight(query) = 0;
  }

  // Those of the next span too: values are fetched while keys are used, and the next keys while values are.
  void find_runs(Range runs) {
    const int block_size = tile_.cache.block_size;
    for (int run = runs.begin; run < runs.end + kKeysPerSpan / run_length_; ++run) {
      const int position = std::min(span_ + run * run_length_, tile_.positions.end - 1);
      runs_[run] = tile_.cache.run(tile_.blocks[position / block_size], tile_.head, position % block_size);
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
    const int64_t keys_bytes = tile_.cache.keys_bytes;
    Floats sums[kRows][kRuns][kVectorsPerPanel] = {};
    accumulate(sums, queries, {0, dim_}, [&](int64_t dim, int run, int v) MORAINE_INLINE_LAMBDA {
      const T* line = keys[run] + dim * run_length;
      if (v == 0) __builtin_prefetch(reinterpret_cast<const std::byte*>(line) + keys_bytes, 0, kIntoL2);
      return load(line + v * kLanes);
    });
    for_each_sum<kRows, kRuns>([&](int row, int run, int v) MORAINE_INLINE_LAMBDA {
      store(scores(first_query + row) + (first_run + run) * run_length + v * kLanes, sums[row][run][v]);
    });
  }

  // Turns a query's scores into weights, and rescales what it has summed if a larger score came.
  void weigh(int query) {
    float* row = scores(query);
    const Range visible = visible_keys(query);
    const Range whole{keys_.begin / kLanes * kLanes, round_up(keys_.end, kLanes)};
    std::fill(row + whole.begin, row + std::clamp(visible.begin - span_, whole.begin, whole.end), -kInfinity);
    std::fill(row + std::clamp(visible.end - span_, whole.begin, whole.end), row + whole.end, -kInfinity);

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
    const auto place = [&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      return weighted_values(first_query + row) + (first_panel + panel) * kPanelWidth + v * kLanes;
    };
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
    const int runs_per_span = kKeysPerSpan / run_length;
    for (int first = keys_.begin; first < keys_.end; first += run_length, ++run) {
      const int64_t origin = first_panel * panel_size - first * kPanelWidth;
      const T* values = reinterpret_cast<const T*>(run->values) + origin;
      const T* next_keys = reinterpret_cast<const T*>(run[runs_per_span].keys) + origin;
      accumulate(sums, weights, {first, std::min(first + run_length, keys_.end)},
                 [&](int64_t key, int panel, int v) MORAINE_INLINE_LAMBDA {
                   const int64_t line = panel * panel_size + key * kPanelWidth;
                   if (v == 0) __builtin_prefetch(next_keys + line, 0, kIntoL2);
                   return load(values + line + v * kLanes);
                 });
    }
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(place(row, panel, v), sums[row][panel][v]);
    });
  }

  void finish(int query) {
    float* output = tile_.outputs + offset_of(query);
    scale(weighted_values(query), 1 / total_weight(query), dim_, output);
    if constexpr (std::is_same_v<T, int8_t>) {
      const CacheLayer::Quantization& int8 = tile_.cache.values_int8;
      const int first = tile_.head * dim_;
      for (int i = 0; i < dim_; ++i) output[i] = (output[i] - int8.offset[first + i]) * int8.scale[first + i];
    }
  }

  const AttentionTile& tile_;
  const int dim_;
  const int padded_dim_;
  const int run_length_;
  const int64_t stride_;
  const int num_queries_;

  int span_ = 0;  // the position where the current span starts
  Range keys_;    // within the span: those that some query sees, from the start of a run
  CacheLayer::Run runs_[2 * kKeysPerSpan];
};

}  // namespace moraine::cpu::MORAINE_ISA
