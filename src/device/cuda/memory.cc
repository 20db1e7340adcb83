#include "device/cuda/memory.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "device/cuda/kernels.h"

namespace moraine::cuda {

Memory Memory::on_gpu(int64_t bytes, std::string_view purpose) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<int64_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    throw Error(
        "the GPU has no {} left for {}; lower --gpu-memory-utilization, or stop what else uses the GPU",
        format_bytes(bytes), purpose);
  }
  check(status, "allocating memory");
  Memory memory;
  memory.data_.reset(data, cudaFree);
  memory.bytes_ = bytes;
  return memory;
}

Memory Memory::pinned(int64_t bytes, std::string_view purpose) {
  void* data = nullptr;
  if (const cudaError_t status = cudaMallocHost(&data, std::max<int64_t>(bytes, 1)); status != cudaSuccess) {
    throw Error("cannot pin {} of memory for {}: {}", format_bytes(bytes), purpose,
                cudaGetErrorString(status));
  }
  Memory memory;
  memory.data_.reset(data, cudaFreeHost);
  memory.bytes_ = bytes;
  return memory;
}

}  // namespace moraine::cuda
