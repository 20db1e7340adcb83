#pragma once

#include <cstdint>

#include "engine/memory/memory_plan.h"

namespace moraine {

// Unless the options say which experts lie on the host, puts some there if the device would have no room for
// a request otherwise. `host_bytes` is what they may take there.
void offload_experts_to_fit(Model& model, const EngineOptions& options, const MemoryBudget& budget,
                            int64_t host_bytes = INT64_MAX);

}  // namespace moraine
