#pragma once

#include "device/cuda/kernels/coded_weights.cuh"

// The weights of a matrix one by one, in fp32.
namespace moraine::cuda {

// The padding after a row belongs to its last group.
__device__ inline int64_t group_of(const MatrixView& matrix, int output, int input) {
  return int64_t{output} * matrix.num_groups + min(input / matrix.group_size, matrix.num_groups - 1);
}

__device__ inline float weight_of(const MatrixView& matrix, int output, int input) {
  if (matrix.type == Type::coded) return coded::weight_of(matrix, output, input);
  const float value = load_value(matrix.values + output * matrix.row_bytes, matrix.type, input);
  if (matrix.scales == nullptr) return value;
  const int64_t group = group_of(matrix, output, input);
  return (value - (matrix.offsets != nullptr ? matrix.offsets[group] : 0)) * matrix.scales[group];
}

// As for_columns(), after the Walsh-Hadamard transform of rotate_blocks(). A warp takes a block of 64.
template <typename Load, typename Use>
__device__ void for_rotated_columns(int width, bool rotate, Load load, Use use) {
  constexpr int kBlock = 2 * kWarpSize;
  if (!rotate) return for_columns(width, load, use);
  const int whole = width / kBlock * kBlock;
  for (int i = warp_index() * kBlock + lane_index(); i < whole; i += num_warps() * kBlock) {
    float low = load(i) * 0.125F;
    float high = load(i + kWarpSize) * 0.125F;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const float sign = (lane_index() & distance) != 0 ? -1.0F : 1.0F;
      low = __shfl_xor_sync(kAllLanes, low, distance) + sign * low;
      high = __shfl_xor_sync(kAllLanes, high, distance) + sign * high;
    }
    use(i, low + high);
    use(i + kWarpSize, low - high);
  }
  for (int i = whole + thread_index(); i < width; i += num_threads()) use(i, load(i));
}

// By a whole block. A row that the table lacks is zeros.
__device__ inline void look_up_row(const MatrixView* held, int row, int width, float* y) {
  const MatrixView table = *held;
  const bool is_here = row >= 0 && row < table.outputs;
  for_rotated_columns(
      width, table.is_rotated, [&](int i) { return is_here ? weight_of(table, row, i) : 0.0F; },
      [=](int i, float value) { y[i] = value; });
}

}  // namespace moraine::cuda
