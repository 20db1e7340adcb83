#include "device/cpu/exchange_stage.h"

#include <algorithm>

#include "device/cpu/stage.h"

// The exchanges themselves run alone, in prepare().
namespace moraine::cpu {
namespace {

// See ExpertSlots::address().
DispatchShape dispatch_shape(const Graph& graph, const Node& send, const Exchanges& exchanges) {
  const ValueType& routes = graph.type(send.inputs[1]);
  const bool is_movable = graph.type(send.outputs[1]).width == routes.width;
  return {routes.width * (is_movable ? exchanges.ranks.layout.num_ranks() : 1), routes.copies,
          graph.type(send.inputs[0]).width, exchanges.max_tokens};
}

int layer_of(const Graph& graph, const Node& send) {
  const auto sorts_its_routes = [&](const Node& node) {
    return std::holds_alternative<op::SortRoutes>(node.op) && node.inputs[0] == send.outputs[1];
  };
  return std::get<op::SortRoutes>(std::ranges::find_if(graph.nodes, sorts_its_routes)->op).layer;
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
        dispatchers_(exchanges_.dispatchers.at(dispatch_shape(context.graph, node, exchanges_))),
        routes_(context[node.inputs[1]]),
        own_routes_(context[node.outputs[1]]),
        row_bytes_(x_.type.kind == ValueType::Kind::codes ? CodeRow::bytes(x_.type.width)
                                                          : x_.type.width * 4),
        slots_(context.weights.slots()) {
    if (slots_ == nullptr) return;
    layer_ = layer_of(context.graph, node);
    experts_ = experts_ + exchanges_.ranks.rank() * experts_.size();
  }

  int prepare(RunningStep& step) override {
    if (slots_ != nullptr) address_routes(step);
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

  // In place, as nothing reads them later. A token's own bits pick among replicas, so that its batch does
  // not.
  void address_routes(const RunningStep& step) const {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    for (int token = 0; token < step.num_rows(x_.type.rows); ++token) {
      const std::span routes(routes_.row<Choice>(token * top_k()), top_k());
      slots_->address(layer_, routes, *x_.row<uint32_t>(token) * kGoldenRatio >> 16);
    }
  }

  Range experts_;
  const Dispatchers& dispatchers_;
  Buffer routes_;
  Buffer own_routes_;
  int row_bytes_;
  const ExpertSlots* slots_;  // if experts move
  int layer_ = 0;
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
    const DispatchShape shape = dispatch_shape(graph, node, *this);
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
