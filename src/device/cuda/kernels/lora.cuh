#pragma once

#include "device/cuda/kernels/numbers.cuh"

// A block takes one term of one row's adapter, in fp32. So a step may mix any adapters, and needs no sorting.
namespace moraine::cuda {
namespace lora {

// A warp for each of the rank's sums.
__device__ inline void shrink(const LoraUpdate& op, const LoraUpdate::Term& term, const float* x,
                              float* shrunk) {
  const std::byte* a = op.factors + term.a.at;
  if (op.looks_up) {
    const int64_t token = static_cast<int>(x[0]) - term.a.first;
    for (int r = thread_index(); r < term.rank; r += num_threads()) {
      shrunk[r] = token >= 0 && token < term.a.size ? load_value(a, term.a.type, token * term.rank + r) : 0;
    }
    return;
  }
  for (int r = warp_index(); r < term.rank; r += num_warps()) {
    float sum = 0;
#pragma unroll 4
    for (int i = lane_index(); i < term.a.size; i += kWarpSize) {
      sum += load_value(a, term.a.type, int64_t{r} * term.a.size + i) * x[term.a.first + i];
    }
    sum = warp_reduce(sum, Plus());
    if (lane_index() == 0) shrunk[r] = sum;
  }
}

__global__ void __launch_bounds__(kMaxThreads) update_kernel(const LoraUpdate op) {
  const int row = static_cast<int>(blockIdx.x);
  if (is_padding(row / op.copies, op.num_live)) return;
  const int expert = op.routes != nullptr ? op.routes[row].expert : 0;
  if (expert < 0) return;
  const auto id = static_cast<int>(op.ids[row / op.copies]);
  if (id < 0 || id >= op.num_ids) return;
  const int* first_term = op.first_terms + expert * op.num_ids + id;
  const int index = first_term[0] + static_cast<int>(blockIdx.y);
  if (index >= first_term[1]) return;

  const LoraUpdate::Term term = op.terms[index];
  float* const shrunk = shared_at<float>();
  shrink(op, term, op.x + int64_t{row / op.rows_per_x} * op.x_width, shrunk);
  __syncthreads();
  for (int i = thread_index(); i < term.b.size; i += num_threads()) {
    float sum = 0;
#pragma unroll 4
    for (int r = 0; r < term.rank; ++r) {
      sum += shrunk[r] * load_value(op.factors + term.b.at, term.b.type, int64_t{r} * term.b.size + i);
    }
    op.y[int64_t{row} * op.width + term.b.first + i] = sum;
  }
}

}  // namespace lora

void launch(const Queue& queue, const LoraUpdate& update, int num_rows) {
  if (num_rows == 0) return;
  check(cudaMemsetAsync(update.y, 0, int64_t{num_rows} * update.width * 4, queue.stream),
        "clearing an update");
  start_kernel(queue, lora::update_kernel, dim3(num_rows, update.most_terms),
               threads_for(std::max(update.x_width, update.width) / 4), update.most_rank * 4, update);
}

}  // namespace moraine::cuda
