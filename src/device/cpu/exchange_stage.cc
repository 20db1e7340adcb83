#include "device/cpu/exchange_stage.h"

#include <algorithm>

#include "device/cpu/stage.h"

// The exchanges themselves run alone, in prepare().
namespace moraine::cpu {
namespace {

DispatchShape dispatch_shape(const Graph& graph, const Node& send, int max_tokens) {
  const ValueType& routes = graph.type(send.inputs[1]);
  return {routes.width, routes.copies, graph.type(send.inputs[0]).width, max_tokens};
}

int64_t most_floats_gathered(const Graph& graph, const Capacity& capacity) {
  int64_t most = 0;
  for (const Node& node : graph.nodes) {
    if (!traits_of(node.op).is_exchange) continue;
    const ValueType& type = graph.type(node.outputs[0]);
    const auto* columns = std::get_if<op::GatherColumns>(&node.op);
    const int64_t width = columns != nullptr ? std::ranges::max(columns->widths) : type.width;
    if (type.rows != Rows::received) {
      most = std::max(most, capacity.num_rows(type.rows) * width * type.copies);
    }
  }
  return most;
}

class ExchangeStage : public Stage {
 public:
  ExchangeStage(const Node& node, const StageContext& context)
      : node_(node),
        exchanges_(*context.exchanges),
        x_(context[node.inputs[0]]),
        y_(context[node.outputs[0]]) {}

  void run(const RunningStep& /*step*/, int /*task*/, float* /*scratch*/) const override {}

 protected:
  void gather_rows() { exchanges_.group.gather_rows(y_.floats(), y_.type.width, exchanges_.owners); }

  const Node& node_;
  Exchanges& exchanges_;
  Buffer x_;
  Buffer y_;
};

class GatherColumnsStage final : public ExchangeStage {
 public:
  using ExchangeStage::ExchangeStage;

  int prepare(RunningStep& step) override {
    const auto& op = std::get<op::GatherColumns>(node_.op);
    exchanges_.group.gather_columns(x_.floats(), op.widths, step.num_rows(y_.type.rows) * y_.type.copies,
                                    y_.floats(), op.to_leader_only);
    return 0;
  }
};

class GatherEmbeddingsStage final : public ExchangeStage {
 public:
  using ExchangeStage::ExchangeStage;

  int prepare(RunningStep& step) override {
    const std::vector<int>& ends = std::get<op::GatherEmbeddings>(node_.op).token_ends;
    std::vector<int>& owners = exchanges_.owners;
    owners.clear();
    for (int row = 0; row < step.num_rows(Rows::tokens); ++row) {
      owners.push_back(static_cast<int>(std::ranges::upper_bound(ends, step.tokens[row]) - ends.begin()));
      std::copy_n(x_.row(row), y_.type.width, y_.row(row));
    }
    gather_rows();
    return 0;
  }
};

// A task takes one arrival out of its message, with only the routes that end here.
class SendStage final : public ExchangeStage {
 public:
  SendStage(const Node& node, const StageContext& context)
      : ExchangeStage(node, context),
        experts_(std::get<op::SendToExperts>(node.op).own_experts),
        dispatchers_(exchanges_.dispatchers.at(dispatch_shape(context.graph, node, exchanges_.max_tokens))),
        routes_(context[node.inputs[1]]),
        own_routes_(context[node.outputs[1]]),
        row_bytes_(x_.type.kind == ValueType::Kind::codes ? CodeRow::bytes(x_.type.width)
                                                          : x_.type.width * 4) {}

  int prepare(RunningStep& step) override {
    exchanges_.open_dispatcher = &dispatchers_[step.whole->dispatch_method];
    exchanges_.handle = exchanges_.open_dispatcher->dispatch({.count = step.num_rows(x_.type.rows),
                                                              .routes = {routes_.row<Choice>(0), top_k()},
                                                              .rows = {x_.data, x_.row_bytes},
                                                              .row_bytes = row_bytes_});
    std::vector<int>& copies = exchanges_.received_copies;
    copies.clear();
    for (const RoutedToken& token : exchanges_.handle.arrivals) {
      copies.push_back(std::count_if(token.routes, token.routes + top_k(), [this](const Choice& route) {
        return experts_.contains(route.expert);
      }));
    }
    step.received_copies = copies;
    return static_cast<int>(copies.size());
  }

  void run(const RunningStep& /*step*/, int row, float* /*scratch*/) const override {
    const RoutedToken& token = exchanges_.handle.arrivals[row];
    std::copy_n(token.row, row_bytes_, y_.row<std::byte>(row));
    Choice* next = own_routes_.row<Choice>(row * own_routes_.type.copies);
    for (const Choice& route : std::span(token.routes, top_k())) {
      if (experts_.contains(route.expert)) *next++ = {route.expert - experts_.begin, route.weight};
    }
  }

 private:
  int top_k() const { return routes_.type.copies; }

  Range experts_;
  const Dispatchers& dispatchers_;
  Buffer routes_;
  Buffer own_routes_;
  int row_bytes_;
};

class CollectStage final : public ExchangeStage {
 public:
  using ExchangeStage::ExchangeStage;

  int prepare(RunningStep& step) override {
    exchanges_.open_dispatcher->combine(exchanges_.handle, x_.floats(), y_.floats());
    const Layout& layout = exchanges_.ranks.layout;
    exchanges_.owners.clear();
    for (int index = 0; index < layout.tensor; ++index) {
      exchanges_.owners.resize(slice_of(step.num_rows(y_.type.rows), index, layout).end, index);
    }
    gather_rows();
    return 0;
  }
};

}  // namespace

Exchanges::Exchanges(const Ranks& ranks, const Graph& graph, const Capacity& capacity)
    : ranks(ranks), max_tokens(capacity.num_tokens), group(ranks, most_floats_gathered(graph, capacity)) {
  for (const Node& node : graph.nodes) {
    if (!holds_alternative<op::SendToExperts>(node.op)) continue;
    const DispatchShape shape = dispatch_shape(graph, node, max_tokens);
    dispatchers.try_emplace(shape, ranks, shape, capacity.mc2_tokens);
  }
  owners.reserve(max_tokens);
  received_copies.reserve(capacity.num_rows(Rows::received));
}

Traffic Exchanges::dispatch_traffic() const {
  Traffic total;
  for (const auto& [shape, four] : dispatchers) total += four.traffic();
  return total;
}

StagePtr make_stage(const op::GatherColumns& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<GatherColumnsStage>(node, context);
}

StagePtr make_stage(const op::GatherEmbeddings& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<GatherEmbeddingsStage>(node, context);
}

StagePtr make_stage(const op::SendToExperts& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<SendStage>(node, context);
}

StagePtr make_stage(const op::CollectFromExperts& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<CollectStage>(node, context);
}

}  // namespace moraine::cpu
