#include "graph/passes.h"

#include <algorithm>
#include <map>
#include <utility>

namespace moraine {

void quantize_inputs(Graph& graph) {
  std::map<Value, Value> routes_of_groups;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (std::holds_alternative<op::Dispatch>(node.op)) routes_of_groups[node.outputs[0]] = node.inputs[0];

    std::vector<MatrixId> matrices = matrices_multiplied(node);
    const auto format = [&](MatrixId id) { return graph.matrices[id].format; };
    if (std::ranges::any_of(
            matrices, [&](MatrixId id) { return format(id).input.kind != InputQuantization::Kind::none; })) {
      std::vector<Value> inputs = {node.inputs[0]};
      ValueType type = graph.type(inputs[0]);
      type.kind = ValueType::Kind::quantized;
      if (std::ranges::all_of(matrices, [&](MatrixId id) { return format(id) == format(matrices[0]); })) {
        matrices.resize(1);
      } else {
        inputs.push_back(routes_of_groups.at(node.inputs[1]));
        type.copies = graph.type(inputs[1]).copies;
      }
      node.inputs[0] = graph.add_value(type);
      graph.nodes.push_back({op::Quantize{std::move(matrices)}, std::move(inputs), {node.inputs[0]}});
    }
    graph.nodes.push_back(std::move(node));
  }
}

void drop_unwanted_rows(Graph& graph) {
  const auto needs_every_token = [&graph](const Node& node) {
    if (graph.kept_whole && std::ranges::count(node.outputs, *graph.kept_whole) > 0) return true;
    return node.inputs.empty() || std::holds_alternative<op::Attention>(node.op) ||
           std::holds_alternative<op::LatentAttention>(node.op) ||
           std::holds_alternative<op::GatedDelta>(node.op) ||
           std::holds_alternative<op::PictureRows>(node.op);
  };
  const auto first = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), needs_every_token).base();
  std::vector<Node> tail(std::make_move_iterator(first), std::make_move_iterator(graph.nodes.end()));
  graph.nodes.erase(first, graph.nodes.end());

  const auto select = [&graph](Value& value) {
    ValueType type = graph.type(value);
    if (type.rows != Rows::tokens) return;
    type.rows = Rows::outputs;
    const Value every_row = std::exchange(value, graph.add_value(type));
    graph.nodes.push_back({op::SelectOutputs{}, {every_row}, {value}});
  };
  for (Node& node : tail) {
    std::ranges::for_each(node.inputs, select);
    for (const Value output : node.outputs) {
      Rows& rows = graph.values[static_cast<int>(output)].rows;
      if (rows == Rows::tokens) rows = Rows::outputs;
    }
    graph.nodes.push_back(std::move(node));
  }
  for (Value& result : graph.results) {
    if (result != graph.kept_whole) select(result);
  }
}

}  // namespace moraine
