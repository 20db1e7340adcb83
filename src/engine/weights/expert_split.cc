#include "engine/weights/expert_split.h"

#include <fmt/core.h>

#include "device/host_experts.h"
#include "device/table/devices.h"

namespace moraine {

bool may_split(const EngineOptions& options) {
  return find_device(options.device.name).works_beside_host && options.parallel.world_size() == 1;
}

void leave_experts_on_host(Model& model, int num_layers) {
  model.for_each_graph([num_layers](Graph& graph) { leave_experts_on_host(graph, num_layers); });
}

std::vector<int> layers_with_experts(const Model& model) {
  std::vector<int> numbers;
  for (const Graph* graph : model.graphs()) {
    for (const ExpertLayer& layer : expert_layers(*graph)) numbers.push_back(layer.layer);
  }
  return numbers;
}

ExpertSplit expert_split(const Model& model) {
  ExpertSplit split;
  for (const Graph* graph : model.graphs()) {
    for (const ExpertLayer& layer : host_layers(*graph)) {
      split.layers.push_back(layer.layer);
      split.host_bytes += expert_bytes(*graph, {&layer, 1});
    }
  }
  return split;
}

std::string ExpertSplit::describe() const {
  const std::string which = layers.size() == 1
                                ? fmt::format("layer {}", layers.front())
                                : fmt::format("layers {} to {}", layers.front(), layers.back());
  return fmt::format("the routed experts of {} ({}) run on the CPU", which, format_bytes(host_bytes));
}

}  // namespace moraine
