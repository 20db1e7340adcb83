#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "device/cuda/kernels.h"
#include "device/cuda/memory.h"

namespace moraine::cuda {

// One GPU, with the one stream that all work goes through.
class Context {
 public:
  using CapturedGraph = std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>>;

  // Throws an Error, with the way out, if there is no such GPU that the kernels can run on.
  explicit Context(int index);

  const std::string& name() const { return name_; }
  const Queue& queue() const { return queue_; }

  // CUDA keeps the current GPU for each thread, so every way into the layer starts with this.
  void enter() const;

  // These return at once. Memory on the host must be pinned.
  void copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) const;
  void fill(void* to, int byte, int64_t bytes) const;

  // From any memory, and any thread. It waits.
  void upload(void* to, std::span<const std::byte> bytes) const;

  // These throw a RankFailure if the GPU has failed, which nothing recovers from.
  void wait() const;
  bool is_idle() const;

  // What `launch` puts on the stream is recorded and does not run.
  CapturedGraph capture(const std::function<void()>& launch) const;
  void replay(const CapturedGraph& graph) const;

 private:
  void require_alive(cudaError_t status) const;

  int index_;
  std::string name_;
  std::shared_ptr<std::remove_pointer_t<cudaStream_t>> stream_;
  Memory workspace_;
  Queue queue_;
};

}  // namespace moraine::cuda
