#include "layers/linear.h"

#include <fmt/core.h>

#include <algorithm>

namespace moraine {

Value linear(const Scope& scope, Value x, MatrixRole role, std::initializer_list<Projection> projections) {
  std::vector<Matrix> parts;
  for (const auto& [name, outputs, has_bias] : projections) {
    parts.push_back(scope.weights.matrix(scope.name(name), {outputs, scope.graph.width(x), has_bias}));
  }
  return linear(scope.graph, x, add_matrices(scope, std::move(parts), role));
}

Value linear(GraphBuilder& graph, Value x, const std::vector<MatrixId>& matrices) {
  std::vector<Value> outputs;
  outputs.reserve(matrices.size());
  for (const MatrixId matrix : matrices) outputs.push_back(graph.linear(x, matrix));
  return graph.concat(outputs);
}

std::vector<MatrixId> add_matrices(const Scope& scope, std::vector<Matrix> parts, MatrixRole role) {
  std::vector<MatrixId> ids;
  for (Matrix& matrix : scope.recipe(std::move(parts), role)) {
    ids.push_back(scope.graph.add_matrix(std::move(matrix)));
  }
  return ids;
}

Value expert_linear(const Scope& scope, Value x, Value groups, MatrixRole role,
                    std::vector<std::vector<Matrix>> parts_by_expert) {
  for (std::vector<Matrix>& parts : parts_by_expert) {
    parts = scope.recipe(std::move(parts), role);
    const std::vector<Matrix>& first = parts_by_expert.front();
    if (std::ranges::equal(parts, first, {}, &Matrix::outputs, &Matrix::outputs)) continue;
    scope.weights.report(fmt::format(
        "{} and {} differ in whether their gate and up projections share a scheme; export the model again",
        parts[0].name, first[0].name));
    parts = first;
  }
  std::vector<Value> outputs;
  for (size_t piece = 0; piece < parts_by_expert.front().size(); ++piece) {
    std::vector<MatrixId> matrices;
    matrices.reserve(parts_by_expert.size());
    for (std::vector<Matrix>& parts : parts_by_expert) {
      matrices.push_back(scope.graph.add_matrix(std::move(parts[piece])));
    }
    outputs.push_back(scope.graph.grouped_linear(x, groups, std::move(matrices)));
  }
  return scope.graph.concat(outputs);
}

}  // namespace moraine
