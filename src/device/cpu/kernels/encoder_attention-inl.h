#pragma once

#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// For x <= 0. Within 3 ulp down to -100, and held there, so that no product turns denormal.
MORAINE_INLINE Floats power_of_two(Floats x) {
  const Floats bounded = max(broadcast(-100), x);
  const Floats rounded = bounded + kRounder;
  const Floats rest = bounded - (rounded - kRounder);
  Floats series = broadcast(0.00132647274F);
  MORAINE_UNROLL
  for (const float term : {0.00967151297F, 0.0555073375F, 0.240222421F, 0.693146978F, 1.0F}) {
    series = multiply_add(series, rest, broadcast(term));
  }
  return Floats(UnsignedInts(series) + (UnsignedInts(rounded) << 23));
}

// Attention with a running softmax, in which vector lanes run across queries. So no sum or maximum crosses
// lanes, and neither the number of keys nor the size of a head is ever padded or masked.
class EncoderTileAttention {
 public:
  explicit EncoderTileAttention(const EncoderTile& tile)
      : tile_(tile),
        dim_(tile.head_dim),
        num_groups_(ceil_div(tile.query_rows.size(), kGroupSize)),
        group_floats_((2 * dim_ + 2) * kGroupSize),
        scores_(tile.scratch + num_groups_ * group_floats_),
        keys_(scores_ + kSpan * kGroupSize),
        values_(keys_ + kSpan * dim_) {}

  void run() {
    start();
    for (int first = tile_.key_rows.begin; first < tile_.key_rows.end; first += kSpan) {
      num_keys_ = std::min(kSpan, tile_.key_rows.end - first);
      for (int key = 0; key < num_keys_; ++key) {
        rotate(tile_.keys, first + key, keys_ + key * dim_);
        place_value(tile_.values[first + key], key);
      }
      const Range next_span = overlap(Range{kSpan, 2 * kSpan} + first, tile_.key_rows);
      for (int group = 0; group < num_groups_; ++group) {
        fetch(share(next_span, group, num_groups_));
        attend(group);
      }
    }
    finish();
  }

 private:
  static constexpr int kSpan = EncoderTile::kKeysPerSpan;
  static constexpr int kPanels = panels_per_tile(kFloatAccumulators, kFloatTileRows);
  static constexpr int kGroupSize = kPanels * kPanelWidth;  // the queries that are in registers at once
  static_assert(EncoderTile::kMaxQueries % kGroupSize == 0);

  // A group's share of the scratch, in lines that have an entry for each of its queries.
  float* queries(int group) const { return tile_.scratch + group * group_floats_; }
  float* weighted_values(int group) const { return queries(group) + dim_ * kGroupSize; }
  float* largest_scores(int group) const { return weighted_values(group) + dim_ * kGroupSize; }
  float* total_weights(int group) const { return largest_scores(group) + kGroupSize; }

  static constexpr int offset(int64_t line, int panel, int v) {
    return line * kGroupSize + panel * kPanelWidth + v * kLanes;
  }

  bool has_angles() const { return tile_.angles[0] != nullptr; }

  MORAINE_INLINE void rotate(Strided<const float> heads, int row, float* to) const {
    has_angles() ? rotate_halves(heads[row], tile_.angles[row], dim_, to) : scale(heads[row], 1, dim_, to);
  }

  void start() {
    constexpr float kLog2E = 1.44269504F;
    std::fill_n(tile_.scratch, num_groups_ * group_floats_, 0.0F);
    for (int group = 0; group < num_groups_; ++group) {
      std::fill_n(largest_scores(group), kGroupSize, std::numeric_limits<float>::lowest());
    }
    for (int query = 0; query < tile_.query_rows.size(); ++query) {
      const int row = tile_.query_rows.begin + query;
      rotate(tile_.queries, row, keys_);
      float* column = queries(query / kGroupSize) + query % kGroupSize;
      for (int i = 0; i < dim_; ++i) column[i * kGroupSize] = keys_[i] * (tile_.scale * kLog2E);
    }
  }

  void place_value(const float* value, int key) const {
    float* to = values_ + key * kFloatTileRows;
    int dim = 0;
    for (; dim + kFloatTileRows <= dim_; dim += kFloatTileRows) {
      std::memcpy(to + dim * kSpan, value + dim, kFloatTileRows * sizeof(float));
    }
    std::copy(value + dim, value + dim_, to + dim * kSpan);
  }

  // A head's keys lie too far apart for the processor to foresee them.
  void fetch(Range rows) const {
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int i = 0; i < dim_; i += kPanelWidth) {
        __builtin_prefetch(tile_.keys[row] + i, 0, kIntoL2);
        __builtin_prefetch(tile_.values[row] + i, 0, kIntoL2);
        if (has_angles()) __builtin_prefetch(tile_.angles[row] + i, 0, kIntoL2);
      }
    }
  }

  void attend(int group) {
    std::copy_n(largest_scores(group), kGroupSize, largest_);
    for (int key = 0; key < num_keys_; key += kFloatTileRows) {
      with_constant_rows<kFloatTileRows>(std::min(kFloatTileRows, num_keys_ - key),
                                         [&](auto height)
                                             MORAINE_INLINE_LAMBDA { score<height()>(group, key); });
    }
    weigh(group);
    for (int dim = 0; dim < dim_; dim += kFloatTileRows) {
      with_constant_rows<kFloatTileRows>(std::min(kFloatTileRows, dim_ - dim),
                                         [&](auto height)
                                             MORAINE_INLINE_LAMBDA { add_values<height()>(group, dim); });
    }
  }

  template <int kRows>
  [[gnu::noinline]] void score(int group, int first_key) {
    const float* keys[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) keys[row] = keys_ + (first_key + row) * dim_;
    const float* lines = queries(group);
    float* scores = scores_ + first_key * kGroupSize;
    Floats sums[kRows][kPanels][kVectorsPerPanel] = {};
    accumulate(sums, keys, {0, dim_}, [&](int64_t dim, int panel, int v) MORAINE_INLINE_LAMBDA {
      return load(lines + dim * kGroupSize + offset(0, panel, v));
    });
    for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
      Floats largest = load(largest_ + offset(0, panel, v));
      MORAINE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        store(scores + offset(row, panel, v), sums[row][panel][v]);
        largest = max(sums[row][panel][v], largest);
      }
      store(largest_ + offset(0, panel, v), largest);
    });
  }

  // Turns the scores into weights, and finds what earlier sums shrink by if a larger score came.
  [[gnu::noinline]] void weigh(int group) {
    float* const end = scores_ + num_keys_ * kGroupSize;
    for (int lane = 0; lane < kGroupSize; lane += kLanes) {
      const Floats largest = load(largest_ + lane);
      Floats total{};
#pragma GCC unroll 2
      for (float* score = scores_ + lane; score < end; score += kGroupSize) {
        const Floats weights = power_of_two(load(score) - largest);
        store(score, weights);
        total += weights;
      }
      const Floats factors = power_of_two(load(largest_scores(group) + lane) - largest);
      store(factors_ + lane, factors);
      store(largest_scores(group) + lane, largest);
      store(total_weights(group) + lane, multiply_add(load(total_weights(group) + lane), factors, total));
    }
  }

  template <int kRows>
  [[gnu::noinline]] void add_values(int group, int first_dim) {
    Floats sums[kRows][kPanels][kVectorsPerPanel] = {};
    const float* values[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) values[row] = values_ + first_dim * kSpan + row;
    const float* weights = scores_;
    accumulate<kFloatTileRows>(sums, values, {0, num_keys_},
                               [&](int64_t key, int panel, int v) MORAINE_INLINE_LAMBDA {
                                 return load(weights + key * kGroupSize + offset(0, panel, v));
                               });
    float* lines = weighted_values(group) + first_dim * kGroupSize;
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      float* place = lines + offset(row, panel, v);
      store(place, multiply_add(load(place), load(factors_ + offset(0, panel, v)), sums[row][panel][v]));
    });
  }

  void finish() const {
    for (int query = 0; query < tile_.query_rows.size(); ++query) {
      const float* column = weighted_values(query / kGroupSize) + query % kGroupSize;
      const float factor = 1 / total_weights(query / kGroupSize)[query % kGroupSize];
      float* output = tile_.outputs[tile_.query_rows.begin + query];
      for (int i = 0; i < dim_; ++i) output[i] = column[i * kGroupSize] * factor;
    }
  }

  const EncoderTile& tile_;
  const int dim_;
  const int num_groups_;
  const int64_t group_floats_;

  // Of the current span.
  float* const scores_;  // a line for each key
  float* const keys_;    // [key][dim], rotated
  float* const values_;  // [dim / kFloatTileRows][key][kFloatTileRows]
  int num_keys_ = 0;

  // Of the current group.
  alignas(kLineBytes) float largest_[kGroupSize];
  alignas(kLineBytes) float factors_[kGroupSize];
};

}  // namespace moraine::cpu::MORAINE_ISA
