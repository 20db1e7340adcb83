#include "layers/experts.h"

#include <fmt/core.h>

#include <algorithm>

#include "layers/linear.h"

namespace moraine {
namespace {

using Pieces = std::vector<std::vector<Matrix>>;  // by expert

void apply_recipe(const Scope& scope, Pieces& experts, MatrixRole role) {
  for (std::vector<Matrix>& pieces : experts) {
    pieces = scope.recipe(std::move(pieces), role);
    const std::vector<Matrix>& first = experts.front();
    if (std::ranges::equal(pieces, first, {}, &Matrix::outputs, &Matrix::outputs)) continue;
    scope.weights.report(fmt::format(
        "{} and {} differ in whether their gate and up projections share a scheme; export the model again",
        pieces[0].name, first[0].name));
    pieces = first;
  }
}

// A row travels to a rank once, so it can go as int8 only if all experts want the same integers.
std::optional<InputQuantization> common_rounding(const Pieces& experts) {
  const InputQuantization& input = experts[0][0].format.input;
  for (const std::vector<Matrix>& pieces : experts) {
    if (std::ranges::any_of(pieces, [&](const Matrix& piece) { return piece.format.input != input; })) {
      return std::nullopt;
    }
  }
  return input.kind == InputQuantization::Kind::none ? std::nullopt : std::optional(input);
}

// Each rank has some experts whole, and tokens travel to them.
Value dealt_experts(const Scope& scope, Value x, Value routes, const Experts& experts) {
  GraphBuilder& graph = scope.graph;
  const Range own = scope.shard.own_experts(graph.width(routes));
  const auto own_of = [own](const Pieces& all) {
    return Pieces(all.begin() + own.begin, all.begin() + own.end);
  };
  if (const auto rounding = common_rounding(experts.gate_up)) x = graph.round_rows(x, *rounding);

  const auto [rows, own_routes] = graph.send_to_experts(x, routes, own);
  const Value groups = graph.dispatch(own_routes, {scope.layer.value_or(0), own.begin});
  const Value gate_up = expert_linear(scope, rows, groups, own_of(experts.gate_up));
  const Value outputs = expert_linear(scope, graph.silu_mul(gate_up), groups, own_of(experts.down));
  return graph.collect_from_experts(graph.combine(outputs, own_routes));
}

// Each rank of a group has a slice of every expert.
Value sliced_experts(const Scope& scope, Value x, Value routes, Experts experts) {
  GraphBuilder& graph = scope.graph;
  const int size = experts.down[0][0].inputs;
  const Split channels = scope.shard.split(size, "channels in an expert");
  const Split columns = scope.shard.split(graph.width(x), "channels in a layer");
  for (std::vector<Matrix>& pieces : experts.gate_up) {
    pieces = keep_outputs(std::move(pieces), {scope.shard.own(channels), scope.shard.own(channels) + size});
  }
  for (std::vector<Matrix>& pieces : experts.down) {
    pieces = keep_outputs(std::move(pieces), {scope.shard.own(columns)});
  }

  const Value groups = graph.dispatch(routes, {scope.layer.value_or(0)});
  const Value gate_up = expert_linear(scope, x, groups, std::move(experts.gate_up));
  const Value activations = gather(scope, graph.silu_mul(gate_up), channels);
  const Value outputs = expert_linear(scope, activations, groups, std::move(experts.down));
  return gather(scope, graph.combine(outputs, routes), columns);
}

}  // namespace

Value routed_experts(const Scope& scope, Value x, Value routes, Experts experts) {
  apply_recipe(scope, experts.gate_up, MatrixRole::expert_input);
  apply_recipe(scope, experts.down, MatrixRole::expert_output);
  if (scope.shard.layout.num_expert_ranks() > 1) return dealt_experts(scope, x, routes, experts);
  return sliced_experts(scope, x, routes, std::move(experts));
}

}  // namespace moraine
