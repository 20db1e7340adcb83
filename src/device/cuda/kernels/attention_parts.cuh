#pragma once

#include "device/cuda/kernels/numbers.cuh"

// What both attention kernels share. A query is one head of one token: token * num_heads + head. Scores are
// in powers of two.
namespace moraine::cuda::attention {

inline constexpr float kLog2E = 1.44269504F;
inline constexpr int kTileKeys = 32;
inline constexpr int kLeastSplitKeys = 4 * kTileKeys;

// Finite, so that a query that has seen no key yet needs no case of its own.
inline constexpr float kNoScore = -kLargestFloat;

struct Keys {
  int begin;
  int end;
};

__device__ inline Keys visible_keys(const Attention& op, const StepSequence& sequence, int token) {
  if (op.cache.block_size == 0) return {0, sequence.num_rows};
  const int end = op.step->tokens[token].position + 1;
  return {op.window > 0 ? max(end - op.window, 0) : 0, end};
}

// The part that this block takes, which may be empty.
__device__ inline Keys own_split(const Attention& op, Keys all) {
  const int tiles = (all.end - all.begin + kTileKeys - 1) / kTileKeys;
  const int size = max((tiles + op.num_splits - 1) / op.num_splits * kTileKeys, kLeastSplitKeys);
  const int begin = all.begin + static_cast<int>(blockIdx.z) * size;
  return {begin, min(begin + size, all.end)};
}

// Where a head's key, and its value, start.
__device__ inline int64_t entry_of(const Attention& op, const StepSequence& sequence, int position,
                                   int head) {
  const int size = op.cache.block_size;
  const TablesView& tables = op.step->caches[op.cache.group];
  const int index = op.step->tokens[sequence.first_row].sequence;
  const int slot = size == 0 ? sequence.first_row + position
                             : tables.blocks[tables.starts[index] + position / size] * size + position % size;
  return (int64_t{slot} * op.cache.num_heads + head) * op.cache.key_dim;
}

// Scales are left to the queries and the results, so that tensor cores get the cache's own range.
__device__ inline float cached(const CacheView& cache, const CacheView::Side& side, int64_t entry, int head,
                               int i) {
  const float value = load_value(side.data, cache.type, entry + i);
  return cache.type == Type::int8 ? value - side.offsets[head * cache.key_dim + i] : value;
}

__device__ inline float scale_of(const CacheView& cache, const CacheView::Side& side, int head, int i) {
  return side.scales != nullptr ? side.scales[head * cache.key_dim + i] : 1;
}

__device__ inline float query_value(const Attention& op, int64_t query, int head, int i) {
  const int plain = op.cache.value_dim;
  const float value = i < plain ? op.queries[query * plain + i]
                                : op.rotary_queries[query * (op.cache.key_dim - plain) + i - plain];
  return value * scale_of(op.cache, op.cache.keys, head, i);
}

// A split leaves its mean of the values, its highest score, and the weight of its keys relative to that.
__device__ inline float* partial_of(const Attention& op, int64_t query, int split) {
  return op.partials + (query * op.num_splits + split) * (op.cache.value_dim + 2);
}

__device__ inline float* result_of(const Attention& op, int64_t query) {
  return op.num_splits == 1 ? op.y + query * op.cache.value_dim : partial_of(op, query, blockIdx.z);
}

__device__ inline void store_weight(const Attention& op, int64_t query, float highest, float total) {
  if (op.num_splits == 1) return;
  float* const after_values = result_of(op, query) + op.cache.value_dim;
  after_values[0] = highest;
  after_values[1] = total;
}

}  // namespace moraine::cuda::attention
