#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/open_model.h"
#include "graph/device.h"

// How a model's share of a machine is spent: threads, activations, the cache and recurrent states.
namespace moraine {

namespace cuda {
class Gpu;
}

int thread_count(const EngineOptions& options, int num_sharing_cores = 1);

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
