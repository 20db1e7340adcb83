#pragma once

#include <algorithm>
#include <cstdint>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "graph/device.h"
#include "models/model.h"

// What the engine's options come to for one model on one machine.
namespace moraine {

namespace cuda {
class Gpu;
}

// A rank's shard of the model, with the weights and the recipe that the options ask for. Its problems are not
// thrown.
Model open_model(const Checkpoint& checkpoint, const EngineOptions& options, int rank = 0);

// The same, ready for a device, or an Error with its problems.
Model runnable_model(const Checkpoint& checkpoint, const EngineOptions& options, int rank = 0);

// With its draft head and its encoder, if it has them.
int64_t weight_bytes(const Model& model);
int64_t cache_bytes_per_token(const Model& model, const EngineOptions& options);

int thread_count(const EngineOptions& options, int num_sharing_cores = 1);

Element cache_element(const Model& model, const EngineOptions& options);

struct Deployment {
  Capacity capacity;
  int max_model_len = 0;
  int max_picture_tokens = 0;
  int64_t cache_bytes = 0;
};

struct CacheRoom {
  int num_blocks = 0;
  int num_states = 0;          // recurrent ones
  int num_picture_tokens = 0;  // of one picture that is being encoded

  CacheRoom shared_with(const CacheRoom& other) const {
    return {std::min(num_blocks, other.num_blocks), std::min(num_states, other.num_states),
            std::min(num_picture_tokens, other.num_picture_tokens)};
  }
};

// For one rank. Throws an Error, with the way out, for options that cannot work in `memory_bytes`.
CacheRoom cache_room(const Model& model, const EngineOptions& options, int64_t memory_bytes);

// The same on a GPU, where all is allocated at once, and the cache takes whatever is left. Throws an Error
// too if the model has something that no kernel can run.
CacheRoom cache_room(const Model& model, const EngineOptions& options, const cuda::Gpu& gpu);

// With the room that every rank has. Throws an Error if it cannot hold one request.
Deployment plan_deployment(const Model& model, const EngineOptions& options, CacheRoom room);

}  // namespace moraine
