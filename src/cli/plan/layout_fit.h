#pragma once

#include <cstdint>
#include <optional>

#include "cli/plan/rank_memory.h"

namespace moraine::cli {

// Whether a rank's weights, a step and the cache of one request fit a device.
struct LayoutFit {
  int64_t device_bytes = 0;
  int wanted_tokens = 0;  // of that request
  bool fits = false;
  std::optional<Layout> other_layout;  // if not: that with the fewest ranks which does
};

// What the engine would take of a device's memory.
std::optional<int64_t> usable_part(std::optional<int64_t> device_bytes, const EngineOptions& options);

// `memory` is for the options' layout, and that part.
LayoutFit judge_layout(const Checkpoint& checkpoint, EngineOptions options, const RankMemory& memory,
                       int64_t device_bytes);

}  // namespace moraine::cli
