#pragma once

#include "device/cuda/kernels/numbers.cuh"

// Finding, reading and writing the entries of a cache. An entry lies with the last of its positions.
namespace moraine::cuda {

__device__ inline int64_t slot_in_block(const CacheView& cache, int block, int place) {
  if (cache.compress_ratio == 1) return int64_t{block} * cache.block_size + place;
  const int entries_per_block = (cache.block_size + cache.compress_ratio - 1) / cache.compress_ratio;
  return int64_t{block} * entries_per_block + place / cache.compress_ratio;
}

// Of an entry of the token's sequence.
__device__ inline int64_t slot_of(const StepView& step, const CacheView& cache, int token, int entry) {
  const int sequence = step.tokens[token].sequence;
  if (cache.block_size == 0) return step.sequences[sequence].first_row + entry;
  const TablesView& tables = step.caches[cache.group];
  const int position = (entry + 1) * cache.compress_ratio - 1;
  return slot_in_block(cache, tables.blocks[tables.starts[sequence] + position / cache.block_size],
                       position % cache.block_size);
}

// Those that have ended by the token's position.
__device__ inline int count_entries(const StepView& step, const CacheView& cache, int token) {
  return (step.tokens[token].position + 1) / cache.compress_ratio;
}

// Scales are left to the queries and the results, so that tensor cores get the cache's own range.
__device__ inline float cached(const CacheView& cache, const CacheView::Side& side, int64_t entry, int head,
                               int i) {
  const float value = load_value(side.data, cache.type, entry + i);
  return cache.type == Type::int8 ? value - side.offsets[head * cache.row_dim + i] : value;
}

__device__ inline float scale_of(const CacheView& cache, const CacheView::Side& side, int head, int i) {
  return side.scales != nullptr ? side.scales[head * cache.row_dim + i] : 1;
}

__device__ inline void store(const CacheView& cache, const CacheView::Side& side, int64_t slot, int column,
                             float x) {
  if (side.scales != nullptr) x = x / side.scales[column] + side.offsets[column];
  if (cache.type == Type::int8) x = round_to_int8(x);
  store_value(side.data, cache.type, slot * cache.num_heads * cache.row_dim + column, x);
}

}  // namespace moraine::cuda
