#include "quantize/channel_source.h"

#include <algorithm>
#include <cmath>

#include "graph/producer.h"

namespace moraine {
namespace {

bool may_read(const Node& node, Range columns) {
  const auto* pick = std::get_if<op::PickColumns>(&node.op);
  return pick == nullptr || std::ranges::any_of(pick->columns, [&](Range picked) {
           return overlap(picked, columns).size() > 0;
         });
}

// Of parts that stand side by side, the one that has all the columns, and which of its own they are.
std::optional<std::pair<int, Range>> part_with(const std::vector<int>& widths, Range columns) {
  for (int part = 0; part < std::ssize(widths) && columns.begin >= 0; columns = columns + -widths[part++]) {
    if (columns.end <= widths[part]) return std::pair(part, columns);
  }
  return std::nullopt;
}

bool is_linear_in_up(const Op& op) {
  const auto* gated = std::get_if<op::GatedActivation>(&op);
  return gated != nullptr ? std::isinf(gated->limit) && gated->up_offset == 0
                          : std::holds_alternative<op::SiluMul>(op);
}

}  // namespace

ChannelTracer::ChannelTracer(const Graph& graph) : graph_(graph), readers_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    for (const Value input : node.inputs) readers_[static_cast<int>(input)].push_back(&node);
  }
}

bool ChannelTracer::is_result(Value value) const {
  return std::ranges::count(graph_.results, value, &Result::value) > 0;
}

std::optional<ChannelSource> ChannelTracer::source_of(Value value) const {
  const Node& node = graph_.nodes[producer_of(graph_, value)];
  const auto* add_norm = std::get_if<op::AddNorm>(&node.op);
  if (add_norm != nullptr && value == node.outputs[0]) return ChannelSource{.norm = &add_norm->norm};
  return source_of(value, {0, graph_.type(value).width});
}

std::optional<ChannelSource> ChannelTracer::source_of(Value value, Range columns) const {
  const Node& node = graph_.nodes[producer_of(graph_, value)];
  const int width = graph_.type(value).width;
  if (const auto* linear = std::get_if<op::Linear>(&node.op)) {
    return ChannelSource{.matrix = linear->matrix, .first_row = columns.begin};
  }
  if (is_linear_in_up(node.op)) return source_behind(node, 0, columns + width);
  if (std::holds_alternative<op::SigmoidMul>(node.op)) return source_behind(node, 0, columns);
  if (const auto* attention = std::get_if<op::Attention>(&node.op);
      attention != nullptr && columns.size() == width) {
    return values_behind(node, attention->cache);
  }
  std::vector<int> widths;
  if (const auto* pick = std::get_if<op::PickColumns>(&node.op)) {
    for (const Range picked : pick->columns) widths.push_back(picked.size());
    const auto part = part_with(widths, columns);
    return part ? source_behind(node, 0, part->second + pick->columns[part->first].begin) : std::nullopt;
  }
  if (!std::holds_alternative<op::Concat>(node.op)) return std::nullopt;
  for (const Value input : node.inputs) widths.push_back(graph_.type(input).width);
  const auto part = part_with(widths, columns);
  return part ? source_behind(node, part->first, part->second) : std::nullopt;
}

// Nobody else may see the columns.
std::optional<ChannelSource> ChannelTracer::source_behind(const Node& reader, int input,
                                                          Range columns) const {
  const Value value = reader.inputs[input];
  const auto sees_them = [&](const Node* node) { return may_read(*node, columns); };
  if (is_result(value) || std::ranges::count_if(readers(value), sees_them) != 1) return std::nullopt;
  return source_of(value, columns);
}

// The cache must be the attention's own, and filled by the op that makes its queries.
std::optional<ChannelSource> ChannelTracer::values_behind(const Node& attention, CacheId cache) const {
  const Node& writer = graph_.nodes[producer_of(graph_, attention.inputs[0])];
  const auto reads_it = [cache](const Node& node) {
    const auto* other = std::get_if<op::Attention>(&node.op);
    return other != nullptr && other->cache == cache;
  };
  const auto* rope = std::get_if<op::RopeCache>(&writer.op);
  if (rope == nullptr || rope->cache != cache || std::ranges::count_if(graph_.nodes, reads_it) != 1) {
    return std::nullopt;
  }
  const CacheSpec& spec = graph_.caches[cache];
  const int end = graph_.type(writer.inputs[0]).width;
  std::optional<ChannelSource> source = source_behind(writer, 0, {end - spec.width(), end});
  if (source) {
    source->head_dim = spec.head_dim;
    source->repeats = graph_.type(attention.outputs[0]).width / spec.width();
  }
  return source;
}

}  // namespace moraine
