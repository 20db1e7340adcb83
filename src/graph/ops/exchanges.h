#pragma once

#include <span>

#include "graph/ops/op.h"

// The ops in which ranks exchange rows. What they do is defined by comm/tensor_ranks.h and moe/dispatcher.h.
namespace moraine::op {

// own columns -> those of all the tensor-parallel ranks, side by side
struct GatherColumns {
  static constexpr Traits kTraits{.name = "gather_columns", .is_exchange = true};
  std::vector<int> widths;  // by rank
  bool to_leader_only = false;

  ValueTypes infer(const Operands& in) const;
};

// embeddings of own tokens -> those of all tokens
struct GatherEmbeddings {
  static constexpr Traits kTraits{
      .name = "gather_embeddings", .needs_every_token = true, .is_exchange = true};
  std::vector<int> token_ends;  // of each rank's table

  ValueTypes infer(const Operands& in) const;
};

// x -> its sum over the tensor-parallel ranks, in x's type and in no set order
struct AllReduce {
  static constexpr Traits kTraits{.name = "all_reduce", .is_exchange = true};

  ValueTypes infer(const Operands& in) const;
};

// x, routes -> a received row for each token of any replica that has an expert here, and its routes to those,
// numbered from the first own expert
struct SendToExperts {
  static constexpr Traits kTraits{.name = "send_to_experts", .is_exchange = true};
  Range own_experts;

  ValueTypes infer(const Operands& in) const;
};

// a sum for each received row -> for each token that was sent, the total over all ranks
struct CollectFromExperts {
  static constexpr Traits kTraits{.name = "collect_from_experts", .is_exchange = true};

  ValueTypes infer(const Operands& in) const;
};

// How tensor-parallel ranks share a product whose inputs are spread over them. There are two ways.
//
// Each rank takes its own inputs, and an all-reduce adds up the partial sums. That moves the least.
//
// Or they gather the inputs, each takes some outputs, and they gather those. That cuts no sum, quantisation
// group or rotation block, so every format shards, and the number of ranks changes no bit.
struct RowSplit {
  int rank = 0;
  std::vector<Range> inputs;  // by rank
  std::vector<Range> outputs;
  std::optional<DType> all_reduce;  // in which type, if it is the first way
  bool stays_partial = false;       // as a later op's all-reduce takes it along

  // Chooses the way, the first if it is `wanted` and the matrices can be cut so, and cuts them.
  void shard(Graph& graph, std::span<const MatrixId> matrices, std::optional<DType> wanted);

  // What goes before and after the product.
  Value own_inputs(GraphBuilder& graph, Value own_columns) const;
  Value whole_outputs(GraphBuilder& graph, Value own_product) const;
};

// From each rank's partial sum in fp32 to the total in fp32, by way of `element`.
Value sum_over_ranks(GraphBuilder& graph, Value partial, DType element);

// Whole rows, from each rank's `columns`.
Value gather_columns(GraphBuilder& graph, Value own, std::span<const Range> columns,
                     bool to_leader_only = false);

}  // namespace moraine::op
