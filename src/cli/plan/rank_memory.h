#pragma once

#include <cstdint>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "engine/weights/expert_split.h"
#include "platform/remarks.h"

namespace moraine::cli {

// What the engine would leave to the host, and what the device would then hold.
struct PlannedSplit {
  ExpertSplit experts;
  bool is_automatic = false;  // and then the rest of RankMemory is without it
  int64_t device_weight_bytes = 0;
  int64_t copy_bytes = 0;
  int64_t cache_tokens = 0;
};

// What the fullest rank holds.
struct RankMemory {
  int64_t weight_bytes = 0;
  int64_t kv_bytes_per_token = 0;
  int64_t cache_tokens = 0;  // the longest request that there is room for
  bool would_start = true;   // but for memory
  bool is_estimate = false;  // from the config's sizes, where moraine has no graph to count
  std::optional<PlannedSplit> split;
};

// Reads no weights. What keeps the model from running so goes to the warnings; an option that no config
// would make right throws an Error. Gives nothing if the config is too strange even for an estimate.
std::optional<RankMemory> rank_memory(const Checkpoint& checkpoint, EngineOptions options,
                                      std::optional<int64_t> usable_bytes, Remarks& remarks);

// That which the engine would go by, or a guess for a model that it cannot build.
ModelShape model_shape(const Checkpoint& checkpoint);

}  // namespace moraine::cli
