#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

// An emulated machine with GPUs, which is as unforgiving as CUDA's manuals allow. Work runs as late as it
// may: when its stream is waited for. New memory holds NaNs, is fenced by AddressSanitizer, and faults if the
// host touches it. Breaking any rule ends the process with a message.
namespace moraine::emulation {

// Tests may change it between engines.
struct Machine {
  int driver_version = CUDART_VERSION;
  int num_gpus = 8;
  int compute_capability = 9;
  int64_t memory_bytes = 64 << 20;
  std::string missing_library;
  bool blas_has_kernels = true;

  // Whether work on a stream that another awaits runs as early as it may, or as late. Left out, a seeded coin
  // decides at each wait.
  std::optional<bool> forks_run_early;
};
inline Machine machine;

inline std::atomic<bool> has_crashed = false;  // which every later wait reports

struct Counts {
  std::atomic<int64_t> allocations;
  std::atomic<int64_t> kernel_launches;
  std::atomic<int64_t> kernels_done;
  std::atomic<int64_t> graph_launches;
  std::atomic<int64_t> blas_products;
  std::atomic<int64_t> bytes_to_host;
};
inline Counts counts;

// Called after each launch of a graph, and before each wait that has work to do and each host function.
inline std::function<void(std::string_view event)> observer;

[[noreturn]] void breach(std::string_view rule);

inline void require(bool holds, const char* rule) {
  if (!holds) [[unlikely]] {
    breach(rule);
  }
}

// For the libraries. Work that returns false is not done yet, and is tried again.
void enqueue(cudaStream_t stream, std::function<bool()> work);
bool is_capturing();  // on this thread
void require_on_gpu(const void* data, size_t bytes);

// Runs every thread of every block.
void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace moraine::emulation
