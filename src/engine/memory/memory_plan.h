#pragma once

#include <cstdint>
#include <vector>

#include "device/device.h"
#include "engine/weights/placement.h"

// How a rank's memory is spent: on weights, activations, the cache's groups, and encoding images.
namespace moraine {

struct MemoryBudget {
  int64_t usable_bytes = 0;
  int64_t address_bytes = INT64_MAX;  // mapped weights count against these too
  const Device* device = nullptr;     // without one, activations are estimated from its DeviceType
};

// What a device that is open has free now.
MemoryBudget budget_of(const Device& device, const EngineOptions& options);

struct MemoryPlan {
  std::vector<CacheGroup> groups;  // the first is paged
  int num_image_tokens = 0;        // of one image that is being encoded
  WeightPlacement weights;         // of this rank alone
  int64_t expert_copy_bytes = 0;   // for experts that lie on the host

  // Keeps what another rank has room for too.
  void limit_to(const MemoryPlan& other);
  // In tokens, if it has the cache to itself.
  int longest_sequence(int block_size) const;
};

// For one rank. Throws an Error, with the way out, for a model or options that do not fit.
MemoryPlan plan_memory(const Model& model, const EngineOptions& options, const MemoryBudget& budget);
// The `weights` of that plan, also where it would throw.
WeightPlacement weight_placement(const Model& model, const EngineOptions& options,
                                 const MemoryBudget& budget);

// The length of the one request that a device's cache must hold before any memory goes to experts.
int least_length(const Model& model, const EngineOptions& options);

}  // namespace moraine
