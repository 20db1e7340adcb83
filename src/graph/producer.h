#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace moraine {

// The index of the node that makes a value.
inline int producer_of(const Graph& graph, Value value) {
  const auto makes_it = [value](const Node& node) { return std::ranges::count(node.outputs, value) > 0; };
  return static_cast<int>(std::ranges::find_if(graph.nodes, makes_it) - graph.nodes.begin());
}

// Whether a node adds an attention block or an MLP to the residual stream, and norms that for the next.
inline bool closes_block(const Node& node) {
  return std::holds_alternative<op::AddNorm>(node.op) && node.inputs.size() == 2;
}

}  // namespace moraine
