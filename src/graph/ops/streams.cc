#include "graph/ops/streams.h"

#include <algorithm>
#include <cmath>

#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

using Square = std::vector<std::vector<double>>;

Square transposed_with_rows_of_sum_one(const Square& square, double epsilon) {
  Square result(square.size());
  for (size_t column = 0; column < square.size(); ++column) {
    double total = epsilon;
    for (const std::vector<double>& row : square) total += row[column];
    for (const std::vector<double>& row : square) result[column].push_back(row[column] / total);
  }
  return result;
}

}  // namespace

ValueTypes MixStreams::infer(const Operands& in) const {
  ValueType type = in.floats(0);
  in.expect_multiple("the width", type.width, count);
  const int num_weights = in.size() == 2 ? in.floats(1).width : count;
  in.expect_multiple("the number of weights", num_weights, count);
  type.width = type.width / count * (num_weights / count);
  return {type};
}

Row MixStreams::evaluate(Evaluation& at) const {
  const std::vector<Row> streams = scalar::split(at.input(0), at.input(0).size() / count);
  Row y;
  for (const Row& weights : scalar::split(at.num_inputs() == 2 ? at.input(1) : Row(count, 1), count)) {
    for (size_t i = 0; i < streams[0].size(); ++i) {
      double sum = 0;
      for (int stream = 0; stream < count; ++stream) sum += double{weights[stream]} * streams[stream][i];
      y.push_back(sum);
    }
  }
  return y;
}

ValueTypes MatchStreams::infer(const Operands& in) const {
  in.expect_multiple("the width", in.floats(0).width, count);
  in.expect("the second width", in.floats(1).width, in.floats(0).width);
  return {{.width = count}};
}

Row MatchStreams::evaluate(Evaluation& at) const {
  const size_t width = at.input(0).size() / count;
  const std::vector<Row> keys = scalar::split(at.input(0), width);
  const std::vector<Row> queries = scalar::split(at.input(1), width);
  Row y;
  for (int stream = 0; stream < count; ++stream) {
    const double score = scalar::dot(keys[stream], queries[stream]) / std::sqrt(width);
    const double root = score == 0 ? 0 : std::sqrt(std::max<double>(std::abs(score), kLeastMagnitude));
    y.push_back(scalar::sigmoid(std::copysign(root, score)));
  }
  return y;
}

ValueTypes StreamWeights::infer(const Operands& in) const {
  const int width = only_reads() ? count : (2 + count) * count;
  in.expect("the width", in.floats(0).width, width);
  in.expect_size(biases, width);
  if (only_reads()) return {{.width = count}};
  in.expect_size(scales, 3);
  return {{.width = count}, {.width = count}, {.width = count * count}};
}

Row StreamWeights::evaluate(Evaluation& at) const {
  const Row scale = scales.read();
  const Row bias = biases.read();
  Square logits(bias.size() / count);
  for (size_t i = 0; i < bias.size(); ++i) {
    logits[i / count].push_back(double{at.input(0)[i]} * scale[std::min<size_t>(i / count, 2)] + bias[i]);
  }
  Row pre;
  for (const double logit : logits[0]) pre.push_back(scalar::sigmoid(logit) + epsilon);
  if (only_reads()) return pre;

  Row post;
  for (const double logit : logits[1]) post.push_back(2 * scalar::sigmoid(logit));
  at.set_output(1, post);

  Square mix(logits.begin() + 2, logits.end());
  for (std::vector<double>& row : mix) {
    row = scalar::softmax(row);
    for (double& weight : row) weight += epsilon;
  }
  for (int i = 0; i < 2 * num_iterations - 1; ++i) mix = transposed_with_rows_of_sum_one(mix, epsilon);
  Row flat;
  for (const std::vector<double>& row : mix) flat.insert(flat.end(), row.begin(), row.end());
  at.set_output(2, flat);
  return pre;
}

}  // namespace moraine::op
