#include "comm/ranks.h"

#include <algorithm>
#include <map>

namespace moraine {

Topology::Topology(std::span<const int> labels) {
  std::map<int, int> node_of_label;
  for (int rank = 0; rank < std::ssize(labels); ++rank) {
    const auto [entry, is_new] = node_of_label.try_emplace(labels[rank], num_nodes());
    if (is_new) ranks_of_node_.emplace_back();
    ranks_of_node_[entry->second].push_back(rank);
    node_of_rank_.push_back(entry->second);
  }
}

Topology Topology::in_runs(int num_ranks, int ranks_per_node) {
  std::vector<int> labels(num_ranks);
  for (int rank = 0; rank < num_ranks; ++rank) labels[rank] = rank / ranks_per_node;
  return Topology(labels);
}

std::vector<int> Topology::ranks_by_node() const {
  std::vector<int> ranks;
  for (const std::vector<int>& node : ranks_of_node_) ranks.insert(ranks.end(), node.begin(), node.end());
  return ranks;
}

int Topology::counterpart(int rank, int node) const {
  const std::vector<int>& own = ranks_of(node_of(rank));
  const size_t place = std::ranges::find(own, rank) - own.begin();
  return ranks_of(node)[place % ranks_of(node).size()];
}

}  // namespace moraine
