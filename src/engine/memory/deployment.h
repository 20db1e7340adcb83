#pragma once

#include <cstdint>

#include "engine/memory/memory_plan.h"

namespace moraine {

// The sizes that all ranks load a model with.
struct Deployment {
  Capacity capacity;
  int max_model_len = 0;
  int max_image_tokens = 0;
  int64_t cache_bytes = 0;  // of the paged groups
};

// `memory` is what every rank has room for. Throws an Error if it cannot hold one request.
Deployment plan_deployment(const Model& model, const EngineOptions& options, const MemoryPlan& memory);

}  // namespace moraine
