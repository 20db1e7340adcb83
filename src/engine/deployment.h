#pragma once

#include <cstdint>
#include <vector>

#include "device/device.h"
#include "engine/open_model.h"
#include "engine/weights/placement.h"

// How a rank's memory is spent: on weights, activations, the cache's groups, and encoding images.
namespace moraine {

struct CacheRoom {
  std::vector<CacheGroup> groups;  // the first is paged
  int num_image_tokens = 0;        // of one image that is being encoded
  WeightPlacement weights;         // of this rank alone
  int64_t expert_copy_bytes = 0;   // for experts that lie on the host

  // Keeps what another rank has room for too.
  void share_with(const CacheRoom& other);

  // That the cache holds alone.
  int longest_sequence(int block_size) const;
};

// For one rank. Throws an Error, with the way out, for a model or options that cannot work on the device.
CacheRoom cache_room(const Model& model, const EngineOptions& options, const Device& device);

// An estimate of the same, for a device that is not at hand.
CacheRoom cache_room(const Model& model, const EngineOptions& options, int64_t usable_bytes);

// The `weights` of that estimate, also where it would throw.
WeightPlacement weight_placement(const Model& model, const EngineOptions& options, int64_t usable_bytes);

// Unless the options say which experts lie on the host, puts some there if the device would have no room for
// a request otherwise. `host_bytes` is what they may take there.
void split_to_fit(Model& model, const EngineOptions& options, const Device& device, int64_t host_bytes);

// An estimate of the same, for a machine that is not at hand.
void split_to_fit(Model& model, const EngineOptions& options, int64_t usable_bytes);

struct Deployment {
  Capacity capacity;
  int max_model_len = 0;
  int max_image_tokens = 0;
  int64_t cache_bytes = 0;  // of the paged groups
};

// With the room that every rank has. Throws an Error if it cannot hold one request.
Deployment plan_deployment(const Model& model, const EngineOptions& options, const CacheRoom& room);

// Of one cache group, with the draft head's layers.
int64_t block_bytes(const Model& model, const EngineOptions& options, Retention group);

}  // namespace moraine
