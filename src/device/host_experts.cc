#include "device/host_experts.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>

namespace moraine {
namespace {

// Nothing if it depends on other ranks or on adapters.
std::optional<ExpertLayer> expert_layer_from(const Graph& graph, int first) {
  const Node& sort = graph.nodes[first];
  ExpertLayer layer{std::get<op::SortRoutes>(sort.op).layer, {first, first}, {}, sort.inputs[0]};
  std::set<Value> known = {layer.routes};
  int num_unknown = 0;
  for (const Node& node : std::span(graph.nodes).subspan(first)) {
    ++layer.nodes.end;
    if (traits_of(node.op).is_exchange) break;
    for (const Value value : node.inputs) {
      if (!known.insert(value).second) continue;
      layer.x = value;
      ++num_unknown;
    }
    known.insert(node.outputs.begin(), node.outputs.end());
    if (const auto* product = std::get_if<op::GroupedLinear>(&node.op)) {
      layer.products.push_back(product->matrices);
    } else if (std::holds_alternative<op::Combine>(node.op)) {
      layer.sums = node.outputs[0];
      return num_unknown == 1 ? std::optional(layer) : std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<ExpertLayer> expert_layers(const Graph& graph) {
  std::vector<ExpertLayer> layers;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (!std::holds_alternative<op::SortRoutes>(graph.nodes[index].op)) continue;
    if (std::optional<ExpertLayer> layer = expert_layer_from(graph, index)) {
      layers.push_back(*std::move(layer));
    }
  }
  return layers;
}

void leave_experts_on_host(Graph& graph, int num_layers) {
  std::erase_if(graph.borrowed, [](const auto& entry) { return entry.second == kOnTheHost; });
  for (const ExpertLayer& layer : expert_layers(graph)) {
    if (layer.layer >= num_layers) continue;
    for (const MatrixId id : std::views::join(layer.products)) graph.borrowed[id] = kOnTheHost;
  }
}

std::vector<ExpertLayer> host_layers(const Graph& graph) {
  std::vector<ExpertLayer> layers = expert_layers(graph);
  std::erase_if(layers, [&graph](const ExpertLayer& layer) {
    const auto holder = graph.borrowed.find(layer.products[0][0]);
    return holder == graph.borrowed.end() || holder->second != kOnTheHost;
  });
  return layers;
}

int64_t expert_bytes(const Graph& graph, std::span<const ExpertLayer> layers) {
  int64_t bytes = 0;
  for (const ExpertLayer& layer : layers) {
    for (const MatrixId id : std::views::join(layer.products)) bytes += matrix_bytes(graph.matrices[id]);
  }
  return bytes;
}

Graph without_host_experts(Graph graph) {
  const std::vector<ExpertLayer> layers = host_layers(graph);
  for (const ExpertLayer& layer : std::views::reverse(layers)) {
    const auto first = graph.nodes.begin() + layer.nodes.begin;
    *first = {op::Experts{.layer = layer.layer}, {layer.x, layer.routes}, {layer.sums}};
    graph.nodes.erase(first + 1, first + layer.nodes.size());
  }
  return graph;
}

Graph cut_out(const Graph& graph, std::span<const ExpertLayer> layers) {
  Graph cut;
  for (const ExpertLayer& layer : layers) {
    std::map<Value, Value> renamed;
    const auto append = [&](Node node) {
      for (Value& value : node.inputs) value = renamed.at(value);
      for (Value& value : node.outputs) {
        value = renamed.emplace(value, cut.add_value(graph.type(value))).first->second;
      }
      for (MatrixId& id : matrices_read(node.op)) {
        cut.matrices.push_back(graph.matrices[id]);
        id = static_cast<MatrixId>(cut.matrices.size()) - 1;
      }
      cut.nodes.push_back(std::move(node));
    };
    append({op::Experts{.layer = layer.layer}, {}, {layer.x, layer.routes}});
    for (const Node& node : std::span(graph.nodes).subspan(layer.nodes.begin, layer.nodes.size())) {
      if (std::holds_alternative<op::Quantize>(node.op)) {
        renamed[node.outputs[0]] = renamed.at(node.inputs[0]);
      } else {
        append(node);
      }
    }
  }
  return cut;
}

}  // namespace moraine
