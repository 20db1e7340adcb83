#pragma once

#include <cstdint>

#include "device/cpu/kv_cache.h"
#include "device/cpu/span_sums.h"

namespace moraine::cpu {

// Latents are taken in spans that start at multiples of this. A span is whole register tiles, and at
// DeepSeek's sizes it stays in the L2 cache between the two products that read it.
inline constexpr int kLatentsPerSpan = 192;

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

  // Scores; a tile of latents; and with integers, the span's latents in pairs and a step for each query.
  static int64_t scratch_floats(int num_queries, int head_dim) {
    return int64_t{round_up(num_queries, kPanelWidth)} * (kLatentsPerSpan + 1) +
           int64_t{kPanelWidth + kLatentsPerSpan / 2} * round_up(head_dim, kPanelWidth);
  }
};

}  // namespace moraine::cpu
