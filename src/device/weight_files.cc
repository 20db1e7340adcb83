#include "device/weight_files.h"

#include <algorithm>

namespace moraine {

// Of several uses, that which reads the most counts: a tied embedding is dense.
std::vector<WeightUse> weight_uses(const Graph& graph) {
  std::vector<WeightUse> uses(graph.matrices.size(), WeightUse::table);
  for (const Node& node : graph.nodes) {
    const bool is_routed = std::holds_alternative<op::GroupedLinear>(node.op);
    for (const MatrixId id : matrices_multiplied(node.op)) {
      uses[id] = std::min(uses[id], is_routed ? WeightUse::expert : WeightUse::dense);
    }
  }
  return uses;
}

WeightSizes& WeightSizes::add(const Graph& graph) {
  dense += lora_bytes(graph);
  const std::vector<WeightUse> uses = weight_uses(graph);
  for (MatrixId id = 0; id < std::ssize(uses); ++id) {
    if (graph.borrowed.contains(id)) continue;
    const int64_t bytes = matrix_bytes(graph.matrices[id]);
    switch (uses[id]) {
      case WeightUse::dense: dense += bytes; break;
      case WeightUse::expert: experts += bytes; break;
      case WeightUse::table: tables += bytes; break;
    }
  }
  return *this;
}

}  // namespace moraine
