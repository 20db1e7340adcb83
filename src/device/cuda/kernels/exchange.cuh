#pragma once

#include "device/cuda/kernels/threads.cuh"

// Rows into the messages of a dispatch and out of them. A place is empty if its first route is.
namespace moraine::cuda {
namespace exchange {

__device__ inline Route* routes_of(const Travellers& tokens, int64_t index) {
  return reinterpret_cast<Route*>(tokens.routes + index * tokens.routes_stride);
}

__device__ inline void copy_row(const Travellers& from, int64_t source, const Travellers& to, int64_t place,
                                int bytes) {
  const auto* words = reinterpret_cast<const float*>(from.rows + source * from.rows_stride);
  auto* copy = reinterpret_cast<float*>(to.rows + place * to.rows_stride);
  for_columns(bytes / 4, [=](int i) { return words[i]; }, [=](int i, float word) { copy[i] = word; });
}

__device__ inline bool is_there(const Packing& op, int token) {
  const int index = op.first_token + token;
  return token < op.num_tokens && index < op.end_token && !is_padding(index, op.num_live) &&
         routes_of(op.from, index)->expert >= 0;
}

// A block for each target.
__global__ void __launch_bounds__(kMaxThreads) place_kernel(const Packing op) {
  const int target = static_cast<int>(blockIdx.x);
  int count = 0;
  for (int first = 0; first < op.num_tokens; first += num_threads()) {
    const int token = first + thread_index();
    int goes = 0;
    for (int i = is_there(op, token) ? 0 : op.top_k; i < op.top_k; ++i) {
      if (op.target_of_expert[routes_of(op.from, op.first_token + token)[i].expert] == target) goes = 1;
    }
    const Scanned<int> going = block_scan(goes);
    if (token < op.num_tokens) {
      op.places[target * op.num_tokens + token] = goes != 0 ? count + going.before : -1;
    }
    count += going.total;
  }
  if (thread_index() == 0) op.counts[target] = count;
}

__global__ void pack_kernel(const Packing op) {
  const int token = static_cast<int>(blockIdx.x);
  const int64_t message = int64_t{blockIdx.y} * op.num_tokens;
  const bool keeps_place = op.places == nullptr;
  const int place = keeps_place ? (is_there(op, token) ? token : -1) : op.places[message + token];
  const bool own_place_is_empty = keeps_place ? place < 0 : token >= op.counts[blockIdx.y];
  if (own_place_is_empty && thread_index() == 0) routes_of(op.to, message + token)->expert = -1;
  if (place < 0) return;
  for (int i = thread_index(); i < op.top_k; i += num_threads()) {
    routes_of(op.to, message + place)[i] = routes_of(op.from, op.first_token + token)[i];
  }
  copy_row(op.from, op.first_token + token, op.to, message + place, op.row_bytes);
}

__global__ void unpack_kernel(const Unpacking op) {
  const Route* routes = routes_of(op.from, blockIdx.x);
  Route* own = routes_of(op.to, blockIdx.x);
  int count = 0;
  for (int i = routes->expert >= 0 ? 0 : op.top_k; i < op.top_k; ++i) {
    const int expert = routes[i].expert - op.first_expert;
    if (expert < 0 || expert >= op.num_experts) continue;
    if (thread_index() == 0) own[count] = {expert, routes[i].weight};
    ++count;
  }
  for (int i = count + thread_index(); i < op.own_top_k; i += num_threads()) own[i] = {-1, 0};
  if (count > 0) copy_row(op.from, blockIdx.x, op.to, blockIdx.x, op.row_bytes);
}

__global__ void sum_kernel(const ReplySum op) {
  const int token = static_cast<int>(blockIdx.x);
  for (int i = thread_index(); i < op.width; i += num_threads()) {
    float total = 0;
    float of_node = 0;
    for (int target = 0; target < op.num_targets; ++target) {
      const int64_t message = int64_t{target} * op.num_tokens;
      const int place = op.places != nullptr ? op.places[message + token] : token;
      if (place >= 0) of_node += op.replies[(message + place) * op.width + i];
      if (target + 1 < op.num_targets && op.node_of_target[target + 1] == op.node_of_target[target]) continue;
      total += of_node;
      of_node = 0;
    }
    op.sums[int64_t{token} * op.width + i] = total;
  }
}

}  // namespace exchange

void launch(const Queue& queue, const Packing& packing, int num_targets) {
  if (packing.places != nullptr) {
    start_kernel(queue, exchange::place_kernel, dim3(num_targets), threads_for(packing.num_tokens),
                 kReductionBytes, packing);
  }
  start_kernel(queue, exchange::pack_kernel, dim3(packing.num_tokens, num_targets),
               threads_for(packing.row_bytes / 16, 256), 0, packing);
}

void launch(const Queue& queue, const Unpacking& unpacking, int num_arrivals) {
  start_kernel(queue, exchange::unpack_kernel, dim3(num_arrivals), threads_for(unpacking.row_bytes / 16, 256),
               0, unpacking);
}

void launch(const Queue& queue, const ReplySum& sum) {
  start_kernel(queue, exchange::sum_kernel, dim3(sum.num_tokens), threads_for(sum.width, 512), 0, sum);
}

}  // namespace moraine::cuda
