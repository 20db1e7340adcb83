#pragma once

#include <cuda_runtime.h>

#include <cstddef>

// Each CUDA thread is a fiber. A warp runs as far as it can before the next one starts, lane after lane, and
// every other block takes its warps and lanes backwards, so that a missing barrier changes a result.
inline thread_local constinit dim3 threadIdx;
inline thread_local constinit dim3 blockIdx;
inline thread_local constinit dim3 blockDim;
inline thread_local constinit dim3 gridDim;

namespace moraine::emulation {

inline thread_local constinit std::byte* block_memory = nullptr;
inline thread_local constinit size_t block_memory_bytes = 0;

// Is given what each of the 32 lanes brought.
using WarpOperation = void (*)(void* const* lanes);

// All must come to the same line.
void meet_warp(WarpOperation operation, void* own, int line);
void meet_block(int line);

// An asynchronous copy lands as late as it may, and until then its place holds NaNs.
void start_copy(void* shared, const void* global);
void close_copy_group();
void land_copies(int num_groups_left);

}  // namespace moraine::emulation
