#include "device/movable_experts.h"

namespace moraine {

MovableLayers movable_layers(const Graph& graph) {
  MovableLayers layers;
  bool is_movable = false;
  int layer = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* send = std::get_if<op::SendToExperts>(&node.op)) {
      is_movable = send->own_experts.size() == graph.type(node.inputs[1]).width;
    } else if (const auto* sort = std::get_if<op::SortRoutes>(&node.op)) {
      layer = sort->layer;
    } else if (const auto* product = std::get_if<op::GroupedLinear>(&node.op); product && is_movable) {
      std::vector<std::vector<MatrixId>>& experts = layers[layer];
      experts.resize(product->matrices.size());
      for (size_t expert = 0; const MatrixId id : product->matrices) experts[expert++].push_back(id);
    }
  }
  return layers;
}

}  // namespace moraine
