#pragma once

#include "device/cuda/kernels/operands.cuh"

namespace moraine::cuda {
namespace rows {

// Null if the token has no row of the op's input.
template <typename T>
__device__ const T* bound_row(const RowOp& op, int token) {
  const InputView& input = op.step->inputs[op.input];
  const int row = input.row_of_token != nullptr ? input.row_of_token[token] : token;
  return input.data == nullptr || row < 0 ? nullptr
                                          : reinterpret_cast<const T*>(input.data + row * input.row_bytes);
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

// See op::EmbedPosition. `number` is the padding token, or -1.
__device__ inline int position_row(const RowOp& op, int row) {
  const StepToken* tokens = op.step->tokens;
  const int first = op.step->sequences[tokens[row].sequence].first_row;
  if (op.number < 0) return row - first;
  if (tokens[row].id == op.number) return op.number;
  int count = 0;
  for (int i = first + thread_index(); i <= row; i += num_threads()) {
    count += tokens[i].id != op.number ? 1 : 0;
  }
  return op.number + block_reduce(count, Plus());
}

// 0 if the token has no row of the input.
__device__ inline int bound_integer(const RowOp& op, int token) {
  const int* given = bound_row<int>(op, token);
  return given != nullptr ? *given : 0;
}

__device__ inline int table_row(const RowOp& op, int row) {
  if (op.kind == RowOp::Kind::embed_position) return position_row(op, row);
  return op.kind == RowOp::Kind::embed_input ? bound_integer(op, row) : op.step->tokens[row].id - op.number;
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

// Groups as wide as a residual stream take the whole block in turn, and heads a warp each.
__device__ inline void group_norm(const RowOp& op, const float* x, float* y) {
  constexpr int kMostForAWarp = 512;
  const int size = op.number;
  if (size > kMostForAWarp) {
    for (int first = 0; first < op.width; first += size) {
      const Normalizer normed = block_normalizer(op.norm, x + first, size);
      for (int i = thread_index(); i < size; i += num_threads()) {
        y[first + i] = normed(op.flag ? first + i : i, x[first + i]);
      }
    }
    return;
  }
  for (int first = warp_index() * size; first < op.width; first += num_warps() * size) {
    const Normalizer normed = warp_normalizer(op.norm, x + first, size);
    for (int i = lane_index(); i < size; i += kWarpSize) {
      y[first + i] = normed(op.flag ? first + i : i, x[first + i]);
    }
  }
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

// Comparisons keep what is not a number, where fminf() and fmaxf() would hide it.
__device__ inline float at_most(float x, float most) { return x > most ? most : x; }
__device__ inline float at_least(float x, float least) { return x < least ? least : x; }

__device__ inline float activated(const Activation& activation, float x) {
  using Function = Activation::Function;
  const float scaled = activation.slope * x;
  switch (activation.function) {
    case Function::swish: return x * sigmoid(scaled);
    case Function::gelu_tanh: return gelu(x, true);
    case Function::sigmoid: return activation.height * sigmoid(scaled);
    case Function::tanh: return activation.height * tanhf(scaled);
    case Function::relu: break;
  }
  return activation.height * at_least(scaled, 0);
}

__device__ inline float gated(const Activation& activation, float gate, float up) {
  const float limit = activation.limit;
  return activated(activation, at_most(gate, limit)) *
         (at_least(at_most(up, limit), -limit) + activation.up_offset);
}

__device__ inline float rotated(const RowOp& op, const float* x, const float* angles, int i) {
  const Rotation& rotation = op.rotation;
  const int half = op.other_width / 2;
  const int column = i % rotation.head_dim - rotation.first_column;
  if (column < 0 || column >= 2 * half) return x[i];
  const bool is_low = rotation.interleaved ? column % 2 == 0 : column < half;
  const int pair = rotation.interleaved ? column / 2 : column - (is_low ? 0 : half);
  const int distance = rotation.interleaved ? 1 : half;
  const float turned = x[is_low ? i + distance : i - distance] * angles[half + pair];
  return x[i] * angles[pair] + (is_low == rotation.backwards ? turned : -turned);
}

// `number` streams, and no weights for their plain sum.
__device__ inline float mixed(const RowOp& op, const float* x, const float* weights, int i) {
  const int width = op.x_width / op.number;
  const int mix = i / width;
  float sum = 0;
  for (int stream = 0; stream < op.number; ++stream) {
    sum += (op.other != nullptr ? weights[mix * op.number + stream] : 1) * x[(stream - mix) * width + i];
  }
  return sum;
}

__device__ inline float pooled(const RowOp& op, int output, int i) {
  const int first = op.step->output_rows[output];
  const StepToken token = op.step->tokens[first];
  const StepSequence sequence = op.step->sequences[token.sequence];
  const int count = sequence.first_row + sequence.num_rows - first;
  const auto at = [&](int row) { return op.x[int64_t{first + row} * op.width + i]; };
  if (op.pooling == PoolingMode::cls) return at(0);
  if (op.pooling == PoolingMode::last_token) return at(count - 1);
  float largest = -INFINITY;
  float sum = 0;
  float total = 0;
  for (int row = 0; row < count; ++row) {
    const float weight =
        op.pooling == PoolingMode::weighted_mean ? static_cast<float>(token.position + row + 1) : 1;
    largest = at_least(largest, at(row));
    sum += weight * at(row);
    total += weight;
  }
  if (op.pooling == PoolingMode::max) return sum == sum ? largest : NAN;
  return sum / (op.pooling == PoolingMode::mean_sqrt_length ? sqrtf(total) : total);
}

// y = gate(x's first half, its second). An expert's product may have left those in bf16.
template <typename Gate>
__device__ void gate_row(const RowOp& op, int row, float* y, Gate gate) {
  const auto from = [&](Type type) {
    const auto* x = reinterpret_cast<const std::byte*>(op.x);
    const int64_t first = int64_t{row} * op.x_width;
    for_columns(
        op.width,
        [&](int i) {
          return gate(load_value(x, type, first + i), load_value(x, type, first + op.width + i));
        },
        [=](int i, float value) { y[i] = value; });
  };
  op.x_type == Type::bf16 ? from(Type::bf16) : from(Type::f32);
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
    case Kind::integer_input:
      return fill([&](int /*i*/) { return static_cast<float>(bound_integer(op, row)); });
    case Kind::token_id: return fill([&](int /*i*/) { return static_cast<float>(op.step->tokens[row].id); });
    case Kind::embed:
    case Kind::embed_position:
    case Kind::embed_input: return look_up_row(op.table, table_row(op, row), op.width, y);
    case Kind::add_grid_embedding: return add_grid_embedding(op, row, x, y);
    case Kind::merge_input: {
      const auto* given = bound_row<float>(op, row);
      if (given == nullptr) return copy(x);
      return fill([&](int i) { return (op.flag ? x[i] : 0) + given[op.number + i]; });
    }
    case Kind::scale: return fill([&](int i) { return x[i] * op.factor; });
    case Kind::scale_columns: return fill([&](int i) { return x[i] * op.other[op.flag ? i : 0]; });
    case Kind::add: return fill([=](int i) { return x[i] + other[i]; });
    case Kind::add_norm: return add_norm(op, row, x, y);
    case Kind::group_norm: return group_norm(op, x, y);
    case Kind::pick: return fill([&](int i) { return x[op.columns[i]]; });
    case Kind::silu_mul: return gate_row(op, row, y, [](float gate, float up) { return silu(gate) * up; });
    case Kind::sigmoid_mul:
      return fill([&](int i) { return x[i] * sigmoid(other[op.other_width == 1 ? 0 : i]); });
    case Kind::gelu: return fill([&](int i) { return gelu(x[i], op.flag); });
    case Kind::gated_activation:
      return gate_row(op, row, y, [&](float gate, float up) { return gated(op.activation, gate, up); });
    case Kind::squash: return fill([&](int i) { return activated(op.activation, x[i]); });
    case Kind::rope_angles: return rope_angles(op, row, y);
    case Kind::rotate: return fill([&](int i) { return rotated(op, x, other, i); });
    case Kind::mix_streams: return fill([&](int i) { return mixed(op, x, other, i); });
    case Kind::pool_sequence:
      for (int i = thread_index(); i < op.width; i += num_threads()) y[i] = pooled(op, row, i);
      return;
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
