#pragma once

#include <span>

#include "graph/ops/exchanges.h"
#include "graph/ops/op.h"

// Products with matrices, as checkpoint/matrix.h defines them.
namespace moraine::op {

// x -> codes
struct RoundRows {
  static constexpr Traits kTraits{"round_rows"};
  InputQuantization rounding;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> x as the integer inputs of a matrix, or: x, routes -> a copy of x for the matrix of each chosen
// expert. x may be codes that are rounded as the matrices want.
struct Quantize {
  static constexpr Traits kTraits{"quantize"};
  std::vector<MatrixId> readers;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> the product with a matrix
struct Linear {
  static constexpr Traits kTraits{"linear"};
  MatrixId matrix = 0;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// heads side by side -> for each, the product of its first inputs with its own matrix, quantised as that says
struct HeadLinear {
  static constexpr Traits kTraits{"head_linear"};
  std::vector<MatrixId> matrices;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// own columns of x -> the product of all of x with a matrix, on every tensor-parallel rank
struct RowParallelLinear {
  static constexpr Traits kTraits{.name = "row_parallel_linear", .is_exchange = true};
  MatrixId matrix = 0;  // whole, until the graph is lowered
  RowSplit split;

  ValueTypes infer(const Operands& in) const;
  Value expand(GraphBuilder& graph, std::span<const Value> inputs) const;
};

}  // namespace moraine::op
