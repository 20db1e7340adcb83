#pragma once

#include <optional>

#include "graph/graph.h"

// Rewrites of a finished graph, in the order in which they apply.
namespace moraine {

// How a device wants compound ops lowered. The defaults give the same bits on any number of ranks.
struct Lowering {
  bool (*keeps_whole)(const Op& op) = nullptr;
  std::optional<DType> all_reduce;  // the type in which ranks add up partial sums, if they are to
};

// Cuts row-parallel matrices down to this rank's share, and expands the compound ops that are not kept.
void lower(Graph& graph, const Lowering& lowering = {});

// Puts a Quantize before each product whose inputs are integers, or have an order.
void quantize_inputs(Graph& graph);

// After the last op that needs every token, computes only the rows that a step wants outputs for. That spares
// most of a prompt the last MLP and the head.
void drop_unwanted_rows(Graph& graph);

}  // namespace moraine
