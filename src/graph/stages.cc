#include "graph/stages.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "graph/builder.h"

namespace moraine {
namespace {

// The first part of a matrix's name that is a number.
std::optional<int> layer_in(std::string_view name) {
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    int layer = 0;
    const auto [end, error] = std::from_chars(name.begin() + dot + 1, name.end(), layer);
    if (error == std::errc() && end != name.end() && *end == '.') return layer;
  }
  return std::nullopt;
}

// These read nothing but the step, which every stage has.
bool is_recomputed(const Op& op) {
  return std::visit(
      []<typename Held>(const Held&) {
        return OneOf<Held, op::Input, op::TokenId, op::LoraId, op::RopeAngles>;
      },
      op);
}

template <typename AnyOp, typename Visit>
void for_each_cache(AnyOp& any, const Visit& visit) {
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.cache; }) visit(op.cache);
        if constexpr (requires { op.history; }) visit(op.history);
        if constexpr (requires { op.write.cache; }) visit(op.write.cache);
        if constexpr (requires { op.caches; }) std::ranges::for_each(op.caches, visit);
      },
      any);
}

// From the node that makes or first uses something to the last that uses it.
class Lifetimes {
 public:
  explicit Lifetimes(const Graph& graph) : graph_(graph) {
    const auto extend = [](auto& lifetimes, auto key, int node) {
      lifetimes.try_emplace(key, Range{node, node}).first->second.end = node;
    };
    for (int index = 0; const Node& node : graph.nodes) {
      for (const Value value : node.outputs) extend(values_, value, index);
      for (const Value value : node.inputs) extend(values_, value, index);
      for_each_cache(node.op, [&](CacheId cache) { extend(caches_, cache, index); });
      ++index;
    }
    for (const Result& result : graph.results) extend(values_, result.value, std::ssize(graph.nodes));
  }

  // Those that are made before the node, and read by it or later.
  std::vector<Value> alive_at(int node, bool recomputed) const {
    std::vector<Value> alive;
    for (const auto& [value, life] : values_) {
      if (spans(life, node) && is_recomputed(producer(value).op) == recomputed) alive.push_back(value);
    }
    return alive;
  }

  // Nothing if the graph cannot be cut before the node.
  std::optional<int> width_across(int node) const {
    if (std::ranges::any_of(caches_, [node](const auto& cache) { return spans(cache.second, node); })) {
      return std::nullopt;
    }
    int width = 0;
    for (const Value value : alive_at(node, /*recomputed=*/false)) {
      // A selection's numbers are as long as floats, and are only copied.
      ValueType type = graph_.type(value);
      if (type.kind == ValueType::Kind::selection) type.kind = ValueType::Kind::floats;
      if (type != ValueType{.width = type.width}) return std::nullopt;
      width += type.width;
    }
    return width;
  }

  const Node& producer(Value value) const { return graph_.nodes[values_.at(value).begin]; }

 private:
  static bool spans(Range life, int node) { return life.begin < node && node <= life.end; }

  const Graph& graph_;
  std::map<Value, Range> values_;
  std::map<CacheId, Range> caches_;
};

// Gives what is still in use new ids, in the order of the old ones. `for_each_id` visits every use.
template <typename T, typename ForEachId>
std::map<int, int> drop_unused(std::vector<T>& all, const ForEachId& for_each_id) {
  std::map<int, int> new_ids;
  for_each_id([&](auto& id) { new_ids[static_cast<int>(id)]; });
  std::vector<T> kept;
  for (auto& [old_id, new_id] : new_ids) {
    new_id = static_cast<int>(kept.size());
    kept.push_back(std::move(all[old_id]));
  }
  all = std::move(kept);
  for_each_id([&]<typename Id>(Id& id) { id = Id{new_ids.at(static_cast<int>(id))}; });
  return new_ids;
}

std::map<MatrixId, MatrixId> drop_all_unused(Graph& graph) {
  drop_unused(graph.values, [&](const auto& visit) {
    for (Node& node : graph.nodes) {
      std::ranges::for_each(node.inputs, visit);
      std::ranges::for_each(node.outputs, visit);
    }
    for (Result& result : graph.results) visit(result.value);
  });
  drop_unused(graph.caches, [&](const auto& visit) {
    for (Node& node : graph.nodes) for_each_cache(node.op, visit);
  });
  drop_unused(graph.states, [&](const auto& visit) {
    for (Node& node : graph.nodes) {
      if (auto* delta = std::get_if<op::GatedDelta>(&node.op)) visit(delta->state);
    }
  });
  return drop_unused(graph.matrices, [&](const auto& visit) {
    for (Node& node : graph.nodes) std::ranges::for_each(matrices_read(node.op), visit);
  });
}

}  // namespace

// Only after a layer's last exchange do all ranks hold the same.
std::vector<Cut> find_cuts(const Graph& graph) {
  const Lifetimes lifetimes(graph);
  std::vector<Cut> cuts;
  std::optional<int> last_layer;
  int first_place = 0;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Op& op = graph.nodes[index].op;
    const std::span matrices = matrices_read(op);
    const auto layer = matrices.empty() ? std::nullopt : layer_in(graph.matrices[matrices[0]].name);
    if (last_layer && layer > last_layer) {
      std::optional<Cut> narrowest;
      for (int place = first_place; place <= index; ++place) {
        const std::optional<int> width = lifetimes.width_across(place);
        if (width && (!narrowest || *width < narrowest->width)) narrowest = Cut{*layer, place, *width};
      }
      if (narrowest) cuts.push_back(*narrowest);
    }
    last_layer = std::max(last_layer, layer);
    if (layer || traits_of(op).is_exchange) first_place = index + 1;
  }
  return cuts;
}

std::map<MatrixId, MatrixId> keep_stage(Graph& graph, Range nodes) {
  const Graph whole{
      .nodes = std::exchange(graph.nodes, {}), .results = graph.results, .values = graph.values};
  const Lifetimes lifetimes(whole);
  GraphBuilder builder(std::move(graph));
  std::vector<Node>& kept = builder.graph().nodes;

  for (const Value value : lifetimes.alive_at(nodes.begin, /*recomputed=*/true)) {
    kept.push_back(lifetimes.producer(value));
  }
  if (nodes.begin > 0) {
    const Value received = builder.input(ports::kIntermediates, lifetimes.width_across(nodes.begin).value());
    for (int first = 0; const Value value : lifetimes.alive_at(nodes.begin, /*recomputed=*/false)) {
      kept.push_back({op::PickColumns{{Range{0, builder.width(value)} + first}}, {received}, {value}});
      first += builder.width(value);
    }
  }
  kept.insert(kept.end(), whole.nodes.begin() + nodes.begin, whole.nodes.begin() + nodes.end);
  if (nodes.end < std::ssize(whole.nodes)) {
    const Value sent = builder.graph().add_value({.width = lifetimes.width_across(nodes.end).value()});
    kept.push_back({op::Concat{}, lifetimes.alive_at(nodes.end, /*recomputed=*/false), {sent}});
    builder.graph().results = {{ports::kIntermediates, sent, /*is_for_every_token=*/true}};
  }
  graph = std::move(builder.graph());
  return drop_all_unused(graph);
}

}  // namespace moraine
