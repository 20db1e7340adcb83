#pragma once

#include "device/cuda/expert_products.h"

namespace moraine::cuda {

// Takes some experts from the checkpoint to the GPU, through pinned memory. The host's own copy is of no use
// for that, as it is packed for other kernels.
class ExpertParcel {
 public:
  ExpertParcel(const Context& context, const ExpertHost& host, int64_t bytes);

  bool has_room_for(const ExpertProducts& layer) const;
  int64_t used_bytes() const { return used_bytes_; }

  // `destination` has the layer's expert_bytes().
  void add(ExpertProducts& layer, int expert, std::byte* destination);

  // Calls no CUDA, so without a pool it may run beside steps. The stream has been waited for since the last
  // send(). Throws an Error, after which the parcel is of no more use.
  void read(ThreadPool* pool);

  // Waits for the stream, starts the copies, and leaves the parcel empty.
  void send();

 private:
  struct Item {
    ExpertProducts* layer;
    int product;
    int expert;
    std::byte* image;
    std::byte* destination;
    MatrixView view;
  };

  const Context& context_;
  const ExpertHost& host_;
  Memory images_;
  int64_t used_bytes_ = 0;
  std::vector<Item> items_;
};

}  // namespace moraine::cuda
