#pragma once

#include <cstdint>

#include "device/cpu/packed_matrix.h"

namespace moraine::cpu {

// What one span of the cache gives each query: the values summed by exp(score - largest), that largest score,
// and the sum of the weights.
struct SpanSums {
  float* data;
  int width;

  // In floats.
  static int64_t stride(int width) { return round_up(width, kPanelWidth) + kPanelWidth; }

  float* values(int query) const { return data + query * stride(width); }
  float& largest_score(int query) const { return values(query + 1)[-2]; }
  float& total_weight(int query) const { return values(query + 1)[-1]; }
};

}  // namespace moraine::cpu
