#pragma once

#include <memory>
#include <span>

#include "checkpoint/tensor.h"
#include "comm/ranks.h"
#include "device/cuda/context.h"

namespace moraine::cuda {

// The ranks' GPUs, joined by NCCL. Every exchange goes on the stream, and may be captured once it has run.
class Links {
 public:
  struct Message {
    int peer;
    std::byte* data;
    int64_t bytes;  // both ends know it; nothing is sent for 0
  };

  // Only loads NCCL, so that a rank which lacks it can say so before any waits for it.
  Links(const Context& context, const Ranks& ranks);
  ~Links();

  // All ranks call it together. A second call does nothing.
  void connect();

  const Ranks& ranks() const { return ranks_; }

  // Among all ranks, this one too.
  void exchange(std::span<const Message> sends, std::span<const Message> receipts);

  // These are within the tensor group. `own` is outside `all`, or in its place there.
  void gather(const float* own, float* all, int64_t floats_each);
  void all_reduce(const std::byte* own, std::byte* total, int64_t count, DType element);

  // As Context::wait(), but a lost rank ends it, with a RankFailure.
  void wait();

 private:
  struct State;

  const Context& context_;
  const Ranks& ranks_;
  std::unique_ptr<State> state_;
};

}  // namespace moraine::cuda
