#pragma once

#include "device/cuda/kernels/numbers.cuh"

namespace moraine::cuda {
namespace rows {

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

// Null if the token has no row of the op's input.
template <typename T>
__device__ const T* bound_row(const RowOp& op, int token) {
  const InputView& input = op.step->inputs[op.input];
  const int row = input.row_of_token != nullptr ? input.row_of_token[token] : token;
  return input.data == nullptr || row < 0 ? nullptr
                                          : reinterpret_cast<const T*>(input.data + row * input.row_bytes);
}

__device__ inline void finish_operand(const RowOp& op, int row, float scale) {
  const int padded = (op.width + kInputStep - 1) / kInputStep * kInputStep;
  for (int i = op.width + thread_index(); i < padded; i += num_threads()) {
    store_value(row_of(op.operand, row), op.operand.type, i, 0);
  }
  if (thread_index() == 0) scale_of(op.operand, row) = scale;
}

__device__ inline void make_operand(const RowOp& op, int row, const float* x) {
  const Rounding rounding = op.rounding[op.rounds_by_expert ? op.routes[row].expert : 0];
  const auto load = [&](int i) { return op.multipliers != nullptr ? x[i] * op.multipliers[i] : x[i]; };
  float scale = 1;
  if (rounding.kind != Rounding::Kind::none) {
    float largest = 0;
    for_rotated_columns(op.width, rounding.rotate, load, [&](int /*i*/, float value) {
      // An infinite scale carries what is not a number on to the logits, where it is found.
      largest = fmaxf(largest, value == value ? fabsf(value) : INFINITY);
    });
    largest = block_reduce(largest, Larger());
    if (rounding.kind == Rounding::Kind::per_token || largest == INFINITY) scale = largest / 127;
  }
  std::byte* const to = row_of(op.operand, row);
  for_rotated_columns(op.width, rounding.rotate, load, [&](int i, float value) {
    if (rounding.kind == Rounding::Kind::fixed) {
      value = round_to_int8(value / rounding.scale + rounding.offset);
    }
    if (rounding.kind == Rounding::Kind::per_token) value = scale == 0 ? 0 : round_to_int8(value / scale);
    store_value(to, op.operand.type, i, value);
  });
  finish_operand(op, row, scale);
}

__device__ inline void recode(const RowOp& op, int row) {
  const int from = row / op.rows_per_x;
  for_columns(
      op.width, [&](int i) { return load_value(row_of(op.codes, from), Type::int8, i); },
      [&](int i, float value) { store_value(row_of(op.operand, row), op.operand.type, i, value); });
  finish_operand(op, row, scale_of(op.codes, from));
}

__device__ inline void cast(const RowOp& op, int row) {
  const int64_t first = int64_t{row} * op.width;
  for_columns(
      op.width,
      [&](int i) { return load_value(reinterpret_cast<const std::byte*>(op.x), op.x_type, first + i); },
      [&](int i, float value) {
        store_value(reinterpret_cast<std::byte*>(op.y), op.y_type, first + i, value);
      });
}

__device__ inline void embed(const RowOp& op, int row, float* y) {
  const MatrixView table = *op.table;
  const int token = op.step->tokens[row].id - op.number;
  const bool is_here = token >= 0 && token < table.outputs;
  for_rotated_columns(
      op.width, table.is_rotated, [&](int i) { return is_here ? weight_of(table, token, i) : 0.0F; },
      [=](int i, float value) { y[i] = value; });
}

// Where a patch lies between two lines of the table.
struct GridPlace {
  int line;
  int next_line;
  float fraction;
};

__device__ inline GridPlace grid_place(const RowOp& op, int row, int axis) {
  const StepSequence image = op.step->sequences[op.step->tokens[row].sequence];
  const int last = max(bound_row<int>(op, image.first_row + image.num_rows - 1)[axis], 1);
  const int stretched = bound_row<int>(op, row)[axis] * (op.number - 1);
  return {stretched / last, min(stretched / last + 1, op.number - 1),
          static_cast<float>(stretched % last) / static_cast<float>(last)};
}

__device__ inline void add_grid_embedding(const RowOp& op, int row, const float* x, float* y) {
  const MatrixView table = *op.table;
  const GridPlace down = grid_place(op, row, 1);
  const GridPlace across = grid_place(op, row, 2);
  for (int i = thread_index(); i < op.width; i += num_threads()) {
    const auto along = [&](int line) {
      return (1 - across.fraction) * weight_of(table, line * op.number + across.line, i) +
             across.fraction * weight_of(table, line * op.number + across.next_line, i);
    };
    y[i] = x[i] + ((1 - down.fraction) * along(down.line) + down.fraction * along(down.next_line));
  }
}

__device__ inline void add_norm(const RowOp& op, int row, const float* x, float* y) {
  if (op.sum != nullptr) {
    const float* update = op.other + int64_t{row} * op.width;
    float* sum = op.sum + int64_t{row} * op.width;
    for_columns(
        op.width, [=](int i) { return x[i] + update[i]; }, [=](int i, float value) { sum[i] = value; });
    x = sum;
  }
  const Normalizer normed = block_normalizer(op.norm, x, op.width);
  for_columns(op.width, [&](int i) { return normed(i, x[i]); }, [=](int i, float value) { y[i] = value; });
}

__device__ inline void rope_angles(const RowOp& op, int row, float* y) {
  const int* on_axes = op.columns != nullptr ? bound_row<int>(op, row) : nullptr;
  const int half = op.width / 2;
  for (int i = thread_index(); i < half; i += num_threads()) {
    const int position = on_axes != nullptr ? on_axes[op.columns[i]] : op.step->tokens[row].position;
    const float angle = static_cast<float>(position) * op.other[i];
    y[i] = cosf(angle) * op.factor;
    y[half + i] = sinf(angle) * op.factor;
  }
}

__device__ inline float gelu(float x, bool by_tanh) {
  if (!by_tanh) return x * (1 + erff(x * 0.70710678F)) / 2;
  return x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x))) / 2;
}

__device__ inline float combined(const RowOp& op, int row, int i) {
  float sum = 0;
  for (int copy = row * op.number; copy < (row + 1) * op.number; ++copy) {
    const Route route = op.routes[copy];
    if (route.expert >= 0) sum += route.weight * op.x[int64_t{copy} * op.width + i];
  }
  return sum;
}

__device__ inline void make_row(const RowOp& op, int row, const float* x, float* y) {
  using Kind = RowOp::Kind;
  const auto fill = [&](auto value) {
    for_columns(op.width, value, [=](int i, float made) { y[i] = made; });
  };
  const auto copy = [&](const float* from) { fill([=](int i) { return from[i]; }); };
  const float* other = op.other + int64_t{row} * op.other_width;
  switch (op.kind) {
    case Kind::input: return copy(bound_row<float>(op, row));
    case Kind::embed: return embed(op, row, y);
    case Kind::add_grid_embedding: return add_grid_embedding(op, row, x, y);
    case Kind::merge_input: {
      const auto* given = bound_row<float>(op, row);
      if (given == nullptr) return copy(x);
      return fill([&](int i) { return (op.flag ? x[i] : 0) + given[op.number + i]; });
    }
    case Kind::scale: return fill([&](int i) { return x[i] * op.factor; });
    case Kind::add: return fill([=](int i) { return x[i] + other[i]; });
    case Kind::add_norm: return add_norm(op, row, x, y);
    case Kind::pick: return fill([&](int i) { return x[op.columns[i]]; });
    case Kind::silu_mul: return fill([&](int i) { return silu(x[i]) * x[op.width + i]; });
    case Kind::sigmoid_mul:
      return fill([&](int i) { return x[i] * sigmoid(other[op.other_width == 1 ? 0 : i]); });
    case Kind::gelu: return fill([&](int i) { return gelu(x[i], op.flag); });
    case Kind::rope_angles: return rope_angles(op, row, y);
    case Kind::combine: return fill([&](int i) { return combined(op, row, i); });
    case Kind::select: return copy(op.x + int64_t{op.step->output_rows[row]} * op.x_width);
    case Kind::unpack_gathered: {
      // x is [rank][row][x_width], and a column is rank * x_width + its place there.
      const int64_t rank_stride = int64_t{gridDim.x} * op.x_width;
      return fill(
          [&](int i) { return x[op.columns[i] / op.x_width * rank_stride + op.columns[i] % op.x_width]; });
    }
    case Kind::none:
    case Kind::cast:
    case Kind::recode: return;
  }
}

__global__ void __launch_bounds__(kMaxThreads) row_kernel(const RowOp op) {
  const int row = static_cast<int>(blockIdx.x);
  if (is_padding(row / op.copies, op.num_live)) return;
  if (op.routes != nullptr && op.kind != RowOp::Kind::combine && op.routes[row].expert < 0) return;
  if (op.kind == RowOp::Kind::recode) return recode(op, row);
  if (op.kind == RowOp::Kind::cast) return cast(op, row);

  const float* x = op.x + int64_t{row / op.rows_per_x} * op.x_width;
  if (op.kind != RowOp::Kind::none) {
    float* y = op.y + int64_t{row} * op.y_stride;
    make_row(op, row, x, y);
    x = y;
  }
  if (op.operand.data == nullptr) return;
  __syncthreads();
  make_operand(op, row, x);
}

}  // namespace rows

// Few rows get all the threads that they can use, as nothing else hides the latency of their loads.
void launch(const Queue& queue, const RowOp& op, int num_rows) {
  const int threads =
      threads_for(ceil_div(op.width, 4), num_rows < queue.num_multiprocessors ? kMaxThreads : 256);
  start_kernel(queue, rows::row_kernel, dim3(num_rows), threads, kReductionBytes, op);
}

}  // namespace moraine::cuda
