#pragma once

#include "device/cuda/kernels/numbers.cuh"

// The weights of hyper-connections.
namespace moraine::cuda {
namespace streams {

// Divides each line of the square by its sum and `epsilon`. A lane has a line, whose entries lie `stride`
// apart.
__device__ inline void normalize_lines(float* square, int count, int stride, float epsilon) {
  for (int line = lane_index(); line < count; line += kWarpSize) {
    float* const entries = square + line * (stride == 1 ? count : 1);
    float total = epsilon;
    for (int i = 0; i < count; ++i) total += entries[i * stride];
    for (int i = 0; i < count; ++i) entries[i * stride] /= total;
  }
  __syncwarp();
}

// A warp for each row. The square is [old][new] in shared memory.
__global__ void weigh_kernel(const StreamWeighing op) {
  const int64_t row = blockIdx.x;
  if (is_padding(static_cast<int>(row), op.num_live)) return;
  const int count = op.count;
  const float* logits = op.logits + row * (op.post != nullptr ? 2 + count : 1) * count;
  const auto logit = [&](int part, int i) {
    return logits[part * count + i] * op.scales[part] + op.biases[part * count + i];
  };
  for (int i = lane_index(); i < count; i += kWarpSize) {
    op.pre[row * count + i] = sigmoid(logit(0, i)) + op.epsilon;
    if (op.post != nullptr) op.post[row * count + i] = 2 * sigmoid(logit(1, i));
  }
  if (op.post == nullptr) return;

  float* const square = shared_at<float>();
  for (int first = lane_index() * count; first < count * count; first += kWarpSize * count) {
    float largest = -INFINITY;
    float total = 0;
    for (int i = first; i < first + count; ++i) largest = fmaxf(largest, square[i] = logit(2, i));
    for (int i = first; i < first + count; ++i) total += square[i] = expf(square[i] - largest);
    for (int i = first; i < first + count; ++i) square[i] = square[i] / total + op.epsilon;
  }
  __syncwarp();
  for (int i = 0; i < 2 * op.num_iterations - 1; ++i) {
    normalize_lines(square, count, i % 2 == 0 ? count : 1, op.epsilon);
  }
  for (int i = lane_index(); i < count * count; i += kWarpSize) {
    op.mix[row * count * count + i] = square[i % count * count + i / count];
  }
}

// A block for each stream of each row.
__global__ void match_kernel(const StreamMatching op) {
  if (is_padding(static_cast<int>(blockIdx.x), op.num_live)) return;
  const int64_t stream = int64_t{blockIdx.x} * op.count + blockIdx.y;
  const float* key = op.keys + stream * op.width;
  const float* query = op.queries + stream * op.width;
  float sum = 0;
  for_columns(
      op.width, [=](int i) { return key[i] * query[i]; }, [&](int /*i*/, float term) { sum += term; });
  const float score = block_reduce(sum, Plus()) / sqrtf(static_cast<float>(op.width));
  const float root =
      score == 0 ? 0 : sqrtf(fabsf(score) < op.least_magnitude ? op.least_magnitude : fabsf(score));
  if (thread_index() == 0) op.y[stream] = sigmoid(copysignf(root, score));
}

}  // namespace streams

void launch(const Queue& queue, const StreamWeighing& weighing, int num_rows) {
  start_kernel(queue, streams::weigh_kernel, dim3(num_rows), kWarpSize, weighing.count * weighing.count * 4,
               weighing);
}

void launch(const Queue& queue, const StreamMatching& matching, int num_rows) {
  start_kernel(queue, streams::match_kernel, dim3(num_rows, matching.count),
               threads_for(ceil_div(matching.width, 4), 256), kReductionBytes, matching);
}

}  // namespace moraine::cuda
