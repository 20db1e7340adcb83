#pragma once

#include "device/cuda/kernels/threads.cuh"
#include "device/cuda/taking.h"

namespace moraine::cuda {
namespace routing {

// A block for each token.
__global__ void __launch_bounds__(kMaxThreads) take_kernel(const Taking op) {
  const int token = static_cast<int>(blockIdx.x);
  if (is_padding(token, op.num_live)) return;
  const float* x = op.x + int64_t{token} * op.width;
  float* own_x = op.own_x + int64_t{token} * op.width;
  for_columns(op.width, [=](int i) { return x[i]; }, [=](int i, float value) { own_x[i] = value; });
  for (int copy = token * op.top_k + thread_index(); copy < (token + 1) * op.top_k; copy += num_threads()) {
    const Route route = op.routes[copy];
    op.own_routes[copy] = {op.is_taken[route.expert] ? route.expert : -1, route.weight};
  }
}

}  // namespace routing

void launch(const Queue& queue, const Taking& taking, int num_tokens) {
  start_kernel(queue, routing::take_kernel, dim3(num_tokens), threads_for(ceil_div(taking.width, 4)), 0,
               taking);
}

}  // namespace moraine::cuda
