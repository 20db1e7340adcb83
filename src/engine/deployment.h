#pragma once

#include <cstdint>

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

// With its draft head, if it has one.
int64_t weight_bytes(const Model& model);
int64_t cache_bytes_per_token(const Model& model, const EngineOptions& options);

int thread_count(const EngineOptions& options, int num_sharing_cores = 1);

Element cache_element(const Model& model, const EngineOptions& options);

struct Deployment {
  Capacity capacity;
  int max_model_len = 0;
  int64_t cache_bytes = 0;
};

// For one rank. Throws an Error, with the way out, for options that cannot work in `memory_bytes`.
int count_cache_blocks(const Model& model, const EngineOptions& options, int64_t memory_bytes);

// With the blocks that every rank has room for. Throws an Error if they cannot hold one request.
Deployment plan_deployment(const Model& model, const EngineOptions& options, int num_blocks);

}  // namespace moraine
