#include <algorithm>

#include "moe/hop.h"

// The dispatchers that send a token only where it is needed. Each rank of a group sends its slice of the
// group's tokens.
namespace moraine {
namespace {

// `target_of_rank` says which of the targets stands for a rank's experts.
template <typename TargetOfRank>
std::vector<int> targets_of_experts(const Ranks& ranks, int num_experts, TargetOfRank target_of_rank) {
  std::vector<int> targets;
  for (int rank = 0; rank < ranks.layout.num_ranks(); ++rank) {
    targets.resize(experts_of(rank, ranks.layout.num_ranks(), num_experts).end, target_of_rank(rank));
  }
  return targets;
}

// Each of `peers` stands for its own experts.
Hop::Routing straight_to(std::vector<int> peers, const Ranks& ranks, int num_experts, int max_tokens) {
  const auto index_of = [&](int rank) {
    const auto peer = std::ranges::find(peers, rank);
    return peer == peers.end() ? Hop::kNoTarget : static_cast<int>(peer - peers.begin());
  };
  return {peers, targets_of_experts(ranks, num_experts, index_of), peers, max_tokens};
}

// The ranks that reach `gateway`'s node through it.
std::vector<int> clients_of(int gateway, const Ranks& ranks) {
  std::vector<int> clients;
  for (int rank = 0; rank < ranks.layout.num_ranks(); ++rank) {
    if (ranks.topology.counterpart(rank, ranks.topology.node_of(gateway)) == gateway) clients.push_back(rank);
  }
  return clients;
}

// This rank's counterpart in each node stands for all the experts there.
Hop::Routing to_gateways(const Ranks& ranks, int num_experts, int max_tokens) {
  const Topology& topology = ranks.topology;
  std::vector<int> gateways(topology.num_nodes());
  for (int node = 0; node < topology.num_nodes(); ++node) {
    gateways[node] = topology.counterpart(ranks.rank(), node);
  }
  return {gateways, targets_of_experts(ranks, num_experts, [&](int rank) { return topology.node_of(rank); }),
          clients_of(ranks.rank(), ranks), max_tokens};
}

class OwnSlice {
 public:
  OwnSlice(const Ranks& ranks, const DispatchShape& shape) : ranks_(ranks), capacity_(shape.max_tokens) {
    tokens_.reserve(max_size());
  }

  int max_size() const { return ceil_div(capacity_, ranks_.layout.tensor); }
  Range of(int num_tokens) const { return slice_of(num_tokens, ranks_.rank(), ranks_.layout); }

  std::span<const RoutedToken> take(const GroupTokens& group) {
    if (group.count > capacity_) {
      throw Error("a dispatcher for {} tokens was given {}", capacity_, group.count);
    }
    tokens_.clear();
    for (int token = of(group.count).begin; token < of(group.count).end; ++token) {
      tokens_.push_back({group.routes[token], group.rows[token]});
    }
    return tokens_;
  }

 private:
  const Ranks& ranks_;
  int capacity_;
  std::vector<RoutedToken> tokens_;
};

class FullMesh final : public Dispatcher {
 public:
  FullMesh(const Ranks& ranks, const DispatchShape& shape, Hop::Receipt receipt)
      : slice_(ranks, shape),
        hop_(ranks, shape,
             straight_to(ranks.topology.ranks_by_node(), ranks, shape.num_experts, slice_.max_size()),
             receipt) {}

  Handle dispatch(const GroupTokens& tokens) override {
    return {hop_.forward(slice_.take(tokens), tokens.row_bytes), tokens.count};
  }

  void combine(Handle handle, Strided<const float> partials, Strided<float> sums) override {
    hop_.backward(partials, sums.from(slice_.of(handle.num_group_tokens).begin));
  }

  Traffic traffic() const override { return hop_.traffic(); }

 private:
  OwnSlice slice_;
  Hop hop_;
};

// On the way back, the inner hop adds the ranks of a node and the outer one the nodes: the same tree.
class Hierarchy final : public Dispatcher {
 public:
  Hierarchy(const Ranks& ranks, const DispatchShape& shape)
      : width_(shape.width),
        slice_(ranks, shape),
        between_nodes_(ranks, shape, to_gateways(ranks, shape.num_experts, slice_.max_size()),
                       Hop::Receipt::posted),
        within_node_(ranks, shape, fan_out(ranks, shape), Hop::Receipt::posted),
        node_sums_(int64_t{between_nodes_.max_arrivals()} * width_ * 4, "a combine") {}

  Handle dispatch(const GroupTokens& tokens) override {
    const std::span<const RoutedToken> in_node =
        between_nodes_.forward(slice_.take(tokens), tokens.row_bytes);
    return {within_node_.forward(in_node, tokens.row_bytes), tokens.count};
  }

  void combine(Handle handle, Strided<const float> partials, Strided<float> sums) override {
    const Strided<float> node_sums{reinterpret_cast<float*>(node_sums_.data()), width_};
    within_node_.backward(partials, node_sums);
    between_nodes_.backward(node_sums, sums.from(slice_.of(handle.num_group_tokens).begin));
  }

  Traffic traffic() const override {
    Traffic total = between_nodes_.traffic();
    total += within_node_.traffic();
    return total;
  }

 private:
  // A node's first rank has the most clients.
  Hop::Routing fan_out(const Ranks& ranks, const DispatchShape& shape) const {
    const std::vector<int>& node = ranks.topology.ranks_of(ranks.topology.node_of(ranks.rank()));
    const auto num_clients = static_cast<int>(clients_of(node.front(), ranks).size());
    return straight_to(node, ranks, shape.num_experts, num_clients * slice_.max_size());
  }

  int width_;
  OwnSlice slice_;
  Hop between_nodes_;
  Hop within_node_;
  Pages node_sums_;
};

}  // namespace

std::unique_ptr<Dispatcher> make_all2allv(const Ranks& ranks, const DispatchShape& shape) {
  return std::make_unique<FullMesh>(ranks, shape, Hop::Receipt::counted);
}

std::unique_ptr<Dispatcher> make_mc2(const Ranks& ranks, const DispatchShape& shape) {
  return std::make_unique<FullMesh>(ranks, shape, Hop::Receipt::posted);
}

std::unique_ptr<Dispatcher> make_hierarchical_mc2(const Ranks& ranks, const DispatchShape& shape) {
  return std::make_unique<Hierarchy>(ranks, shape);
}

}  // namespace moraine
