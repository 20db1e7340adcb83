#include "graph/passes.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "graph/builder.h"
#include "graph/producer.h"

namespace moraine {
namespace {

void shard_row_parallel(Graph& graph, Op& op, std::optional<DType> all_reduce) {
  if (auto* linear = std::get_if<op::RowParallelLinear>(&op)) {
    linear->split.shard(graph, {&linear->matrix, 1}, all_reduce);
  } else if (auto* experts = std::get_if<op::Experts>(&op)) {
    experts->split.shard(graph, experts->down_projections(), all_reduce);
  }
}

int count_uses(const Graph& graph, Value value) {
  int64_t count = std::ranges::count(graph.results, value, &Result::value);
  for (const Node& node : graph.nodes) count += std::ranges::count(node.inputs, value);
  return static_cast<int>(count);
}

// Of the product whose all-reduce makes this term, gated or not, and nothing else. Null if there is none.
op::RowSplit* reduced_split_of(Graph& graph, Value term) {
  if (count_uses(graph, term) != 1) return nullptr;
  Node& node = graph.nodes[producer_of(graph, term)];
  if (std::holds_alternative<op::SigmoidMul>(node.op)) return reduced_split_of(graph, node.inputs[0]);
  op::RowSplit* split = nullptr;
  if (auto* linear = std::get_if<op::RowParallelLinear>(&node.op)) split = &linear->split;
  if (auto* experts = std::get_if<op::Experts>(&node.op)) split = &experts->split;
  return split != nullptr && split->all_reduce ? split : nullptr;
}

// Routed and shared experts are added on each rank first, so that one all-reduce serves both. Returns the
// sums that are left partial.
std::set<Value> defer_all_reduces(Graph& graph) {
  std::set<Value> sums;
  for (const Node& node : graph.nodes) {
    if (!std::holds_alternative<op::Add>(node.op)) continue;
    op::RowSplit* first = reduced_split_of(graph, node.inputs[0]);
    op::RowSplit* second = reduced_split_of(graph, node.inputs[1]);
    if (first == nullptr || second == nullptr) continue;
    first->stays_partial = second->stays_partial = true;
    sums.insert(node.outputs[0]);
  }
  return sums;
}

void expand(GraphBuilder& builder, const Node& node) {
  std::visit(
      [&]<typename Held>(const Held& op) {
        if constexpr (CompoundOp<Held>) op.expand(builder, node.inputs);
      },
      node.op);
}

}  // namespace

void lower(Graph& graph, const Lowering& lowering) {
  for (Node& node : graph.nodes) shard_row_parallel(graph, node.op, lowering.all_reduce);
  const std::set<Value> partial_sums = lowering.all_reduce ? defer_all_reduces(graph) : std::set<Value>();

  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  GraphBuilder builder(std::move(graph));
  for (Node& node : nodes) {
    if (partial_sums.contains(node.outputs[0])) {
      op::sum_over_ranks(builder, builder.append(node.op, node.inputs)[0], *lowering.all_reduce);
    } else if (is_compound(node.op) && (lowering.keeps_whole == nullptr || !lowering.keeps_whole(node.op))) {
      expand(builder, node);
    } else {
      builder.graph().nodes.push_back(std::move(node));
      continue;
    }
    // The last of the ops that replace a node takes over the value that it made.
    builder.graph().nodes.back().outputs = node.outputs;
    builder.graph().values.pop_back();
  }
  graph = std::move(builder.graph());
}

void quantize_inputs(Graph& graph) {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  GraphBuilder builder(std::move(graph));
  const auto format = [&](MatrixId id) { return builder.matrix(id).format; };
  const auto takes_other_inputs = [&](MatrixId id) { return format(id).input != InputQuantization(); };
  std::map<Value, Value> unsorted;
  for (Node& node : nodes) {
    if (std::holds_alternative<op::SortRoutes>(node.op)) unsorted[node.outputs[0]] = node.inputs[0];
    const std::span matrices = matrices_multiplied(node.op);
    const bool takes_floats = is_compound(node.op) || std::holds_alternative<op::HeadLinear>(node.op);
    if (!takes_floats && std::ranges::any_of(matrices, takes_other_inputs)) {
      Value& x = node.inputs[0];
      x = std::ranges::all_of(matrices, [&](MatrixId id) { return format(id) == format(matrices[0]); })
              ? builder.apply(op::Quantize{{matrices[0]}}, x)
              : builder.apply(op::Quantize{{matrices.begin(), matrices.end()}}, x,
                              unsorted.at(node.inputs[1]));
    }
    builder.graph().nodes.push_back(std::move(node));
  }
  graph = std::move(builder.graph());
}

void drop_unwanted_rows(Graph& graph) {
  const auto needs_every_token = [&graph](const Node& node) {
    return traits_of(node.op).needs_every_token ||
           std::ranges::any_of(graph.results, [&](const Result& result) {
             return result.is_for_every_token && std::ranges::count(node.outputs, result.value) > 0;
           });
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
  for (Result& result : graph.results) {
    if (!result.is_for_every_token) select(result.value);
  }
}

}  // namespace moraine
