#pragma once

#include "device/cuda/context.h"

namespace moraine::cuda {

// A second stream, for work that runs beside the context's between a fork and a join. In a capture it becomes
// a branch of the graph.
class Branch {
 public:
  explicit Branch(const Context& context);

  // Waits for both streams, as a function on the host may still be due.
  ~Branch();

  // What follows on the branch waits for all that is on the context's stream by now, and the other way round.
  void fork() const { order(trunk_, stream_.get()); }
  void join() const { order(stream_.get(), trunk_); }

  // The function runs on a thread of the driver's, and may neither throw nor call CUDA.
  void call(void (*function)(void*), void* argument) const;

  // From pinned memory.
  void upload(void* to, const void* from, int64_t bytes) const;

  // Context::wait() spins, which would take a core from those that work on the host. It reports the failures.
  void sleep_until_idle() const;

 private:
  using Event = std::shared_ptr<std::remove_pointer_t<cudaEvent_t>>;

  static Event make_event(unsigned flags);
  void order(cudaStream_t earlier, cudaStream_t later) const;

  cudaStream_t trunk_;
  std::shared_ptr<std::remove_pointer_t<cudaStream_t>> stream_;
  Event passed_;
  Event idle_;
};

}  // namespace moraine::cuda
