#pragma once

#include "device/cuda/kernels/weight_readers.cuh"

namespace moraine::cuda {
namespace products {

// The rows of a block, and their matrix.
struct RowTile {
  Product product;  // a reference would make the compiler copy the argument to the stack
  int matrix;
  int first;
  int count;

  __device__ int row(int i) const {
    return product.sorted.copies != nullptr ? product.sorted.copies[first + i]
                                            : (first + i) * product.num_heads + matrix;
  }
  // Rows past the end repeat the last, so that nothing but the final store needs a mask.
  __device__ const uint4* operand(int i) const {
    return reinterpret_cast<const uint4*>(row_of(product.x, row(min(i, count - 1)) / product.rows_per_x));
  }
};

__device__ inline RowTile tile_of(const Product& product, int tile_rows) {
  const int index = static_cast<int>(blockIdx.x);
  if (product.sorted.copies == nullptr) {
    const int first = index * tile_rows;
    return {product, static_cast<int>(blockIdx.z), first, min(tile_rows, *product.num_live - first)};
  }
  if (index >= *product.sorted.num_tiles) return {product, 0, 0, 0};
  const ExpertTile tile = product.sorted.tiles[index];
  return {product, tile.expert, tile.first, tile.count};
}

// A sum of floats has its weights' scales in it.
__device__ inline float scaled(float sum, const MatrixView& matrix, int output) {
  if (matrix.sum_bias == nullptr) return sum;
  return sum + static_cast<float>(matrix.sum_bias[output]) * matrix.scales[output];
}

__device__ inline float scaled(int sum, const MatrixView& matrix, int output) {
  const int64_t whole = int64_t{sum} + (matrix.sum_bias != nullptr ? matrix.sum_bias[output] : 0);
  return static_cast<float>(whole) * matrix.scales[output];
}

template <typename Sum>
__device__ void store_sum(const Product& product, const MatrixView& matrix, int row, int output, Sum sum) {
  const float y = scaled(sum, matrix, output) * scale_of(product.x, row / product.rows_per_x) +
                  (matrix.bias != nullptr ? matrix.bias[output] : 0);
  const int64_t place = int64_t{row} * product.outputs + output;
  if (product.y_type == Type::bf16) {
    reinterpret_cast<uint16_t*>(product.y)[place] = float_to_bfloat(y);
  } else {
    product.y[place] = y;
  }
}

inline constexpr int kStreamOutputs = 16;
inline constexpr int kMaxStreamWarps = 8;
inline constexpr int kLeastStreamBlocks = 2;  // on a multiprocessor, so that one loads while another decodes

// For few rows, where memory is the limit. Weights go straight to registers, and warps share out the inputs.
template <typename Weights>
__global__ void __launch_bounds__(kMaxStreamWarps* kWarpSize, kLeastStreamBlocks)
    streaming_kernel(const Product product) {
  using Sum = typename Weights::Sum;
  const RowTile tile = tile_of(product, kFewRows);
  if (tile.count <= 0) return;
  const MatrixView matrix = product.matrices[tile.matrix];
  const int first_output = static_cast<int>(blockIdx.y) * kStreamOutputs;
  const int g = lane_index() / 4;
  const int t = lane_index() % 4;
  const int upper = min(first_output + g, product.outputs - 1);
  const int lower = min(first_output + g + 8, product.outputs - 1);
  const uint4* const x[2] = {tile.operand(g), tile.operand(g + 8)};
  const int num_steps = product.inputs / (Weights::kChunkInputs * kStepChunks);

  Sum sums[2][4] = {};
  for (int first = warp_index() * kStreamSteps; first < num_steps; first += num_warps() * kStreamSteps) {
    const Turn<Weights> turn{first, num_steps};
    uint4 tokens[kStreamSteps];
    const auto load_tokens = [&](int half) {
#pragma unroll
      for (int j = 0; j < kStreamSteps; ++j) tokens[j] = x[half][turn.chunk(j)];
    };
    uint4 weights[2][kStreamSteps];
    const auto multiply = [&](int half) {
#pragma unroll
      for (int j = 0; j < kStreamSteps; ++j) {
        if (turn.has(j)) multiply_step<Weights>(sums[half], weights[0][j], weights[1][j], tokens[j]);
      }
    };
    load_tokens(0);
    turn.load(weights, matrix, upper, lower);
    multiply(0);
    if (tile.count <= 8) continue;
    load_tokens(1);
    multiply(1);
  }

  constexpr int kSums = kFewRows * kStreamOutputs;
  Sum* const of_warps = shared_at<Sum>();  // [warp][row][output]
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = i / 4 * 8 + 2 * t + i % 2;
    of_warps[warp_index() * kSums + row * kStreamOutputs + g + i % 4 / 2 * 8] = sums[i / 4][i % 4];
  }
  __syncthreads();
  for (int i = thread_index(); i < tile.count * kStreamOutputs; i += num_threads()) {
    const int output = first_output + i % kStreamOutputs;
    Sum sum = 0;
    for (int warp = 0; warp < num_warps(); ++warp) sum += of_warps[warp * kSums + i];
    if (output < product.outputs) store_sum(product, matrix, tile.row(i / kStreamOutputs), output, sum);
  }
}

inline constexpr int kTileStages = 4;
inline constexpr int kStageChunks = (kTileOutputs + kManyRows) * kStepChunks;

// For many rows. Steps pass through a ring in shared memory, where eight lanes read 128 consecutive bytes and
// so meet no bank twice.
template <typename Weights>
__global__ void __launch_bounds__(kTileThreads) tiled_kernel(const Product product) {
  const RowTile tile = tile_of(product, kManyRows);
  if (tile.count <= 0) return;
  const MatrixView matrix = product.matrices[tile.matrix];
  const int first_output = static_cast<int>(blockIdx.y) * kTileOutputs;
  const int num_steps = product.inputs / (Weights::kChunkInputs * kStepChunks);
  const int own_row = thread_index() / kStepChunks;
  const uint4* const x[2] = {tile.operand(own_row), tile.operand(own_row + kRowsPerCopy)};

  // A stage is the weights' rows and then the tokens'.
  const auto stage_of = [](int step) { return shared_at<uint4>() + step % kTileStages * kStageChunks; };
  Stager<Weights> stager(matrix, first_output);
  const auto fetch = [&](int step) {
    if (step < num_steps) {
      uint4* const to = stage_of(step) + thread_index();
      const int chunk = step * kStepChunks + thread_index() % kStepChunks;
      stager.stage(stage_of(step), matrix, step);
      copy_async(to + kTileOutputs * kStepChunks, x[0] + chunk);
      copy_async(to + kTileOutputs * kStepChunks + kTileThreads, x[1] + chunk);
    }
    commit_copies();
  };

  typename Weights::Sum sums[kManyRows / 8][2][4] = {};
  const bool has_outputs = first_output + warp_index() * 32 < product.outputs;
  for (int step = 0; step < kTileStages - 1; ++step) fetch(step);
  for (int step = 0; step < num_steps; ++step) {
    wait_for_copies<kTileStages - 2>();
    __syncthreads();
    fetch(step + kTileStages - 1);
    if (!has_outputs) continue;
    // Eight rows of a step are one chunk for each lane.
    const uint4* const own = stage_of(step) + warp_index() * 4 * kWarpSize + stager.own_place();
    const uint4* const tokens = stage_of(step) + kTileOutputs * kStepChunks + lane_index();
    const uint4 weights[4] = {own[0], own[kWarpSize], own[2 * kWarpSize], own[3 * kWarpSize]};
#pragma unroll
    for (int j = 0; j < kManyRows / 8; ++j) {
      if (j * 8 >= tile.count) break;
      const uint4 eight = tokens[j * kWarpSize];
      multiply_step<Weights>(sums[j][0], weights[0], weights[1], eight);
      multiply_step<Weights>(sums[j][1], weights[2], weights[3], eight);
    }
  }

#pragma unroll
  for (int j = 0; j < kManyRows / 4; ++j) {
    const int index = j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
    if (index >= tile.count) continue;
    const int row = tile.row(index);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int output = first_output + warp_index() * 32 + i * 8 + lane_index() / 4;
      if (output < product.outputs) {
        store_sum(product, matrix, row, output, sums[j / 2][i / 2][i % 2 * 2 + j % 2]);
      }
    }
  }
}

inline constexpr int kPlainThreads = 128;
inline constexpr int kPlainLanes = 8;  // that share an output
inline constexpr int kPlainRows = 4;

// In fp32, for any format, and for experts that differ in theirs.
__global__ void __launch_bounds__(kPlainThreads) plain_kernel(const Product product, int tile_rows) {
  const RowTile tile = tile_of(product, tile_rows);
  if (tile.count <= 0) return;
  const MatrixView matrix = product.matrices[tile.matrix];
  const int wanted = (static_cast<int>(blockIdx.y) * kPlainThreads + thread_index()) / kPlainLanes;
  const int output = min(wanted, product.outputs - 1);
  const int part = thread_index() % kPlainLanes;
  for (int first = 0; first < tile.count; first += kPlainRows) {
    const float4* x[kPlainRows];
    float sums[kPlainRows] = {};
#pragma unroll
    for (int j = 0; j < kPlainRows; ++j) x[j] = reinterpret_cast<const float4*>(tile.operand(first + j));
#pragma unroll 2
    for (int i = part; i < product.inputs / 4; i += kPlainLanes) {
      const float4 w =
          matrix.type == Type::f32
              ? reinterpret_cast<const float4*>(matrix.values + output * matrix.row_bytes)[i]
              : float4{weight_of(matrix, output, 4 * i), weight_of(matrix, output, 4 * i + 1),
                       weight_of(matrix, output, 4 * i + 2), weight_of(matrix, output, 4 * i + 3)};
#pragma unroll
      for (int j = 0; j < kPlainRows; ++j) {
        const float4 four = x[j][i];
        sums[j] += w.x * four.x + w.y * four.y + w.z * four.z + w.w * four.w;
      }
    }
#pragma unroll
    for (int j = 0; j < kPlainRows; ++j) {
      if (first + j >= tile.count) break;
      const float sum = warp_reduce<kPlainLanes>(sums[j], Plus());
      if (part == 0 && wanted == output) store_sum(product, matrix, tile.row(first + j), output, sum);
    }
  }
}

inline constexpr int kFinishOutputs = 1024;

__global__ void finish_kernel(const Product product) {
  const int row = static_cast<int>(blockIdx.x);
  if (is_padding(row, product.num_live)) return;
  const MatrixView matrix = *product.matrices;
  const int first = static_cast<int>(blockIdx.y) * kFinishOutputs;
  const float* sums = product.y + int64_t{row} * product.outputs + first;
  for_columns(
      min(kFinishOutputs, product.outputs - first), [=](int i) { return sums[i]; },
      [&](int i, float sum) {
        if (product.method == Product::Method::int8) {
          store_sum(product, matrix, row, first + i, static_cast<int>(__float_as_uint(sum)));
        } else {
          store_sum(product, matrix, row, first + i, sum);
        }
      });
}

template <typename Weights>
void launch_with(const Queue& queue, const Product& product, int num_tiles, int tile_rows) {
  if (tile_rows == kManyRows) {
    return start_kernel(queue, tiled_kernel<Weights>,
                        dim3(num_tiles, ceil_div(product.outputs, kTileOutputs), product.num_heads),
                        kTileThreads, kTileStages * kStageChunks * kChunkBytes, product);
  }
  const int inputs_per_turn = Weights::kChunkInputs * kStepChunks * kStreamSteps;
  const int warps = std::min(ceil_div(product.inputs, inputs_per_turn), kMaxStreamWarps);
  start_kernel(queue, streaming_kernel<Weights>,
               dim3(num_tiles, ceil_div(product.outputs, kStreamOutputs), product.num_heads),
               warps * kWarpSize, warps * kFewRows * kStreamOutputs * 4, product);
}

}  // namespace products

void launch(const Queue& queue, const Product& product, int num_tiles, int tile_rows) {
  using namespace products;
  switch (product.method) {
    case Product::Method::bf16: return launch_with<Stored<Type::bf16>>(queue, product, num_tiles, tile_rows);
    case Product::Method::f16: return launch_with<Stored<Type::f16>>(queue, product, num_tiles, tile_rows);
    case Product::Method::int8: return launch_with<Stored<Type::int8>>(queue, product, num_tiles, tile_rows);
    case Product::Method::dequantized: return launch_with<Dequantized>(queue, product, num_tiles, tile_rows);
    case Product::Method::coded: return launch_with<Coded>(queue, product, num_tiles, tile_rows);
    case Product::Method::plain: break;
  }
  start_kernel(queue, plain_kernel,
               dim3(num_tiles, ceil_div(product.outputs, kPlainThreads / kPlainLanes), product.num_heads),
               kPlainThreads, 0, product, tile_rows);
}

void finish_sums(const Queue& queue, const Product& product, int num_rows) {
  using products::kFinishOutputs;
  start_kernel(queue, products::finish_kernel, dim3(num_rows, ceil_div(product.outputs, kFinishOutputs)),
               threads_for(ceil_div(product.outputs, 4), kFinishOutputs / 4), 0, product);
}

}  // namespace moraine::cuda
