#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "layers/scope.h"

// Whatever a layer is stored as or quantised to, it is settled here.
namespace moraine {

struct Projection {
  std::string_view name;
  int outputs;
  bool has_bias = false;
};

// The outputs of the projections side by side: one product, unless their formats differ.
Value linear(const Scope& scope, Value x, MatrixRole role, std::initializer_list<Projection> projections);

// The same for matrices that are in the graph already.
Value linear(GraphBuilder& graph, Value x, const std::vector<MatrixId>& matrices);

// Puts stored matrices that read one input through the recipe, and into the graph.
std::vector<MatrixId> add_matrices(const Scope& scope, std::vector<Matrix> parts, MatrixRole role);

// As linear(), with the parts of each copy's own expert.
Value expert_linear(const Scope& scope, Value x, Value groups, MatrixRole role,
                    std::vector<std::vector<Matrix>> parts_by_expert);

}  // namespace moraine
