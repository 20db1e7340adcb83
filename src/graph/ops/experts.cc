#include "graph/ops/experts.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "checkpoint/int16_weights.h"
#include "graph/builder.h"
#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

std::vector<int> experts_of_best_groups(const std::vector<double>& ranks, const Route& op) {
  const int size = static_cast<int>(ranks.size()) / op.num_groups;
  const int num_terms = std::min(op.scoring == Route::Scoring::softmax ? 1 : 2, size);
  std::vector<int> groups;
  std::vector<double> group_ranks;
  for (int group = 0; group < op.num_groups; ++group) {
    std::vector<double> own(ranks.begin() + group * size, ranks.begin() + (group + 1) * size);
    std::ranges::sort(own, std::greater());
    groups.push_back(group);
    group_ranks.push_back(std::accumulate(own.begin(), own.begin() + num_terms, 0.0));
  }
  std::vector<int> experts;
  for (const int group : scalar::best_of(groups, group_ranks, op.top_groups)) {
    for (int i = 0; i < size; ++i) experts.push_back(group * size + i);
  }
  return experts;
}

std::vector<double> scores_of(const Row& logits, Route::Scoring scoring) {
  std::vector<double> scores(logits.begin(), logits.end());
  if (scoring == Route::Scoring::softmax) return scalar::softmax(scores);
  for (double& x : scores) {
    x = scoring == Route::Scoring::sigmoid ? scalar::sigmoid(x) : std::sqrt(scalar::softplus(x));
  }
  return scores;
}

std::vector<int> best_experts(const Row& logits, const Route& op) {
  std::vector<double> ranks(logits.begin(), logits.end());
  if (op.scoring != Route::Scoring::softmax) ranks = scores_of(logits, op.scoring);
  if (op.bias) std::ranges::transform(ranks, op.bias->read(), ranks.begin(), std::plus());
  return scalar::best_of(experts_of_best_groups(ranks, op), ranks, op.top_k);
}

// By expert.
std::map<int, double> weights_of(const std::vector<int>& experts, const Row& logits, const Route& op) {
  const std::vector<double> scores = scores_of(logits, op.scoring);
  const Row scales = op.expert_scales ? op.expert_scales->read() : Row(logits.size(), 1);
  double total = op.scoring == Route::Scoring::softmax ? 0 : Route::kLeastTotal;
  for (const int expert : experts) total += scores[expert];
  std::map<int, double> weights;
  for (const int expert : experts) {
    weights[expert] += scores[expert] / (op.renormalize ? total : 1) * op.scale * scales[expert];
  }
  for (int expert = 0; weights.size() < experts.size(); ++expert) weights.emplace(expert, 0);
  return weights;
}

}  // namespace

ValueTypes Route::infer(const Operands& in) const {
  const int num_experts = in.floats(0).width;
  in.expect_at_most("top_groups", top_groups, num_groups);
  in.expect_multiple("the number of experts", num_experts, num_groups);
  in.expect_at_most("top_k", top_k, num_experts / num_groups * top_groups);
  if (bias) in.expect_size(*bias, num_experts);
  if (expert_scales) in.expect_size(*expert_scales, num_experts);
  if (experts_by_token) {
    in.expect("the width of an id", in.floats(1).width, 1);
    if (scoring == Scoring::softmax) in.reject("experts that go by the token have no softmax");
  }
  return {{.kind = ValueType::Kind::routes, .width = num_experts, .copies = top_k}};
}

Row Route::evaluate(Evaluation& at) const {
  std::vector<int> experts = best_experts(at.source(), *this);
  if (experts_by_token) {
    const auto id = static_cast<int64_t>(at.input(1, at.row() / top_k)[0]);
    std::copy_n(experts_by_token->begin() + id * top_k, top_k, experts.begin());
  }
  const std::map<int, double> weights = weights_of(experts, at.source(), *this);
  const auto [expert, weight] = *std::next(weights.begin(), at.row() % top_k);
  return {static_cast<float>(expert), static_cast<float>(weight)};
}

ValueTypes SortRoutes::infer(const Operands& in) const {
  ValueType type = in.of_kind(0, ValueType::Kind::routes);
  type.kind = ValueType::Kind::sorted_routes;
  return {type};
}

Row SortRoutes::evaluate(Evaluation& at) const { return at.input(0); }

ValueTypes GroupedLinear::infer(const Operands& in) const {
  const ValueType x = in.any(0).kind == ValueType::Kind::codes ? in.any(0) : in.floats(0);
  const ValueType routes = in.of_kind(1, ValueType::Kind::sorted_routes);
  in.expect("the number of matrices", std::ssize(matrices), routes.width);
  if (x.copies != 1) in.expect("the number of rows a token", x.copies, routes.copies);
  const int outputs = in.graph.matrices.at(matrices[0]).outputs;
  for (const MatrixId id : matrices) {
    const Matrix& expert = in.graph.matrices.at(id);
    in.expect("the input width of " + expert.name, x.width, expert.inputs);
    in.expect("the output width of " + expert.name, expert.outputs, outputs);
    if (expert.input_multipliers && !awaits_int16(expert.format)) {
      in.reject(expert.name + " has input multipliers");
    }
  }
  return {{.width = outputs, .copies = routes.copies, .rows = routes.rows}};
}

Row GroupedLinear::evaluate(Evaluation& at) const {
  return scalar::product(at.source(), at.matrix(matrices[at.expert()]));
}

ValueTypes Combine::infer(const Operands& in) const {
  const ValueType copies = in.floats(0);
  in.expect("the number of rows a token", copies.copies, in.of_kind(1, ValueType::Kind::routes).copies);
  return {{.width = copies.width, .rows = copies.rows}};
}

Row Combine::evaluate(Evaluation& at) const {
  const int copies = at.input_type(0).copies;
  Row y(at.input_type(0).width);
  for (int copy = at.row() * copies; copy < (at.row() + 1) * copies; ++copy) {
    for (size_t i = 0; i < y.size(); ++i) y[i] += at.input(1, copy)[1] * at.input(0, copy)[i];
  }
  return y;
}

ValueTypes Experts::infer(const Operands& in) const {
  const int num_own = own_experts ? own_experts->size() : in.of_kind(1, ValueType::Kind::routes).width;
  in.expect("the number of matrices", std::ssize(matrices), num_own * num_matrices_each);
  return {in.floats(0)};
}

Value Experts::expand(GraphBuilder& graph, std::span<const Value> inputs) const {
  Value x = inputs[0];
  Value routes = inputs[1];
  if (own_experts) {
    if (rounding) x = graph.apply(RoundRows{*rounding}, x);
    const std::vector<Value> received = graph.append(SendToExperts{*own_experts}, {x, routes});
    x = received[0];
    routes = received[1];
  }
  const Value sorted = graph.apply(SortRoutes{layer, own_experts.value_or(Range()).begin}, routes);
  const auto times = [&](int part, Value input) {
    const auto first = matrices.begin() + part * graph.width(routes);
    return graph.apply(GroupedLinear{{first, first + graph.width(routes)}}, input, sorted);
  };
  std::vector<Value> gate_up(num_matrices_each - 1);
  for (int part = 0; part < std::ssize(gate_up); ++part) gate_up[part] = times(part, x);
  const Value activations = split.own_inputs(graph, activation.apply_to(graph, graph.concat(gate_up)));
  const Value sums = graph.apply(Combine{}, times(num_matrices_each - 1, activations), routes);
  return own_experts ? graph.apply(CollectFromExperts{}, sums) : split.whole_outputs(graph, sums);
}

}  // namespace moraine::op
