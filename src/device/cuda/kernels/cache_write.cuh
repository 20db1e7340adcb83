#pragma once

#include "device/cuda/kernels/paged_cache.cuh"

namespace moraine::cuda {
namespace cache_write {

inline constexpr int kWarps = 4;

// Entry i of x, rotated in halves.
template <typename Value>
__device__ float rotated(Value x, int i, const float* angles, int rotary_dim) {
  const int half = rotary_dim / 2;
  if (i >= rotary_dim) return x(i);
  if (i < half) return x(i) * angles[i] - x(half + i) * angles[half + i];
  return x(i) * angles[i - half] + x(i - half) * angles[i];
}

// Of queries, keys or values.
__device__ inline void write_head(const CacheWrite& op, int64_t token, int head, int slot,
                                  const float* angles) {
  const CacheView& cache = op.cache;
  const int dim = cache.key_dim;
  const float* x = op.x + (token * (op.num_heads + 2 * cache.num_heads) + head) * dim;
  const int key_head = head - op.num_heads;
  if (const int value_head = key_head - cache.num_heads; value_head >= 0) {
    for (int i = lane_index(); i < dim; i += kWarpSize) {
      store(cache, cache.values, slot, value_head * dim + i, x[i]);
    }
    return;
  }
  const Normalizer normed = warp_normalizer(key_head < 0 ? op.query_norm : op.key_norm, x, dim);
  for (int i = lane_index(); i < dim; i += kWarpSize) {
    const float value = rotated([&](int j) { return normed(j, x[j]); }, i, angles, op.rotary_dim);
    if (key_head < 0) {
      op.y[(token * op.num_heads + head) * dim + i] = value;
    } else {
      store(cache, cache.keys, slot, key_head * dim + i, value);
    }
  }
}

// The head after the last is the latent with its key.
__device__ inline void write_latent_head(const CacheWrite& op, int64_t token, int head, int slot,
                                         const float* angles) {
  const CacheView& cache = op.cache;
  const bool is_query = head < op.num_heads;
  const float* latent = op.compressed + token * cache.key_dim;
  const float* end = is_query ? op.x + (token * op.num_heads + head + 1) * op.query_dim - op.rotary_dim
                              : latent + cache.value_dim;
  const int half = op.rotary_dim / 2;
  const auto in_halves = [&](int i) { return end[op.interleaved ? i % half * 2 + i / half : i]; };
  for (int i = lane_index(); i < op.rotary_dim; i += kWarpSize) {
    const float value = rotated(in_halves, i, angles, op.rotary_dim);
    if (is_query) {
      op.y[(token * op.num_heads + head) * op.rotary_dim + i] = value;
    } else {
      store(cache, cache.keys, slot, cache.value_dim + i, value);
    }
  }
  if (is_query) return;
  const Normalizer normed = warp_normalizer(op.key_norm, latent, cache.value_dim);
  for (int i = lane_index(); i < cache.value_dim; i += kWarpSize) {
    store(cache, cache.keys, slot, i, normed(i, latent[i]));
  }
}

// A warp for each head of each token.
__global__ void write_kernel(const CacheWrite op, int num_heads) {
  const int token = static_cast<int>(blockIdx.x);
  const int head = static_cast<int>(blockIdx.y) * kWarps + warp_index();
  if (token >= op.step->num_tokens || head >= num_heads) return;
  const int slot = op.cache.block_size > 0 ? op.step->caches[op.cache.group].slots[token] : token;
  const float* angles = op.angles + int64_t{token} * op.rotary_dim;
  if (op.compressed != nullptr) return write_latent_head(op, token, head, slot, angles);
  write_head(op, token, head, slot, angles);
}

}  // namespace cache_write

void launch(const Queue& queue, const CacheWrite& write, int num_tokens) {
  using cache_write::kWarps;
  const int num_heads = write.num_heads + (write.compressed != nullptr ? 1 : 2 * write.cache.num_heads);
  start_kernel(queue, cache_write::write_kernel, dim3(num_tokens, ceil_div(num_heads, kWarps)),
               kWarps * kWarpSize, 0, write, num_heads);
}

}  // namespace moraine::cuda
