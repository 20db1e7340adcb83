#pragma once

#include "graph/step.h"

namespace moraine {

// For lone_step() over a sequence of up to `length` tokens, in steps of any size.
inline Capacity lone_capacity(const Graph& graph, int length) {
  constexpr int kBlockSize = 16;
  Capacity capacity{.num_tokens = length, .num_outputs = length, .block_size = kBlockSize};
  for (const Retention retention : retentions_of(graph)) {
    capacity.cache_groups.push_back({retention, retention.is_paged() ? ceil_div(length, kBlockSize) : 1});
  }
  return capacity;
}

}  // namespace moraine
