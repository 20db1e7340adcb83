#pragma once

#include <algorithm>
#include <cmath>

#include "base/numbers.h"
#include "device/cuda/kernels.h"

// Launching, and what the threads of a warp or a block do together. Blocks are whole warps along x.
namespace moraine::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kMaxThreads = 1024;
inline constexpr unsigned kAllLanes = 0xffffffff;

// The start of shared memory, in a kernel that reduces or scans across its block.
inline constexpr int kReductionBytes = kWarpSize * 8;

inline int threads_for(int count, int most = kMaxThreads) {
  return std::clamp(round_up(count, kWarpSize), kWarpSize, most);
}

template <typename... Parameters>
void start_kernel(const Queue& queue, void (*kernel)(Parameters...), dim3 grid, int threads,
                  int64_t shared_bytes, const std::type_identity_t<Parameters>&... arguments) {
  constexpr int kSharedBytesUnasked = 48 << 10;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if (shared_bytes > kSharedBytesUnasked) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, queue.max_shared_bytes),
          "asking for shared memory");
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = queue.stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int num_threads() { return static_cast<int>(blockDim.x); }
__device__ inline int lane_index() { return thread_index() % kWarpSize; }
__device__ inline int warp_index() { return thread_index() / kWarpSize; }
__device__ inline int num_warps() { return num_threads() / kWarpSize; }

__device__ inline bool is_padding(int token, const int* num_live) {
  return num_live != nullptr && token >= *num_live;
}

template <typename T>
__device__ T* shared_at(int64_t offset_bytes = 0) {
  return reinterpret_cast<T*>(shared_memory() + offset_bytes);
}

struct Plus {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Over each `kLanes` neighbours, all of which get the result.
template <int kLanes = kWarpSize, typename T, typename Combine>
__device__ T warp_reduce(T x, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    x = combine(x, __shfl_xor_sync(kAllLanes, x, distance));
  }
  return x;
}

template <typename T, typename Combine>
__device__ T block_reduce(T x, Combine combine) {
  x = warp_reduce(x, combine);
  if (num_warps() == 1) return x;
  T* const of_warps = shared_at<T>();
  if (lane_index() == 0) of_warps[warp_index()] = x;
  __syncthreads();
  x = of_warps[0];
  for (int warp = 1; warp < num_warps(); ++warp) x = combine(x, of_warps[warp]);
  __syncthreads();
  return x;
}

template <typename T>
struct Scanned {
  T before;  // the sum over the threads before this one
  T total;
};

template <typename T>
__device__ Scanned<T> block_scan(T x) {
  T through = x;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, through, distance);
    if (lane_index() >= distance) through += earlier;
  }
  T* const of_warps = shared_at<T>();
  if (lane_index() == kWarpSize - 1) of_warps[warp_index()] = through;
  __syncthreads();
  Scanned<T> result{through - x, 0};
  for (int warp = 0; warp < num_warps(); ++warp) {
    if (warp < warp_index()) result.before += of_warps[warp];
    result.total += of_warps[warp];
  }
  __syncthreads();
  return result;
}

// Gives this thread's share of the columns to use(i, load(i)). Four loads are under way at a time, which the
// compiler cannot arrange where a store might change the next.
template <typename Load, typename Use>
__device__ void for_columns(int width, Load load, Use use) {
  constexpr int kBatch = 4;
  for (int first = thread_index(); first < width; first += kBatch * num_threads()) {
    float values[kBatch] = {};
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      if (const int i = first + j * num_threads(); i < width) values[j] = load(i);
    }
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      if (const int i = first + j * num_threads(); i < width) use(i, values[j]);
    }
  }
}

}  // namespace moraine::cuda
