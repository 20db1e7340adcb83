#pragma once

#include "device/cuda/kernels/flash_attention.cuh"

namespace moraine::cuda {
namespace attention {

// In fp32, for any cache. A warp has one query; its lanes run across keys for the scores, then across
// columns.
__global__ void plain_kernel(const Attention op) {
  const CacheView& cache = op.cache;
  const int token = static_cast<int>(blockIdx.x);
  if (token >= op.step->num_tokens) return;
  const int64_t query = int64_t{token} * op.num_heads + blockIdx.y;
  const int head = static_cast<int>(blockIdx.y) / (op.num_heads / cache.num_heads);
  const StepSequence sequence = op.step->sequences[op.step->tokens[token].sequence];
  const Keys keys = own_split(op, visible_keys(op, sequence, token));

  int64_t* const entries = shared_at<int64_t>();
  float* const weights = reinterpret_cast<float*>(entries + kTileKeys);
  float* const x = weights + kTileKeys;
  float* const sums = x + cache.key_dim;
  for (int i = lane_index(); i < cache.key_dim; i += kWarpSize) x[i] = query_value(op, query, head, i);
  for (int i = lane_index(); i < cache.value_dim; i += kWarpSize) sums[i] = 0;

  float highest = kNoScore;
  float total = 0;
  for (int first = keys.begin; first < keys.end; first += kTileKeys) {
    __syncwarp();
    const int count = min(kTileKeys, keys.end - first);
    float score = -INFINITY;
    if (lane_index() < count) {
      const int64_t entry = entry_of(op, token, first + lane_index(), head);
      entries[lane_index()] = entry;
      score = 0;
      for (int i = 0; i < cache.key_dim; ++i) score += x[i] * cached(cache, cache.keys, entry, head, i);
      score *= op.scale * kLog2E;
    }
    const float peak = warp_reduce(fmaxf(highest, score), Larger());
    const float decay = exp2f(highest - peak);
    highest = peak;
    weights[lane_index()] = exp2f(score - peak);
    total = total * decay + weights[lane_index()];
    __syncwarp();
    for (int i = lane_index(); i < cache.value_dim; i += kWarpSize) {
      float sum = sums[i] * decay;
      for (int key = 0; key < count; ++key) {
        sum += weights[key] * cached(cache, cache.values, entries[key], head, i);
      }
      sums[i] = sum;
    }
  }
  total = warp_reduce(total, Plus());
  const Result result = result_of(op, query, highest, total, lane_index() == 0);
  if (result.y == nullptr) return;
  for (int i = lane_index(); i < cache.value_dim; i += kWarpSize) {
    result.store(i, sums[i] * scale_of(cache, cache.values, head, i));
  }
}

inline constexpr int kMaxSplits = kWarpSize;

// A block for each query, and in each warp a lane for the weight of each split.
__global__ void merge_kernel(const Attention op) {
  if (static_cast<int>(blockIdx.x) >= op.step->num_tokens) return;
  const int64_t query = int64_t{blockIdx.x} * op.num_heads + blockIdx.y;
  const int dim = op.cache.value_dim;
  const bool is_split = lane_index() < op.num_splits;
  const float own_highest = is_split ? partial_of(op, query, lane_index())[dim] : kNoScore;
  const float highest = warp_reduce(own_highest, Larger());
  const float weight =
      is_split ? partial_of(op, query, lane_index())[dim + 1] * exp2f(own_highest - highest) : 0;
  const Result result = whole_result(op, query, highest, warp_reduce(weight, Plus()), thread_index() == 0);
  float* const weights = shared_at<float>();
  if (warp_index() == 0) weights[lane_index()] = weight;
  __syncthreads();
  for (int i = thread_index(); i < dim; i += num_threads()) {
    float sum = 0;
    for (int split = 0; split < op.num_splits; ++split) {
      if (weights[split] != 0) sum += weights[split] * partial_of(op, query, split)[i];
    }
    result.store(i, sum);
  }
}

// Enough to give every multiprocessor a few blocks. It cannot depend on the contexts, which a graph never
// sees.
inline int count_splits(const Queue& queue, const Attention& op, int num_tokens, int64_t num_blocks) {
  constexpr int kBlocksPerMultiprocessor = 4;
  const int64_t split_bytes = int64_t{num_tokens} * op.num_heads * (op.cache.value_dim + 2) * 4;
  const int64_t wanted = queue.num_multiprocessors * kBlocksPerMultiprocessor / num_blocks;
  return static_cast<int>(
      std::clamp<int64_t>(std::min(wanted, queue.workspace_bytes / split_bytes), 1, kMaxSplits));
}

// Its copies take 16 aligned bytes.
inline bool suits_tensor_cores(const Queue& queue, const Attention& op, const FlashShape& shape) {
  const CacheView& cache = op.cache;
  const bool values_are_aligned =
      shape.tile_rows == kTileKeys ||
      (cache.value_dim % 8 == 0 && reinterpret_cast<uintptr_t>(cache.values.data) % 16 == 0);
  return op.may_narrow && cache.type != Type::f32 && cache.row_dim % 8 == 0 && cache.key_dim % 8 == 0 &&
         values_are_aligned && cache.value_dim <= kFlashWarps * kWarpColumns &&
         shape.shared_bytes() <= queue.max_shared_bytes;
}

}  // namespace attention

void launch(const Queue& queue, Attention op, int num_tokens, int num_sequences) {
  using namespace attention;
  if (num_tokens == 0) return;
  const CacheView& cache = op.cache;
  const FlashShape shape(cache);
  op.partials = reinterpret_cast<float*>(queue.workspace);
  if (suits_tensor_cores(queue, op, shape)) {
    const int group = op.num_heads / cache.num_heads;
    const int num_tiles = op.selection != nullptr ? num_tokens * ceil_div(group, shape.num_queries)
                                                  : num_tokens * group / shape.num_queries + num_sequences;
    op.num_splits = count_splits(queue, op, num_tokens, int64_t{num_tiles} * cache.num_heads);
    start_kernel(queue, cache.type == Type::bf16 ? flash_kernel<Type::bf16> : flash_kernel<Type::f16>,
                 dim3(num_tiles, cache.num_heads, op.num_splits), kFlashThreads, shape.shared_bytes(), op);
  } else {
    op.num_splits =
        count_splits(queue, op, num_tokens, ceil_div(int64_t{num_tokens} * op.num_heads, kFlashWarps));
    start_kernel(queue, plain_kernel, dim3(num_tokens, op.num_heads, op.num_splits), kWarpSize,
                 kTileKeys * 12 + (cache.key_dim + cache.value_dim) * 4, op);
  }
  if (op.num_splits == 1) return;
  start_kernel(queue, merge_kernel, dim3(num_tokens, op.num_heads), threads_for(cache.value_dim, 512),
               kMaxSplits * 4, op);
}

}  // namespace moraine::cuda
