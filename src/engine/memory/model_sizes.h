#pragma once

#include <cstdint>
#include <vector>

#include "engine/options.h"
#include "graph/step.h"
#include "models/model.h"

// The sizes of a rank's shard of a model. They include its draft head and its encoder, if it has them.
namespace moraine {

int64_t weight_bytes(const Model& model);
int64_t cache_bytes_per_token(const Model& model, const EngineOptions& options);
// Of a block of one cache group.
int64_t block_bytes(const Model& model, const EngineOptions& options, Retention group);

// The most that a step may ask for, with these cache groups.
Capacity step_capacity(const Model& model, const EngineOptions& options, std::vector<CacheGroup> groups);

}  // namespace moraine
