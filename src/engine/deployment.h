#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "graph/device.h"
#include "models/model.h"

// What the engine's options come to for one model on one machine.
namespace moraine {

// A rank's shard of the model, with the weights and the recipe that the options ask for. Its problems are not
// thrown.
Model open_model(const Checkpoint& checkpoint, const EngineOptions& options, int rank = 0);

// The same, ready for a device, or an Error with its problems.
Model runnable_model(const Checkpoint& checkpoint, const EngineOptions& options, int rank = 0);

int thread_count(const EngineOptions& options);

Element cache_element(const Model& model, const EngineOptions& options);

struct Deployment {
  Capacity capacity;
  int max_model_len = 0;
  int64_t cache_bytes = 0;
  std::vector<int> capture_sizes;
};

// Throws an Error, with the way out, for options that cannot work in `memory_bytes`.
Deployment plan_deployment(const Model& model, const EngineOptions& options, int64_t memory_bytes);

}  // namespace moraine
