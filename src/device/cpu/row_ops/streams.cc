#include <cmath>

#include "device/cpu/logistic.h"
#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {
namespace {

// Of one row or column of a square.
void make_sum_one(float* line, int count, int stride, float epsilon) {
  float total = epsilon;
  for (int i = 0; i < count; ++i) total += line[i * stride];
  for (int i = 0; i < count; ++i) line[i * stride] /= total;
}

// From logits, as [new][old].
void make_doubly_stochastic(const op::StreamWeights& op, float* square) {
  const int count = op.count;
  for (float* column = square; column < square + count; ++column) {
    float largest = column[0];
    for (int i = 0; i < count; ++i) largest = std::max(largest, column[i * count]);
    for (int i = 0; i < count; ++i) column[i * count] = std::exp(column[i * count] - largest);
    make_sum_one(column, count, count, 0);
  }
  for (int i = 0; i < count * count; ++i) square[i] += op.epsilon;
  for (int iteration = 0; iteration < op.num_iterations; ++iteration) {
    for (int i = 0; iteration > 0 && i < count; ++i) make_sum_one(square + i, count, count, op.epsilon);
    for (int i = 0; i < count; ++i) make_sum_one(square + i * count, count, 1, op.epsilon);
  }
}

}  // namespace

RowOp RowOpBinder::operator()(const op::MixStreams& op) const {
  const bool has_weights = node_.inputs.size() == 2;
  return [op, has_weights, kernels = kernels_, x = input(0), weights = input(has_weights ? 1 : 0), y = y_](
             const RunningStep&, int row, float*) {
    const int width = x.type.width / op.count;
    for (int i = 0; i < y.type.width / width * op.count; ++i) {
      const auto [mix, stream] = std::div(i, op.count);
      const float weight = has_weights ? weights.row(row)[i] : 1;
      float* sum = y.row(row) + mix * width;
      if (stream == 0) {
        kernels->scale(x.row(row), weight, width, sum);
      } else {
        kernels->add_scaled(sum, x.row(row) + stream * width, weight, width, sum);
      }
    }
  };
}

RowOp RowOpBinder::operator()(const op::MatchStreams& op) const {
  return [op, kernels = kernels_, keys = input(0), queries = input(1), y = y_](const RunningStep&, int row,
                                                                               float*) {
    const int width = keys.type.width / op.count;
    for (int stream = 0; stream < op.count; ++stream) {
      const float score =
          kernels->dot(keys.row(row) + stream * width, queries.row(row) + stream * width, width) /
          std::sqrt(static_cast<float>(width));
      const float root =
          score == 0 ? 0 : std::sqrt(std::max(std::abs(score), op::MatchStreams::kLeastMagnitude));
      y.row(row)[stream] = sigmoid(std::copysign(root, score));
    }
  };
}

RowOp RowOpBinder::operator()(const op::StreamWeights& op) const {
  return [&op, scales = context_.weights.vector(op.scales), biases = context_.weights.vector(op.biases),
          x = input(0), pre = y_, post = context_[node_.outputs[op.only_reads() ? 0 : 1]],
          mix = context_[node_.outputs.back()]](const RunningStep&, int row, float*) {
    const int count = op.count;
    const auto logit = [&](int part, int index) {
      return x.row(row)[part * count + index] * scales[part] + biases[part * count + index];
    };
    for (int i = 0; i < count; ++i) pre.row(row)[i] = sigmoid(logit(0, i)) + op.epsilon;
    if (op.only_reads()) return;
    for (int i = 0; i < count; ++i) post.row(row)[i] = 2 * sigmoid(logit(1, i));
    for (int i = 0; i < count * count; ++i) mix.row(row)[i % count * count + i / count] = logit(2, i);
    make_doubly_stochastic(op, mix.row(row));
  };
}

}  // namespace moraine::cpu
