#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "device/cpu/kv_cache.h"
#include "device/cpu/packed_matrix.h"

namespace moraine::cpu {

// Some queries of one token, against a few plain rows from anywhere in a cache.
struct RowSpan {
  static constexpr int kLength = 128;
  static constexpr int kQueriesPerTile = 4;
  static constexpr int kLookahead = 12;  // rows that are fetched before their turn

  // Its rows are the first of `num_entries`, whose numbers entry(i) gives.
  void find_rows(const int* blocks, int head, int num_entries, const auto& entry) {
    num_rows = std::min(num_entries, kLength);
    for (int i = 0; i < num_rows + kLookahead + kPanelWidth; ++i) {
      rows[i] = i < num_entries ? cache.entry(blocks, head, entry(i)) : rows[i - 1];
    }
  }

  static int64_t query_stride(int key_dim) { return round_up(key_dim, kPanelWidth); }
  static int64_t query_floats(int num_queries, int key_dim) {
    return round_up(num_queries, kQueriesPerTile) * query_stride(key_dim);
  }
  static int64_t scratch_floats(int num_queries) {
    return int64_t{round_up(num_queries, kQueriesPerTile)} * kLength;
  }

  const CacheLayer& cache;
  int key_dim;
  int num_queries;
  const float* queries;  // query_floats() of them, padded with zeros
  float* scratch;
  int num_rows = 0;
  std::array<const std::byte*, kLength + kLookahead + kPanelWidth> rows;
};

}  // namespace moraine::cpu
