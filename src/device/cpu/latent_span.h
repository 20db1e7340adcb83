#pragma once

#include <cstdint>

#include "device/cpu/kv_cache.h"
#include "device/cpu/packed_matrix.h"

namespace moraine::cpu {

// Latents are taken in spans that start at multiples of this. A span is whole register tiles, and at
// DeepSeek's sizes it stays in the L2 cache between the two products that read it.
inline constexpr int kLatentsPerSpan = 192;

// What one span gives each query: the latents summed by exp(score - largest), that largest score, and the sum
// of the weights.
struct SpanSums {
  float* data;
  int rank;

  // In floats.
  static int64_t stride(int rank) { return round_up(rank, kPanelWidth) + kPanelWidth; }

  float* latents(int query) const { return data + query * stride(rank); }
  float& largest_score(int query) const { return latents(query + 1)[-2]; }
  float& total_weight(int query) const { return latents(query + 1)[-1]; }
};

// Some queries of one sequence, against one span of its cache.
struct LatentSpan {
  const CacheLayer& cache;
  const int* blocks;
  Range positions;
  int num_queries;
  const float* queries;        // scaled, as panels [dim][16]; the last is padded with zeros
  const int* query_positions;  // padded likewise
  SpanSums sums;
  float* scratch;

  static int64_t scratch_floats(int num_queries, int head_dim) {
    return int64_t{round_up(num_queries, kPanelWidth)} * kLatentsPerSpan +
           int64_t{kPanelWidth} * round_up(head_dim, kPanelWidth);
  }
};

}  // namespace moraine::cpu
