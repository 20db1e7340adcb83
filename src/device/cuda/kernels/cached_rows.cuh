#pragma once

#include "device/cuda/kernels/paged_cache.cuh"

// Caches of plain rows, and histories. A block has some columns of one token.
namespace moraine::cuda {
namespace cached_rows {

inline constexpr int kThreads = 256;

__device__ inline int own_column() { return static_cast<int>(blockIdx.y) * num_threads() + thread_index(); }

__device__ inline const float* row_at(const StepView& step, const CacheView& history, int token,
                                      int position) {
  return reinterpret_cast<const float*>(history.keys.data) +
         slot_of(step, history, token, position) * history.row_dim;
}

__global__ void write_kernel(const RowsWrite op) {
  const CacheView& cache = op.cache;
  const int token = static_cast<int>(blockIdx.x);
  const int width = cache.num_heads * cache.row_dim;
  if (token >= op.step->num_tokens || own_column() >= width) return;
  if ((op.step->tokens[token].position + 1) % cache.compress_ratio != 0) return;
  const int slot = op.step->caches[cache.group].slots[token];
  store(cache, cache.keys, slot_in_block(cache, slot / cache.block_size, slot % cache.block_size),
        own_column(), op.x[int64_t{token} * width + own_column()]);
}

__global__ void recent_kernel(const RecentRows op) {
  const int token = static_cast<int>(blockIdx.x);
  const int width = op.history.row_dim;
  if (token >= op.step->num_tokens || own_column() >= width) return;
  const int position = op.step->tokens[token].position - op.lags[blockIdx.z];
  op.y[(int64_t{token} * op.num_lags + blockIdx.z) * width + own_column()] =
      position < 0 ? 0 : row_at(*op.step, op.history, token, position)[own_column()];
}

// The softmax runs along, so that each row is read once.
__device__ inline float pooled(const RowPooling& op, int token, int end) {
  const int first_gate = op.history.row_dim / 2;
  float highest = -kLargestFloat;
  float total = 0;
  float sum = 0;
#pragma unroll 4
  for (int position = max(end - (op.overlaps ? 2 : 1) * op.ratio, 0); position < end; ++position) {
    const float* row = row_at(*op.step, op.history, token, position);
    const int column = own_column() + (op.overlaps && position >= end - op.ratio ? op.width : 0);
    const float gate = op.bias != nullptr
                           ? row[first_gate + column] + op.bias[position % op.ratio * first_gate + column]
                           : 0;
    const float peak = fmaxf(highest, gate);
    const float decay = expf(highest - peak);
    const float weight = expf(gate - peak);
    highest = peak;
    total = total * decay + weight;
    sum = sum * decay + weight * row[column];
  }
  return sum / total;
}

__global__ void pool_kernel(const RowPooling op) {
  const int token = static_cast<int>(blockIdx.x);
  if (token >= op.step->num_tokens || own_column() >= op.width) return;
  const int end = op.step->tokens[token].position + 1;
  op.y[int64_t{token} * op.width + own_column()] = end % op.ratio == 0 ? pooled(op, token, end) : 0;
}

template <typename Op>
void launch_over(const Queue& queue, void (*kernel)(Op), const Op& op, int num_tokens, int width,
                 int depth = 1) {
  start_kernel(queue, kernel, dim3(num_tokens, ceil_div(width, kThreads), depth),
               threads_for(width, kThreads), 0, op);
}

}  // namespace cached_rows

void launch(const Queue& queue, const RowsWrite& write, int num_tokens) {
  cached_rows::launch_over(queue, cached_rows::write_kernel, write, num_tokens,
                           write.cache.num_heads * write.cache.row_dim);
}

void launch(const Queue& queue, const RecentRows& recent, int num_tokens) {
  cached_rows::launch_over(queue, cached_rows::recent_kernel, recent, num_tokens, recent.history.row_dim,
                           recent.num_lags);
}

void launch(const Queue& queue, const RowPooling& pooling, int num_tokens) {
  cached_rows::launch_over(queue, cached_rows::pool_kernel, pooling, num_tokens, pooling.width);
}

}  // namespace moraine::cuda
