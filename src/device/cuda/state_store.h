#pragma once

#include <vector>

#include "device/cuda/weights.h"
#include "graph/device.h"

namespace moraine::cuda {

// What a program remembers of its sequences: the paged cache, and the slots for recurrent states.
class StateStore {
 public:
  StateStore(const Graph& graph, const Capacity& capacity, WeightStore& weights);

  // Room to set any one layer of every slot aside.
  static int64_t spare_bytes(const Graph& graph, const Capacity& capacity);

  const CacheView& cache(CacheId id) const { return caches_[id]; }
  float* states(StateId id) const { return states_[id].data<float>(); }
  float* spares() const { return spares_.data<float>(); }

 private:
  std::vector<Memory> cache_memory_;
  std::vector<CacheView> caches_;
  std::vector<Memory> states_;
  Memory spares_;
};

}  // namespace moraine::cuda
