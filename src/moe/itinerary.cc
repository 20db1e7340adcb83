#include "moe/itinerary.h"

#include <algorithm>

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

}  // namespace

Hop::Routing hop_to_all(const Ranks& ranks, int num_experts, int max_slice) {
  return straight_to(ranks.topology.ranks_by_node(), ranks, num_experts, max_slice);
}

Hop::Routing hop_to_nodes(const Ranks& ranks, int num_experts, int max_slice) {
  const Topology& topology = ranks.topology;
  std::vector<int> gateways(topology.num_nodes());
  for (int node = 0; node < topology.num_nodes(); ++node) {
    gateways[node] = topology.counterpart(ranks.rank(), node);
  }
  return {gateways, targets_of_experts(ranks, num_experts, [&](int rank) { return topology.node_of(rank); }),
          clients_of(ranks.rank(), ranks), max_slice};
}

// A node's first rank has the most clients.
Hop::Routing hop_within_node(const Ranks& ranks, int num_experts, int max_slice) {
  const std::vector<int>& node = ranks.topology.ranks_of(ranks.topology.node_of(ranks.rank()));
  const auto num_clients = static_cast<int>(clients_of(node.front(), ranks).size());
  return straight_to(node, ranks, num_experts, num_clients * max_slice);
}

std::vector<int> peers_in_other_replicas(const Ranks& ranks) {
  std::vector<int> peers;
  for (int replica = 0; replica < ranks.layout.data; ++replica) {
    if (replica != ranks.replica()) peers.push_back(ranks.layout.leader_of(replica) + ranks.tensor_rank());
  }
  return peers;
}

}  // namespace moraine
