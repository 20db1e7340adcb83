#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace moraine {

// The index of the node that makes a value.
inline int producer_of(const Graph& graph, Value value) {
  const auto makes_it = [value](const Node& node) { return std::ranges::count(node.outputs, value) > 0; };
  return static_cast<int>(std::ranges::find_if(graph.nodes, makes_it) - graph.nodes.begin());
}

// Whether nothing reads a value's rows but those that the step wants outputs for.
inline bool only_outputs_are_read(const Graph& graph, Value value) {
  const auto reads_all = [value](const Node& node) {
    return !std::holds_alternative<op::SelectOutputs>(node.op) && std::ranges::count(node.inputs, value) > 0;
  };
  return std::ranges::none_of(graph.nodes, reads_all) &&
         std::ranges::count(graph.results, value, &Result::value) == 0;
}

}  // namespace moraine
