#pragma once

#include "device/cuda/kernels/numbers.cuh"

namespace moraine::cuda {
namespace routing {

// Below every rank, as those are made finite: whatever the logits, a token gets experts that exist.
inline constexpr float kOut = -INFINITY;

__device__ inline float finite(float rank) { return fminf(fmaxf(rank, -kLargestFloat), kLargestFloat); }

// Returns the index of the highest rank, the lowest of equals, and puts it out of the running.
__device__ inline int take_best(float* ranks, int count) {
  float best = kOut;
  int index = count;
  for (int i = lane_index(); i < count; i += kWarpSize) {
    if (ranks[i] <= best) continue;
    best = ranks[i];
    index = i;
  }
  const float highest = warp_reduce(best, Larger());
  index = -warp_reduce(best == highest ? -index : -count, Larger());
  if (index % kWarpSize == lane_index()) ranks[index] = kOut;
  return index;
}

__device__ inline void keep_best_groups(const Routing& op, float* ranks, float* group_ranks) {
  const int size = op.num_experts / op.num_groups;
  __syncwarp();
  for (int group = lane_index(); group < op.num_groups; group += kWarpSize) {
    float best = kOut;
    float second = kOut;
    for (int i = group * size; i < (group + 1) * size; ++i) {
      second = fmaxf(second, fminf(best, ranks[i]));
      best = fmaxf(best, ranks[i]);
    }
    group_ranks[group] = finite(op.scoring != Routing::Scoring::softmax && size > 1 ? best + second : best);
  }
  for (int i = 0; i < op.top_groups; ++i) take_best(group_ranks, op.num_groups);
  __syncwarp();
  for (int i = lane_index(); i < op.num_experts; i += kWarpSize) {
    if (group_ranks[i / size] != kOut) ranks[i] = kOut;
  }
}

// Of any scoring but softmax.
__device__ inline float score_of(const Routing& op, float logit) {
  return op.scoring == Routing::Scoring::sigmoid ? sigmoid(logit) : sqrtf(softplus(logit));
}

// As a rank, this puts the table's experts first, and then the lowest that it does not name.
__device__ inline float times_named(const Routing& op, int token, int expert) {
  const int* named = op.experts_by_token + static_cast<int64_t>(op.token_ids[token]) * op.top_k;
  float count = 0;
  for (int i = 0; i < op.top_k; ++i) count += named[i] == expert ? 1 : 0;
  return count;
}

__device__ inline float rank_of(const Routing& op, int token, int expert, float logit) {
  if (op.experts_by_token != nullptr) return times_named(op, token, expert);
  const float score = op.scoring == Routing::Scoring::softmax ? logit : score_of(op, logit);
  return finite(score + (op.bias != nullptr ? op.bias[expert] : 0));
}

// Routes are in the order of their experts' numbers.
__device__ inline int place_of(int expert, const int* chosen, int count) {
  int place = 0;
  for (int i = 0; i < count; ++i) place += chosen[i] < expert ? 1 : 0;
  return place;
}

// A warp for each token.
__global__ void route_kernel(const Routing op) {
  const int token = static_cast<int>(blockIdx.x);
  if (is_padding(token, op.num_live)) return;
  const float* logits = op.logits + int64_t{token} * op.num_experts;
  float* const ranks = shared_at<float>();
  float* const group_ranks = ranks + op.num_experts;
  int* const chosen = reinterpret_cast<int*>(group_ranks + op.num_groups);

  const bool is_softmax = op.scoring == Routing::Scoring::softmax;
  const bool is_by_token = op.experts_by_token != nullptr;
  float largest = kOut;
  for (int i = lane_index(); i < op.num_experts; i += kWarpSize) {
    ranks[i] = rank_of(op, token, i, logits[i]);
    largest = fmaxf(largest, logits[i]);
  }
  largest = warp_reduce(largest, Larger());
  if (!is_by_token && op.top_groups < op.num_groups) keep_best_groups(op, ranks, group_ranks);
  for (int i = 0; i < op.top_k; ++i) {
    const int expert = take_best(ranks, op.num_experts);
    if (lane_index() == 0) chosen[i] = expert;
  }
  __syncwarp();

  const auto score = [&](int i) {
    if (is_softmax) return expf(logits[i] - largest);
    return score_of(op, logits[i]) * (is_by_token ? times_named(op, token, i) : 1);
  };
  float total = 0;
  for (int i = lane_index(); i < (op.renormalize ? op.top_k : op.num_experts); i += kWarpSize) {
    total += score(op.renormalize ? chosen[i] : i);
  }
  total = !is_softmax && !op.renormalize ? 1 : warp_reduce(total, Plus()) + op.least_total;
  for (int i = lane_index(); i < op.top_k; i += kWarpSize) {
    const int place = place_of(chosen[i], chosen, op.top_k);
    const float own_scale = op.expert_scales != nullptr ? op.expert_scales[chosen[i]] : 1;
    op.routes[token * op.top_k + place] = {chosen[i], score(chosen[i]) / total * op.scale * own_scale};
  }
}

// One block. The order of an expert's copies is left to chance, as no product depends on it.
__global__ void __launch_bounds__(kMaxThreads) group_kernel(const Sorting op) {
  int* const cursors = shared_at<int>(kReductionBytes);
  const int num_copies = (op.num_live != nullptr ? *op.num_live : op.num_tokens) * op.top_k;
  for (int expert = thread_index(); expert < op.num_experts; expert += num_threads()) cursors[expert] = 0;
  __syncthreads();
  for (int copy = thread_index(); copy < num_copies; copy += num_threads()) {
    if (const int expert = op.routes[copy].expert; expert >= 0) atomicAdd(&cursors[expert], 1);
  }
  __syncthreads();

  int copies_before = 0;
  int tiles_before = 0;
  for (int first_expert = 0; first_expert < op.num_experts; first_expert += num_threads()) {
    const int expert = first_expert + thread_index();
    const int count = expert < op.num_experts ? cursors[expert] : 0;
    const Scanned<int> copies = block_scan(count);
    const Scanned<int> tiles = block_scan((count + op.tile_rows - 1) / op.tile_rows);
    if (count > 0) {
      const int first = copies_before + copies.before;
      ExpertTile* tile = op.sorted.tiles + tiles_before + tiles.before;
      for (int i = 0; i < count; i += op.tile_rows) {
        *tile++ = {expert, first + i, min(op.tile_rows, count - i)};
      }
      cursors[expert] = first;
      op.loads[expert] += count;
    }
    copies_before += copies.total;
    tiles_before += tiles.total;
  }
  if (thread_index() == 0) *op.sorted.num_tiles = tiles_before;
  __syncthreads();
  for (int copy = thread_index(); copy < num_copies; copy += num_threads()) {
    const int expert = op.routes[copy].expert;
    if (expert >= 0) op.sorted.copies[atomicAdd(&cursors[expert], 1)] = copy;
  }
}

}  // namespace routing

void launch(const Queue& queue, const Routing& routing, int num_tokens) {
  start_kernel(queue, routing::route_kernel, dim3(num_tokens), kWarpSize,
               (routing.num_experts + routing.num_groups + routing.top_k) * 4, routing);
}

void launch(const Queue& queue, const Sorting& sorting) {
  const int threads = threads_for(std::max(sorting.num_experts, sorting.num_tokens * sorting.top_k / 4));
  start_kernel(queue, routing::group_kernel, dim3(1), threads, kReductionBytes + sorting.num_experts * 4,
               sorting);
}

}  // namespace moraine::cuda
