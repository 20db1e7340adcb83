#pragma once

#include "device/cuda/kernels/paged_cache.cuh"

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

// With a selection, keys are places in that.
__device__ inline Keys visible_keys(const Attention& op, const StepSequence& sequence, int token) {
  if (op.cache.block_size == 0) return {0, sequence.num_rows};
  if (op.selection != nullptr) {
    const int* entries = op.selection + int64_t{token} * op.selection_width;
    int count = 0;
    for (int most = op.selection_width; count < most;) {
      const int middle = (count + most) / 2;
      entries[middle] >= 0 ? count = middle + 1 : most = middle;
    }
    return {0, count};
  }
  const int end = count_entries(*op.step, op.cache, token);
  return {op.cache.window > 0 ? max(end - op.cache.window, 0) : 0, end};
}

// The part that this block takes, which may be empty.
__device__ inline Keys own_split(const Attention& op, Keys all) {
  const int tiles = (all.end - all.begin + kTileKeys - 1) / kTileKeys;
  const int size = max((tiles + op.num_splits - 1) / op.num_splits * kTileKeys, kLeastSplitKeys);
  const int begin = all.begin + static_cast<int>(blockIdx.z) * size;
  return {begin, min(begin + size, all.end)};
}

// Where a head's key, and its value, start.
__device__ inline int64_t entry_of(const Attention& op, int token, int key, int head) {
  const int entry = op.selection != nullptr ? op.selection[int64_t{token} * op.selection_width + key] : key;
  return (slot_of(*op.step, op.cache, token, entry) * op.cache.num_heads + head) * op.cache.row_dim;
}

__device__ inline float query_value(const Attention& op, int64_t query, int head, int i) {
  const int plain = op.query_dim;
  const float value = i < plain ? op.queries[query * plain + i]
                                : op.rotary_queries[query * (op.cache.key_dim - plain) + i - plain];
  return value * scale_of(op.cache, op.cache.keys, head, i);
}

// A split leaves its mean of the values, its highest score, and the weight of its keys relative to that.
__device__ inline float* partial_of(const Attention& op, int64_t query, int split) {
  return op.partials + (query * op.num_splits + split) * (op.cache.value_dim + 2);
}

// Makes a query's result of sums that are relative to its highest score.
struct Result {
  float* y;  // null if there is nothing to store
  float own_share;
  float earlier_share;  // of what y holds

  __device__ void store(int i, float sum) const {
    y[i] = sum * own_share + (earlier_share != 0 ? y[i] * earlier_share : 0);
  }
};

// A sink, or all of an earlier launch, is one more key. Of the threads that share a query, one `is_first`.
__device__ inline Result whole_result(const Attention& op, int64_t query, float highest, float total,
                                      bool is_first) {
  float earlier = op.sinks != nullptr ? op.sinks[query % op.num_heads] * kLog2E : -INFINITY;
  if (op.earlier_log_weights != nullptr) earlier = op.earlier_log_weights[query];
  const float peak = fmaxf(highest, earlier);
  const float decay = exp2f(highest - peak);
  const float earlier_weight = exp2f(earlier - peak);
  const float weight = total * decay + earlier_weight;
  if (is_first && op.log_weights != nullptr) op.log_weights[query] = peak + log2f(weight);
  float* const y = op.y + query * op.cache.value_dim;
  if (weight == 0) return {y, 0, 0};
  return {y, decay / weight, op.earlier_log_weights != nullptr ? earlier_weight / weight : 0};
}

// Of this block's split.
__device__ inline Result result_of(const Attention& op, int64_t query, float highest, float total,
                                   bool is_first) {
  if (op.num_splits == 1) return whole_result(op, query, highest, total, is_first);
  float* const partial = partial_of(op, query, static_cast<int>(blockIdx.z));
  if (is_first) {
    partial[op.cache.value_dim] = highest;
    partial[op.cache.value_dim + 1] = total;
  }
  return {total != 0 ? partial : nullptr, 1 / total, 0};
}

}  // namespace moraine::cuda::attention
