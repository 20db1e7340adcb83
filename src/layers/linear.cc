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
  std::vector<Range> ascending = kept;
  std::ranges::sort(ascending, {}, &Range::begin);
  const Value outputs =
      linear(scope.graph, x,
             add_matrices(scope.graph, keep_outputs(scope.recipe(std::move(parts), role), ascending)));
  if (ascending == kept) return outputs;
  std::vector<Range> columns;
  for (const Range range : kept) {
    int before = 0;
    for (const Range other : ascending) before += other.begin < range.begin ? other.size() : 0;
    columns.push_back(Range{0, range.size()} + before);
  }
  return scope.graph.pick(outputs, std::move(columns));
}

Value bare_linear(const Scope& scope, Value x, MatrixRole role, std::string_view tensor, int outputs) {
  const Matrix stored = scope.weights.bare_matrix(scope.name(tensor), {outputs, scope.graph.width(x)});
  return linear(scope.graph, x, add_matrices(scope.graph, scope.recipe({stored}, role)));
}

std::vector<MatrixId> add_matrices(GraphBuilder& graph, std::vector<Matrix> matrices) {
  std::vector<MatrixId> ids;
  ids.reserve(matrices.size());
  for (Matrix& matrix : matrices) ids.push_back(graph.add_matrix(std::move(matrix)));
  return ids;
}

MatrixId add_head_matrix(const Scope& scope, std::string name, Matrix part) {
  part.name = std::move(name);
  Matrix matrix = scope.recipe({part}, MatrixRole::latent_head).front();
  matrix.lora_terms = std::move(part.lora_terms);
  return scope.graph.add_matrix(std::move(matrix));
}

Value linear(GraphBuilder& graph, Value x, const std::vector<MatrixId>& matrices) {
  std::vector<Value> outputs;
  outputs.reserve(matrices.size());
  for (const MatrixId matrix : matrices) outputs.push_back(graph.apply(op::Linear{matrix}, x));
  return graph.concat(outputs);
}

Value column_parallel_linear(const Scope& scope, Value x, MatrixRole role, Projection projection) {
  const Split outputs = scope.shard.split(projection.outputs, "channels in a layer");
  projection.own = scope.shard.own(outputs);
  return op::gather_columns(scope.graph, linear(scope, x, role, {projection}), outputs);
}

Value row_parallel_linear(const Scope& scope, Value x, const Split& columns, MatrixRole role,
                          Projection projection) {
  if (scope.shard.is_whole()) return linear(scope, x, role, {projection});
  const Matrix stored = scope.weights.matrix(scope.name(projection.name),
                                             {projection.outputs, columns.back().end, projection.has_bias});
  const MatrixId matrix = scope.graph.add_matrix(scope.recipe({stored}, role).front());
  return scope.graph.apply(op::RowParallelLinear{matrix, row_split(scope.shard, columns, projection.outputs)},
                           x);
}

op::RowSplit row_split(const Shard& shard, Split inputs, int outputs) {
  return {shard.tensor_rank(), std::move(inputs), shard.split(outputs, "channels in a layer")};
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

}  // namespace moraine
