#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace moraine {

// The index of the node that makes a value.
inline int producer_of(const Graph& graph, Value value) {
  const auto makes_it = [value](const Node& node) { return std::ranges::count(node.outputs, value) > 0; };
  return static_cast<int>(std::ranges::find_if(graph.nodes, makes_it) - graph.nodes.begin());
}

}  // namespace moraine
