#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "layers/scope.h"

// Linear layers. Stored schemes, quantisation and sharding are handled here, so families need not.
namespace moraine {

struct Projection {
  std::string_view name;
  int outputs;
  bool has_bias = false;
  std::optional<Range> own;  // the outputs that this rank computes, if not all
};

// The own outputs of the projections side by side: one product, unless their formats differ.
Value linear(const Scope& scope, Value x, MatrixRole role, std::initializer_list<Projection> projections);

// The same, but this rank computes the outputs in `kept`, in that order. They count through all the
// projections.
Value linear(const Scope& scope, Value x, MatrixRole role, std::initializer_list<Projection> projections,
             const std::vector<Range>& kept);

// The product with a tensor that is no layer's weight, on every rank.
Value bare_linear(const Scope& scope, Value x, MatrixRole role, std::string_view tensor, int outputs);

std::vector<MatrixId> add_matrices(GraphBuilder& graph, std::vector<Matrix> matrices);

// One head's part of a layer whose role is latent_expansion. Only now can it be rounded, since a transposed
// part has other rows.
MatrixId add_head_matrix(const Scope& scope, std::string name, Matrix part);

// The products with matrices that are in the graph already, side by side.
Value linear(GraphBuilder& graph, Value x, const std::vector<MatrixId>& matrices);

// All the outputs of a projection, of which each rank computes a share.
Value column_parallel_linear(const Scope& scope, Value x, MatrixRole role, Projection projection);

// The same, from an input of which each rank has its own `columns`.
Value row_parallel_linear(const Scope& scope, Value x, const Split& columns, MatrixRole role,
                          Projection projection);

op::RowSplit row_split(const Shard& shard, Split inputs, int outputs);

// The outputs in `kept`, which count through all the pieces. Layers are cut after the recipe has seen them
// whole, so that a rank's weights are those of a lone rank.
std::vector<Matrix> keep_outputs(std::vector<Matrix> pieces, const std::vector<Range>& kept);

}  // namespace moraine
