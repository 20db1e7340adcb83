#include "quantize/sections.h"

#include <algorithm>
#include <map>

#include "quantize/source_model.h"

namespace moraine {
namespace {

std::vector<CacheId> caches_of(const Op& any) {
  return std::visit(
      [](const auto& op) {
        std::vector<CacheId> caches;
        if constexpr (requires { op.caches; }) caches = op.caches;
        if constexpr (requires { op.cache; }) caches.push_back(op.cache);
        if constexpr (requires { op.history; }) caches.push_back(op.history);
        return caches;
      },
      any);
}

// The nodes of each section.
std::vector<Range> block_ranges(const Graph& graph) {
  std::vector<Range> ranges(1);
  std::string_view block;
  for (int node = 0; node < std::ssize(graph.nodes); ranges.back().end = ++node) {
    const std::span matrices = matrices_read(graph.nodes[node].op);
    if (matrices.empty()) continue;
    const std::string_view own = block_of(graph.matrices[matrices[0]].name);
    if (!block.empty() && own != block) ranges.push_back({node, node});
    block = own;
  }
  return ranges;
}

class Cutter {
 public:
  explicit Cutter(const Graph& whole) : whole_(whole) {
    for (int node = 0; node < std::ssize(whole.nodes); ++node) {
      for (const Value output : whole.nodes[node].outputs) producers_[output] = node;
      for (const CacheId cache : caches_of(whole.nodes[node].op)) writers_.try_emplace(cache, node);
    }
  }

  int producer(Value value) const { return producers_.at(value); }

  Section cut(Range range, std::vector<Value> results) const {
    const std::set<int> nodes = nodes_for(range);
    std::set<Value> carried;
    for (const int node : nodes) {
      for (const Value input : whole_.nodes[node].inputs) {
        if (!nodes.contains(producer(input))) carried.insert(input);
      }
    }
    Section section{.carried = {carried.begin(), carried.end()}, .results = std::move(results)};
    section.graph = graph_of(nodes, section);
    return section;
  }

 private:
  bool can_carry(Value value) const {
    const ValueType& type = whole_.type(value);
    return type.width > 0 && type == ValueType{.width = type.width};
  }

  // What cannot be carried is made again: routes, selections, and the contents of a cache that layers share.
  std::set<int> nodes_for(Range range) const {
    std::set<int> nodes;
    for (int node = range.begin; node < range.end; ++node) nodes.insert(node);
    for (auto at = nodes.end(); at != nodes.begin();) {
      const Node& node = whole_.nodes[*--at];
      for (const Value input : node.inputs) {
        if (!can_carry(input)) nodes.insert(producer(input));
      }
      for (const CacheId cache : caches_of(node.op)) nodes.insert(writers_.at(cache));
    }
    return nodes;
  }

  // Caches and states keep their numbers. Those of other sections are never touched, and so take no memory.
  Graph graph_of(const std::set<int>& nodes, const Section& section) const {
    Graph graph{.inputs = whole_.inputs, .caches = whole_.caches, .states = whole_.states};
    std::map<Value, Value> own = unpack_carried(graph, section.carried);
    for (const int index : nodes) {
      Node node = whole_.nodes[index];
      for (Value& input : node.inputs) input = own.at(input);
      for (Value& output : node.outputs) output = own[output] = graph.add_value(whole_.type(output));
      for (MatrixId& id : matrices_read(node.op)) {
        graph.matrices.push_back(whole_.matrices[id]);
        id = static_cast<MatrixId>(graph.matrices.size()) - 1;
      }
      graph.nodes.push_back(std::move(node));
    }
    for (const Value value : section.results) {
      graph.results.push_back({Section::result_name(value), own.at(value), /*is_for_every_token=*/true});
    }
    return graph;
  }

  std::map<Value, Value> unpack_carried(Graph& graph, const std::vector<Value>& carried) const {
    std::map<Value, Value> own;
    if (carried.empty()) return own;
    int width = 0;
    for (const Value value : carried) width += whole_.type(value).width;
    graph.inputs.push_back({Section::kCarried, width});
    const Value all = graph.add_value({.width = width});
    graph.nodes.push_back({op::Input{graph.find_input(Section::kCarried)}, {}, {all}});
    Range columns;
    for (const Value value : carried) {
      columns = Range{0, whole_.type(value).width} + columns.end;
      own[value] = graph.add_value(whole_.type(value));
      graph.nodes.push_back({op::PickColumns{{columns}}, {all}, {own[value]}});
    }
    return own;
  }

  const Graph& whole_;
  std::map<Value, int> producers_;
  std::map<CacheId, int> writers_;  // the first op to name a cache is the one that fills it
};

}  // namespace

std::vector<Section> cut_into_sections(const Graph& whole, const std::set<Value>& wanted) {
  const Cutter cutter(whole);
  std::vector<Range> ranges = block_ranges(whole);
  std::ranges::reverse(ranges);
  std::vector<Section> sections;
  std::set<Value> carried_later;
  for (const Range range : ranges) {
    const auto is_made_here = [&](Value value) { return range.contains(cutter.producer(value)); };
    std::vector<Value> results;
    std::ranges::set_union(wanted, carried_later, std::back_inserter(results));
    std::erase_if(results, std::not_fn(is_made_here));
    if (results.empty()) continue;
    Section& section = sections.emplace_back(cutter.cut(range, std::move(results)));
    section.left = carried_later;
    std::erase_if(carried_later, is_made_here);
    carried_later.insert(section.carried.begin(), section.carried.end());
  }
  std::ranges::reverse(sections);
  return sections;
}

}  // namespace moraine
