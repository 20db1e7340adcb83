#pragma once

#include <vector>

#include "device/cuda/weights.h"
#include "graph/step.h"

namespace moraine::cuda {

// What a program remembers of its sequences: the paged cache, and the slots for recurrent states.
class StateStore {
 public:
  StateStore(const Graph& graph, const Capacity& capacity, WeightStore& weights);

  // Room to set any one layer of every slot aside.
  static int64_t spare_bytes(const Graph& graph, const Capacity& capacity);

  const CacheView& cache(CacheId id) const { return caches_[id]; }
  int recurrent_group() const { return recurrent_group_; }
  float* states(StateId id) const { return states_[id]; }
  float* spares() const { return spares_.data<float>(); }

  // On the GPU, in the order of Program::export_block().
  std::vector<std::span<std::byte>> parts_of(int group, int block) const;

 private:
  // The keys or the values or the states of one layer.
  struct Part {
    int group;
    int64_t block_bytes;
    Memory memory;
  };

  std::byte* add_part(const Capacity& capacity, int group, int64_t block_bytes, std::string_view purpose);

  int recurrent_group_ = -1;
  std::vector<Part> parts_;
  std::vector<CacheView> caches_;
  std::vector<float*> states_;
  Memory spares_;
};

}  // namespace moraine::cuda
