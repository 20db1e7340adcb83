#include "device/ascend/products.h"

#include "checkpoint/rotation.h"

namespace moraine::ascend {
namespace {

using cann::List;

bool is_fixed(const MatrixStack& stack) { return stack.input.kind == InputQuantization::Kind::fixed; }

std::optional<View> first_of(const std::optional<View>& vectors) {
  return vectors ? std::optional(vectors->select(0, 0)) : std::nullopt;
}

// What comes before the rounding.
View smoothed(Queue& queue, View x, const MatrixStack& stack) {
  if (stack.input_multipliers) {
    const View product = queue.temporary_like(x);
    multiply(queue, x, *stack.input_multipliers, product);
    x = product;
  }
  const Range whole_blocks{0, x.width() / kRotationBlock * kRotationBlock};
  if (!stack.rotation || whole_blocks.size() == 0) return x;
  const bool has_tail = whole_blocks.end < x.width();
  const View blocks = has_tail ? contiguous(queue, x.columns(whole_blocks)) : x;
  View rotated = queue.temporary_like(blocks);
  const Shape by_block{blocks.count() / kRotationBlock, kRotationBlock};
  queue.launch(MORAINE_ACLNN(Matmul), blocks.reshape(by_block), *stack.rotation, rotated.reshape(by_block),
               kKeepType);
  if (!has_tail) return rotated;
  View all = contiguous(queue, x);
  copy(queue, rotated, all.columns(whole_blocks));
  return all;
}

struct Codes {
  View values;
  std::optional<View> scales;
};

Codes round_by_token(Queue& queue, const View& x) {
  Codes codes{queue.temporary(ACL_INT8, x.shape), queue.temporary(ACL_FLOAT, {x.rows()})};
  queue.launch(MORAINE_ACLNN(DynamicQuant), x, nullptr, codes.values, codes.scales);
  return codes;
}

Codes round_by_factor(Queue& queue, const View& x, const View& factor, const std::optional<View>& offset) {
  Codes codes{queue.temporary(ACL_INT8, x.shape)};
  queue.launch(MORAINE_ACLNN(AscendQuantV3), x, factor, offset, false, "round", ACL_INT8, -1, codes.values);
  return codes;
}

void grouped_product(Queue& queue, const Codes& x, const View& ends, const View& matrices,
                     const std::optional<View>& sum_bias, const std::optional<View>& scales, const View& y) {
  constexpr int kOneOutput = 2;
  constexpr int kGroupsOfRows = 0;
  constexpr int kRunningTotals = 0;
  queue.launch(MORAINE_ACLNN(GroupedMatmulV4), List{x.values}, List{matrices.permute({0, 2, 1})},
               List{sum_bias}, List{scales}, nullptr, nullptr, nullptr, List{x.scales}, ends, nullptr,
               nullptr, nullptr, kOneOutput, kGroupsOfRows, kRunningTotals, /*act_type=*/0, List{y}, nullptr,
               nullptr);
}

// Only a grouped product knows which expert a row has: that of ones with each expert's vector is the vector.
View vector_of_each_row(Queue& queue, const ExpertRows& rows, const View& vectors, const View& ones) {
  View y = queue.temporary(vectors.type, {rows.x.rows(), vectors.width()});
  queue.zero(y);
  grouped_product(queue, {contiguous(queue, ones.expand({y.rows(), 1}))}, rows.ends,
                  vectors.unflatten(1, {vectors.width(), 1}), std::nullopt, std::nullopt, y);
  return y;
}

// Each expert has a scale and an offset of its own.
Codes round_by_expert(Queue& queue, const ExpertRows& rows, const View& x, const MatrixStack& matrices) {
  const View factors = vector_of_each_row(queue, rows, matrices.input_factors, matrices.one);
  const View wide = cast(queue, x, ACL_FLOAT);
  multiply(queue, wide, factors.columns({0, 1}), wide);
  add(queue, wide, factors.columns({1, 2}), wide);
  return round_by_factor(queue, wide, matrices.one, std::nullopt);
}

void float_linear(Queue& queue, const View& x, const MatrixStack& matrix, const View& y) {
  const View weights = matrix.values.select(0, 0).permute({1, 0});
  const View inputs = cast(queue, x, y.type);
  if (!matrix.bias) return queue.launch(MORAINE_ACLNN(Matmul), inputs, weights, y, kKeepType);
  queue.launch(MORAINE_ACLNN(Addmm), first_of(matrix.bias), inputs, weights, cann::Scalar{1}, cann::Scalar{1},
               y, kKeepType);
}

}  // namespace

bool takes_plain_codes(const MatrixStack& matrices) {
  return matrices.input == InputQuantization{InputQuantization::Kind::per_token};
}

// On 310P the usual product takes scales by token only with weights in a private layout.
void linear(Queue& queue, const View& x, const MatrixStack& matrix, const View& y) {
  if (matrix.values.type != ACL_INT8) return float_linear(queue, x, matrix, y);
  const View inputs = smoothed(queue, x, matrix);
  const View weights = matrix.values.select(0, 0);
  if (queue.is_310p() && !is_fixed(matrix)) {
    queue.launch(MORAINE_ACLNN(QuantMatmulDequant), inputs, weights, first_of(matrix.scales), nullptr,
                 nullptr, nullptr, nullptr, "pertoken", /*transpose_weight=*/true, y);
  } else {
    const Range columns{0, x.width()};
    const Codes codes = is_fixed(matrix)
                            ? round_by_factor(queue, inputs, matrix.input_factors.select(0, 0)[columns],
                                              matrix.input_factors.select(0, 0)[columns + x.width()])
                            : round_by_token(queue, inputs);
    queue.launch(MORAINE_ACLNN(QuantMatmulV4), codes.values, weights, first_of(matrix.scales), nullptr,
                 codes.scales, first_of(matrix.sum_bias), false, /*transpose_x2=*/true, y);
  }
  if (matrix.bias) add(queue, y, matrix.bias->select(0, 0), y);
}

void linear_by_head(Queue& queue, const View& x, const MatrixStack& matrices, const View& y) {
  const View by_head = queue.temporary_like(y.permute({1, 0, 2}));
  queue.launch(MORAINE_ACLNN(BatchMatMul), x.permute({1, 0, 2}), matrices.values.permute({0, 2, 1}), by_head,
               kKeepType);
  copy(queue, by_head.permute({1, 0, 2}), y);
  if (matrices.bias) add(queue, y, *matrices.bias, y);
}

void linear_by_expert(Queue& queue, const ExpertRows& rows, const MatrixStack& matrices, const View& y) {
  if (matrices.values.type != ACL_INT8) {
    grouped_product(queue, {rows.x}, rows.ends, matrices.values, std::nullopt, std::nullopt, y);
  } else if (rows.scales) {
    grouped_product(queue, {rows.x, rows.scales}, rows.ends, matrices.values, std::nullopt, matrices.scales,
                    y);
  } else if (const View x = smoothed(queue, rows.x, matrices); queue.is_310p()) {
    queue.launch(MORAINE_ACLNN(QuantGroupedMatmulDequant), x, matrices.values, matrices.scales, rows.ends,
                 nullptr, nullptr, nullptr, nullptr, "pertoken", /*transpose_weight=*/true, y);
  } else {
    grouped_product(queue,
                    is_fixed(matrices) ? round_by_expert(queue, rows, x, matrices) : round_by_token(queue, x),
                    rows.ends, matrices.values, matrices.sum_bias, matrices.scales, y);
  }
  if (matrices.bias) {
    add(queue, y, vector_of_each_row(queue, rows, *matrices.bias, cast(queue, matrices.one, y.type)), y);
  }
}

}  // namespace moraine::ascend
