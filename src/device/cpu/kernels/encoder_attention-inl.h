#pragma once

#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Swaps the rows of a square with its columns.
MORAINE_INLINE void transpose(Floats (&rows)[kLanes]) {
  MORAINE_UNROLL
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const Ints is_first = (lane_numbers() & distance) == 0;
    MORAINE_UNROLL
    for (int pair = 0; pair < kLanes / 2; ++pair) {
      const int row = pair / distance * 2 * distance + pair % distance;
      const Floats traded = swap_lanes(is_first ? rows[row + distance] : rows[row], distance);
      rows[row] = is_first ? rows[row] : traded;
      rows[row + distance] = is_first ? traded : rows[row + distance];
    }
  }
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
        rows_of_keys_[key] = rotated(tile_.keys, first + key, keys_ + key * dim_);
        place_value(tile_.values[first + key], key);
      }
      const Range next_span = overlap(Range{kSpan, 2 * kSpan} + first, tile_.key_rows);
      for (int group = 0; group < num_groups_; ++group) {
        fetch_keys(share(next_span, group, num_groups_));
        const int num_panels = ceil_div(tile_.query_rows.size() - group * kGroupSize, kPanelWidth);
        with_constant_rows<kMostPanels>(std::min(num_panels, kMostPanels),
                                        [&](auto panels) MORAINE_INLINE_LAMBDA { attend<panels()>(group); });
      }
    }
    finish();
  }

 private:
  static constexpr int kSpan = EncoderTile::kKeysPerSpan;
  static constexpr int kMostPanels = panels_per_tile(kFloatAccumulators, kFloatTileRows);
  static constexpr int kGroupSize = kMostPanels * kPanelWidth;  // the queries that are in registers at once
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

  // In `room`, or else where it is.
  MORAINE_INLINE const float* rotated(Strided<const float> heads, int row, float* room) const {
    if (!has_angles()) return heads[row];
    rotate_halves(heads[row], tile_.angles[row], dim_, room);
    return room;
  }

  // Of the vector of queries from `first` on: its part of its group's first line.
  float* lanes_of(int first) const { return queries(first / kGroupSize) + first % kGroupSize; }

  void start() {
    constexpr float kLog2E = 1.44269504F;
    for (int group = 0; group < num_groups_; ++group) {
      std::fill_n(weighted_values(group), (dim_ + 2) * kGroupSize, 0.0F);
      std::fill_n(largest_scores(group), kGroupSize, std::numeric_limits<float>::lowest());
    }
    const Range rows = tile_.query_rows;
    const int num_lanes = round_up(rows.size(), kPanelWidth);
    const Range first_span = overlap(Range{0, kSpan} + tile_.key_rows.begin, tile_.key_rows);
    for (int first = 0; first < num_lanes; first += kLanes) {
      fetch(tile_.queries, overlap(Range{2 * kLanes, 3 * kLanes} + (rows.begin + first), rows));
      fetch_keys(share(first_span, first / kLanes, num_lanes / kLanes));
      const float* heads[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {  // spare lanes repeat the last query
        heads[lane] =
            rotated(tile_.queries, std::min(rows.begin + first + lane, rows.end - 1), keys_ + lane * dim_);
      }
      for_each_vector(dim_, [&](int dim, int count) MORAINE_INLINE_LAMBDA {
        Floats square[kLanes];
        MORAINE_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          square[lane] = load(heads[lane] + dim, count) * (tile_.scale * kLog2E);
        }
        transpose(square);
        float* lines = lanes_of(first) + dim * kGroupSize;
        MORAINE_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (i < count) store(lines + i * kGroupSize, square[i]);
        }
      });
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

  // A head's rows lie too far apart for the processor to foresee them.
  MORAINE_INLINE void fetch(Strided<const float> heads, Range rows) const {
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int i = 0; i < dim_; i += kPanelWidth) __builtin_prefetch(heads[row] + i, 0, kIntoL2);
    }
  }

  MORAINE_INLINE void fetch_keys(Range rows) const {
    fetch(tile_.keys, rows);
    fetch(tile_.values, rows);
    if (has_angles()) fetch(tile_.angles, rows);
  }

  // The last group may have fewer panels of queries.
  template <int kPanels>
  void attend(int group) {
    std::copy_n(largest_scores(group), kGroupSize, largest_);
    for (int key = 0; key < num_keys_; key += kFloatTileRows) {
      with_constant_rows<kFloatTileRows>(std::min(kFloatTileRows, num_keys_ - key),
                                         [&](auto height)
                                             MORAINE_INLINE_LAMBDA { score<height(), kPanels>(group, key); });
    }
    weigh(group, kPanels * kPanelWidth);
    for (int dim = 0; dim < dim_; dim += kFloatTileRows) {
      with_constant_rows<kFloatTileRows>(
          std::min(kFloatTileRows, dim_ - dim),
          [&](auto height) MORAINE_INLINE_LAMBDA { add_values<height(), kPanels>(group, dim); });
    }
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void score(int group, int first_key) {
    const float* keys[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) keys[row] = rows_of_keys_[first_key + row];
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
  [[gnu::noinline]] void weigh(int group, int num_lanes) {
    float* const end = scores_ + num_keys_ * kGroupSize;
    for (int lane = 0; lane < num_lanes; lane += kLanes) {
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

  template <int kRows, int kPanels>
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
    const Range rows = tile_.query_rows;
    for (int first = 0; first < rows.size(); first += kLanes) {
      const float* lines = lanes_of(first) + dim_ * kGroupSize;
      const Floats factors = 1 / load(total_weights(first / kGroupSize) + first % kGroupSize);
      const int num_queries = rows.size() - first;
      for_each_vector(dim_, [&](int dim, int count) MORAINE_INLINE_LAMBDA {
        Floats square[kLanes];
        MORAINE_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          square[i] = i < count ? load(lines + (dim + i) * kGroupSize) * factors : Floats{};
        }
        transpose(square);
        MORAINE_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          if (lane < num_queries) store(tile_.outputs[rows.begin + first + lane] + dim, square[lane], count);
        }
      });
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
  const float* rows_of_keys_[kSpan];
  int num_keys_ = 0;

  // Of the current group.
  alignas(kLineBytes) float largest_[kGroupSize];
  alignas(kLineBytes) float factors_[kGroupSize];
};

}  // namespace moraine::cpu::MORAINE_ISA
