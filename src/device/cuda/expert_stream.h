#pragma once

#include <array>

#include "device/cuda/expert_parcel.h"

namespace moraine::cuda {

// Passes experts through a little of the GPU's memory, a parcel at a time. The host reads the next parcel
// while the GPU takes one in and multiplies.
class ExpertStream {
 public:
  // Its part of the memory that these layers have for copies. 0 if that holds all of them, or none.
  static int64_t share_of(int64_t bytes, const std::deque<ExpertProducts>& layers);

  ExpertStream(const Context& context, const ExpertHost& host, const std::deque<ExpertProducts>& layers,
               int64_t bytes);

  // Adds the routes to these experts to the layer's sums, and waits. Throws an Error if one cannot be read.
  void run(ExpertProducts& layer, std::span<const int> experts, Extent& extent);

 private:
  const Context& context_;
  ThreadPool& pool_;
  Memory landing_;
  ExpertSet landed_;
  std::array<ExpertParcel, 2> parcels_;
};

}  // namespace moraine::cuda
