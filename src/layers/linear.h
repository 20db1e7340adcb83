#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "layers/scope.h"

// Whatever a layer is stored as, quantised to or split into, it is settled here.
namespace moraine {

struct Projection {
  std::string_view name;
  int outputs;
  bool has_bias = false;
  std::optional<Range> own;  // the outputs that this rank computes, if not all
};

// The own outputs of the projections side by side: one product, unless their formats differ.
Value linear(const Scope& scope, Value x, MatrixRole role, std::initializer_list<Projection> projections);

// The same, but this rank computes the outputs in `kept`, which ascend and count through all the projections.
Value linear(const Scope& scope, Value x, MatrixRole role, std::initializer_list<Projection> projections,
             const std::vector<Range>& kept);

// The products with matrices that are in the graph already, side by side.
Value linear(GraphBuilder& graph, Value x, const std::vector<MatrixId>& matrices);

// All the outputs of a projection, of which each rank computes a share.
Value shared_linear(const Scope& scope, Value x, MatrixRole role, Projection projection);

// Whole rows, from each rank's columns.
Value gather(const Scope& scope, Value own_columns, const Split& split, bool to_leader_only = false);

// The outputs in `kept`, which count through all the pieces. Layers are cut after the recipe has seen them
// whole, so that a rank's weights are those of a lone rank.
std::vector<Matrix> keep_outputs(std::vector<Matrix> pieces, const std::vector<Range>& kept);

// As linear(), with the parts of each copy's own expert.
Value expert_linear(const Scope& scope, Value x, Value groups, std::vector<std::vector<Matrix>> experts);

}  // namespace moraine
