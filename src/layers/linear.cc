#include "layers/linear.h"

#include <algorithm>

namespace moraine {

Value linear(const Scope& scope, Value x, MatrixRole role, std::initializer_list<Projection> projections) {
  std::vector<Range> kept;
  int first = 0;
  for (const Projection& projection : projections) {
    kept.push_back(projection.own.value_or(Range{0, projection.outputs}) + first);
    first += projection.outputs;
  }
  return linear(scope, x, role, projections, kept);
}

Value linear(const Scope& scope, Value x, MatrixRole role, std::initializer_list<Projection> projections,
             const std::vector<Range>& kept) {
  std::vector<Matrix> parts;
  for (const auto& [name, outputs, has_bias, own] : projections) {
    parts.push_back(scope.weights.matrix(scope.name(name), {outputs, scope.graph.width(x), has_bias}));
  }
  std::vector<MatrixId> matrices;
  for (Matrix& matrix : keep_outputs(scope.recipe(std::move(parts), role), kept)) {
    matrices.push_back(scope.graph.add_matrix(std::move(matrix)));
  }
  return linear(scope.graph, x, matrices);
}

Value linear(GraphBuilder& graph, Value x, const std::vector<MatrixId>& matrices) {
  std::vector<Value> outputs;
  outputs.reserve(matrices.size());
  for (const MatrixId matrix : matrices) outputs.push_back(graph.linear(x, matrix));
  return graph.concat(outputs);
}

Value shared_linear(const Scope& scope, Value x, MatrixRole role, Projection projection) {
  const Split outputs = scope.shard.split(projection.outputs, "channels in a layer");
  projection.own = scope.shard.own(outputs);
  return gather(scope, linear(scope, x, role, {projection}), outputs);
}

Value gather(const Scope& scope, Value own_columns, const Split& split, bool to_leader_only) {
  if (scope.shard.is_whole()) return own_columns;
  op::GatherColumns op{.to_leader_only = to_leader_only};
  for (const Range columns : split) op.widths.push_back(columns.size());
  return scope.graph.gather_columns(own_columns, std::move(op));
}

std::vector<Matrix> keep_outputs(std::vector<Matrix> pieces, const std::vector<Range>& kept) {
  std::vector<Matrix> own;
  int first = 0;
  for (Matrix& matrix : pieces) {
    std::vector<Range> rows;
    for (const Range range : kept) {
      const Range common = overlap(range + -first, {0, matrix.outputs});
      if (common.size() > 0) rows.push_back(common);
    }
    first += matrix.outputs;
    if (!rows.empty()) own.push_back(select_outputs(std::move(matrix), rows));
  }
  return own;
}

Value expert_linear(const Scope& scope, Value x, Value groups, std::vector<std::vector<Matrix>> experts) {
  std::vector<Value> outputs;
  for (size_t piece = 0; piece < experts.front().size(); ++piece) {
    std::vector<MatrixId> matrices;
    matrices.reserve(experts.size());
    for (std::vector<Matrix>& pieces : experts) {
      matrices.push_back(scope.graph.add_matrix(std::move(pieces[piece])));
    }
    outputs.push_back(scope.graph.grouped_linear(x, groups, std::move(matrices)));
  }
  return scope.graph.concat(outputs);
}

}  // namespace moraine
