#pragma once

#include "device/cuda/kernels/matrices.cuh"

// A block turns a row of floats into the inputs of a product.
namespace moraine::cuda::rows {

__device__ inline void finish_operand(const RowOp& op, int row, float scale) {
  const int padded = (op.width + kInputStep - 1) / kInputStep * kInputStep;
  for (int i = op.width + thread_index(); i < padded; i += num_threads()) {
    store_value(row_of(op.operand, row), op.operand.type, i, 0);
  }
  if (thread_index() == 0) scale_of(op.operand, row) = scale;
}

// A warp takes a block. Its integers are multiplied by its scale again, so the row's is 1.
template <typename Load>
__device__ void round_blocks(const RowOp& op, int row, const Rounding& rounding, float largest, Load load) {
  const int size = rounding.block_size;
  for (int first = warp_index() * size; first < op.width; first += num_warps() * size) {
    float peak = largest * rounding.least_block_share;
    for (int i = first + lane_index(); i < first + size; i += kWarpSize) peak = fmaxf(peak, fabsf(load(i)));
    const float scale = warp_reduce(peak, Larger()) / 127;
    for (int i = first + lane_index(); i < first + size; i += kWarpSize) {
      store_value(row_of(op.operand, row), op.operand.type, i,
                  scale == 0 ? 0 : rintf(load(i) / scale) * scale);
    }
  }
  finish_operand(op, row, 1);
}

__device__ inline void make_operand(const RowOp& op, int row, const float* x) {
  const Rounding rounding = op.rounding[op.rounds_by_expert ? op.routes[row].expert : 0];
  const auto load = [&](int i) {
    const float value = x[rounding.order != nullptr ? rounding.order[i] : i];
    return op.multipliers != nullptr ? value * op.multipliers[i] : value;
  };
  float scale = 1;
  if (rounding.kind != Rounding::Kind::none) {
    float largest = 0;
    for_rotated_columns(op.width, rounding.rotate, load, [&](int /*i*/, float value) {
      // An infinite scale carries what is not a number on to the logits, where it is found.
      largest = fmaxf(largest, value == value ? fabsf(value) : INFINITY);
    });
    largest = block_reduce(largest, Larger());
    if (rounding.kind == Rounding::Kind::per_block) return round_blocks(op, row, rounding, largest, load);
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

}  // namespace moraine::cuda::rows
