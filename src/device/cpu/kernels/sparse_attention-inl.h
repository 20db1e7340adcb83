#pragma once

#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Lane i of the result is the sum of the lanes of vectors[i], in an order that is the same for every i.
MORAINE_INLINE Floats sums_of_lanes(Floats (&vectors)[kLanes]) {
  MORAINE_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    const auto is_upper = (lane_numbers() & distance) != 0;
    MORAINE_UNROLL
    for (int i = 0; i < distance; ++i) {
      const Floats traded = is_upper ? vectors[i] : vectors[i + distance];
      vectors[i] = (is_upper ? vectors[i + distance] : vectors[i]) + swap_lanes(traded, distance);
    }
  }
  return vectors[0];
}

// Selected rows are scattered, and may serve as few as four queries. So neither is transposed: lanes run
// along the row, and a tile has as many sums as lanes, which fold into one vector.
template <typename T>
class RowProducts {
 public:
  explicit RowProducts(const RowSpan& span) : span_(span), stride_(RowSpan::query_stride(span.key_dim)) {
    for (int query = 0; query < span.num_queries; query += kQueries) {
      for (int row = 0; row < padded_rows(); row += kRows) {
        query == 0 ? score<true>(query, row) : score<false>(query, row);
      }
    }
  }

  void sum_relus(const float* weights, float* sums) const {
    for (int row = 0; row < span_.num_rows; row += kLanes) {
      Floats sum{};
      for (int query = 0; query < span_.num_queries; ++query) {
        const float weight = weights != nullptr ? weights[query] : 1;
        sum = multiply_add(max(Floats{}, load(scores(query) + row)), broadcast(weight), sum);
      }
      store(sums + row, sum);
    }
  }

  void attend(int first_value, SpanSums sums) const {
    for (int query = 0; query < span_.num_queries; ++query) {
      const float most = largest(scores(query), span_.num_rows);
      sums.largest_score(query) = most;
      sums.total_weight(query) = exponentiate(scores(query), most, 1, span_.num_rows, scores(query));
    }
    for_each_tile<kFloatTileRows, kFloatAccumulators>(
        span_.num_queries, {0, ceil_div(sums.width, kPanelWidth)},
        [&]<int kHeight, int kPanels>(int query, int panel) {
          add_values<kHeight, kPanels>(query, first_value, panel * kPanelWidth, sums);
        });
  }

 private:
  static constexpr int kQueries = RowSpan::kQueriesPerTile;
  static constexpr int kRows = kLanes / kQueries;

  int padded_rows() const { return round_up(span_.num_rows, kLanes); }
  float* scores(int query) const { return span_.scratch + query * RowSpan::kLength; }
  const T* row_at(int64_t index) const { return reinterpret_cast<const T*>(span_.rows[index]); }

  template <bool kFetches>
  [[gnu::noinline]] void score(int first_query, int first_row) const {
    const T* keys[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) keys[row] = row_at(first_row + row);
    const int64_t stride = stride_;
    const float* queries = span_.queries + first_query * stride;
    // Values may follow the key, and are fetched with it.
    const bool has_values = span_.cache.head_dim > span_.key_dim;

    Floats sums[kLanes] = {};
    for (int64_t dim = 0; dim < stride; dim += kLanes) {
      MORAINE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if constexpr (kFetches) {
          __builtin_prefetch(row_at(first_row + RowSpan::kLookahead + row) + (dim << int{has_values}), 0,
                             kIntoL2);
        }
        const Floats key = load(keys[row] + dim);
        MORAINE_UNROLL
        for (int query = 0; query < kQueries; ++query) {
          Floats& sum = sums[query * kRows + row];
          sum = multiply_add(load(queries + query * stride + dim), key, sum);
        }
      }
    }
    float folded[kLanes];
    store(folded, sums_of_lanes(sums));
    MORAINE_UNROLL
    for (int query = 0; query < kQueries; ++query) {
      std::memcpy(scores(first_query + query) + first_row, folded + query * kRows, kRows * sizeof(float));
    }
  }

  template <int kHeight, int kPanels>
  [[gnu::noinline]] void add_values(int first_query, int first_value, int first_dim, SpanSums totals) const {
    const float* weights[kHeight];
    MORAINE_UNROLL
    for (int query = 0; query < kHeight; ++query) weights[query] = scores(first_query + query);
    Floats sums[kHeight][kPanels][kVectorsPerPanel] = {};
    accumulate(sums, weights, {0, span_.num_rows}, [&](int64_t row, int panel, int v) MORAINE_INLINE_LAMBDA {
      return load(row_at(row) + first_value + first_dim + panel * kPanelWidth + v * kLanes);
    });
    for_each_sum<kHeight, kPanels>([&](int query, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(totals.values(first_query + query) + first_dim + panel * kPanelWidth + v * kLanes,
            sums[query][panel][v]);
    });
  }

  const RowSpan& span_;
  const int64_t stride_;
};

}  // namespace moraine::cpu::MORAINE_ISA
