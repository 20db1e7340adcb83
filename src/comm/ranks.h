#pragma once

#include <vector>

#include "comm/communicator.h"
#include "comm/traffic.h"
#include "platform/layout.h"

namespace moraine {

// Which ranks share a node. Nodes are numbered in the order of their first ranks.
class Topology {
 public:
  // Ranks with equal labels share a node.
  explicit Topology(std::span<const int> labels);

  // Runs of consecutive ranks; the last may be short.
  static Topology in_runs(int num_ranks, int ranks_per_node);

  int num_nodes() const { return static_cast<int>(ranks_of_node_.size()); }
  int node_of(int rank) const { return node_of_rank_[rank]; }
  const std::vector<int>& ranks_of(int node) const { return ranks_of_node_[node]; }

  // All ranks, node by node: the order in which their partial sums are added.
  std::vector<int> ranks_by_node() const;

  // The rank of `node` that is in the same place there as `rank` is in its own, wrapping in a smaller node.
  int counterpart(int rank, int node) const;

 private:
  std::vector<int> node_of_rank_;
  std::vector<std::vector<int>> ranks_of_node_;
};

// One rank's view of all.
struct Ranks {
  Communicator& communicator;
  Layout layout;
  Topology topology;

  int rank() const { return communicator.rank(); }
  int replica() const { return layout.replica_of(rank()); }
  int tensor_rank() const { return layout.tensor_rank_of(rank()); }

  void count_sent(int peer, int64_t bytes, Traffic& traffic) const {
    if (peer == rank()) return;
    (topology.node_of(peer) == topology.node_of(rank()) ? traffic.intra_node : traffic.inter_node) += bytes;
  }
};

}  // namespace moraine
