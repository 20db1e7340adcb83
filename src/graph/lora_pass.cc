#include "graph/lora_pass.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "checkpoint/float_forms.h"
#include "graph/builder.h"
#include "graph/producer.h"

namespace moraine {
namespace {

class LoraPass {
 public:
  LoraPass(Graph graph, bool adapts_experts)
      : nodes_(std::exchange(graph.nodes, {})),
        builder_(std::move(graph)),
        adapts_experts_(adapts_experts),
        ids_(builder_.apply(op::LoraId{builder_.declare_input({ports::kLoraIds, 1, DType::i32, true})})) {}

  Graph run() && {
    for (Node& node : nodes_) {
      if (std::holds_alternative<op::Embed>(node.op)) {
        adapt_lookup(std::move(node));
      } else if (!matrices_multiplied(node.op).empty() && !is_compound(node.op)) {
        adapt_product(std::move(node));
      } else if (adapts_experts_ && std::holds_alternative<op::SendToExperts>(node.op)) {
        send_with_ids(node);
      } else if (adapts_experts_ && std::holds_alternative<op::CollectFromExperts>(node.op)) {
        collect_with_ids(node);
      } else {
        graph().nodes.push_back(std::move(node));
      }
    }
    for (const Matrix& matrix : graph().matrices) {
      if (matrix.lora_terms.empty()) continue;
      throw Error("{} is for a layer that takes no adapter on this device", matrix.lora_terms[0].a.name);
    }
    return std::move(graph());
  }

 private:
  Graph& graph() { return builder_.graph(); }
  const Node& producer(Value value) { return graph().nodes[producer_of(graph(), value)]; }

  std::vector<LoraTerm> take_terms(MatrixId id, bool for_lookups) {
    std::vector<LoraTerm>& all = graph().matrices[id].lora_terms;
    const auto is_taken = [for_lookups](const LoraTerm& term) { return term.is_for_lookups == for_lookups; };
    std::vector<LoraTerm> taken;
    std::ranges::copy_if(all, std::back_inserter(taken), is_taken);
    std::erase_if(all, is_taken);
    return taken;
  }

  void adapt_lookup(Node node) {
    const auto [table, first_token] = std::get<op::Embed>(node.op);
    std::vector<LoraTerm> terms = take_terms(table, /*for_lookups=*/true);
    if (terms.empty()) return graph().nodes.push_back(std::move(node));
    for (LoraTerm& term : terms) {
      term = {term.lora_id, term.b, transposed(term.a), 0, first_token + term.first_output};
    }
    add_beside(std::move(node), {.terms = {terms}, .looks_up = true}, {builder_.apply(op::TokenId{})});
  }

  // The heads of a HeadLinear are rectangles along the diagonal of one matrix.
  void adapt_product(Node node) {
    const std::span matrices = matrices_multiplied(node.op);
    const bool is_routed = std::holds_alternative<op::GroupedLinear>(node.op);
    const int count = static_cast<int>(matrices.size());
    op::Lora lora;
    lora.terms.resize(is_routed ? count : 1);
    for (int i = 0; i < count; ++i) {
      for (LoraTerm& term : take_terms(matrices[i], /*for_lookups=*/false)) {
        const int head = is_routed ? 0 : i;
        term.first_input += head * builder_.width(node.inputs[0]) / count;
        term.first_output += head * builder_.width(node.outputs[0]) / count;
        lora.terms[is_routed ? i : 0].push_back(std::move(term));
      }
    }
    if (std::ranges::all_of(lora.terms, &std::vector<LoraTerm>::empty)) {
      return graph().nodes.push_back(std::move(node));
    }
    std::vector<Value> inputs = {node.inputs[0]};
    if (is_routed) inputs.push_back(producer(node.inputs[1]).inputs[0]);
    add_beside(std::move(node), std::move(lora), std::move(inputs));
  }

  // The sum takes over the value that the node made.
  void add_beside(Node node, op::Lora lora, std::vector<Value> inputs) {
    const Value sum = node.outputs[0];
    const ValueType type = graph().type(sum);
    const Value base = node.outputs[0] = graph().add_value(type);
    inputs.push_back(ids_for(type.rows));
    graph().nodes.push_back(std::move(node));
    lora.outputs = type.width;
    const Value update = builder_.append(std::move(lora), std::move(inputs))[0];
    graph().nodes.push_back({op::Add{}, {base, update}, {sum}});
  }

  Value ids_for(Rows rows) {
    if (rows == Rows::outputs) return builder_.apply(op::SelectOutputs{}, ids_);
    return rows == Rows::received ? received_ids_ : ids_;
  }

  // The id is one more column. An adapter needs the row as it was before any rounding.
  void send_with_ids(const Node& node) {
    Value x = node.inputs[0];
    if (graph().type(x).kind == ValueType::Kind::codes) x = producer(x).inputs[0];
    const int width = builder_.width(x);
    const Value sent = builder_.concat({x, ids_});
    const Value received = graph().add_value({.width = width + 1, .rows = Rows::received});
    graph().nodes.push_back({node.op, {sent, node.inputs[1]}, {received, node.outputs[1]}});
    graph().nodes.push_back({op::PickColumns{{{0, width}}}, {received}, {node.outputs[0]}});
    graph().values[static_cast<int>(node.outputs[0])].kind = ValueType::Kind::floats;
    received_ids_ = builder_.pick(received, {{width, width + 1}});
  }

  // A dispatcher brings back rows as wide as those that it took.
  void collect_with_ids(const Node& node) {
    const Value totals = builder_.apply(node.op, builder_.concat({node.inputs[0], received_ids_}));
    graph().nodes.push_back({op::PickColumns{{{0, builder_.width(totals) - 1}}}, {totals}, node.outputs});
  }

  std::vector<Node> nodes_;
  GraphBuilder builder_;
  bool adapts_experts_;
  Value ids_;
  Value received_ids_{};  // since the latest dispatch
};

}  // namespace

void add_lora_ops(Graph& graph, bool adapts_experts) {
  graph = LoraPass(std::move(graph), adapts_experts).run();
}

}  // namespace moraine
