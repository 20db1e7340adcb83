#include "graph/unwanted_columns.h"

#include <algorithm>

namespace moraine {
namespace {

// Such an input reaches no cache, and no row but its own.
bool takes_queries(const Op& op, size_t input) {
  if (std::holds_alternative<op::LatentAttention>(op)) return true;
  return input == 0 &&
         (std::holds_alternative<op::RopeCache>(op) || std::holds_alternative<op::Attention>(op) ||
          std::holds_alternative<op::LatentCache>(op) || std::holds_alternative<op::HeadLinear>(op));
}

// As far as one reader goes, which has the value as this input.
int unwanted_by(const Graph& graph, const Node& reader, size_t input) {
  const auto width = [&graph](Value value) { return graph.type(value).width; };
  const int all = width(reader.inputs[input]);
  const auto in_output = [&] { return unwanted_columns(graph, reader.outputs[0]); };

  if (std::holds_alternative<op::SelectOutputs>(reader.op)) return all;
  if (takes_queries(reader.op, input)) {
    const int output = width(reader.outputs[0]);
    if (in_output() < output) return 0;
    return std::holds_alternative<op::RopeCache>(reader.op) ? output : all;  // as keys and values follow
  }
  if (std::holds_alternative<op::Concat>(reader.op)) {
    int left = in_output();
    for (size_t before = 0; before < input; ++before) left -= width(reader.inputs[before]);
    return std::clamp(left, 0, all);
  }
  if (const auto* pick = std::get_if<op::PickColumns>(&reader.op)) {
    int first_wanted = all;
    for (int left = in_output(); const Range columns : pick->columns) {
      if (left < columns.size()) first_wanted = std::min(first_wanted, columns.begin + std::max(left, 0));
      left -= columns.size();
    }
    return first_wanted;
  }
  return 0;
}

}  // namespace

int unwanted_columns(const Graph& graph, Value value) {
  if (graph.type(value).rows != Rows::tokens) return 0;
  if (std::ranges::count(graph.results, value, &Result::value) > 0) return 0;
  int count = graph.type(value).width;
  for (const Node& node : graph.nodes) {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input] == value) count = std::min(count, unwanted_by(graph, node, input));
    }
    if (count == 0) break;
  }
  return count;
}

}  // namespace moraine
