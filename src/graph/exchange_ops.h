#pragma once

#include <vector>

#include "base/numbers.h"

// The ops in which ranks exchange rows. What they do is defined by comm/tensor_group.h and moe/dispatcher.h.
namespace moraine::op {

struct Exchange {};

// own columns -> those of all the group's ranks, side by side
struct GatherColumns : Exchange {
  static constexpr const char* kName = "gather_columns";
  std::vector<int> widths;  // by rank
  bool to_leader_only = false;
};

// embeddings of own tokens -> those of all tokens
struct GatherEmbeddings : Exchange {
  static constexpr const char* kName = "gather_embeddings";
  std::vector<int> token_ends;  // of each rank's table
};

// x, routes -> a received row for each token of any group that has an expert here, and its routes to those,
// numbered from the first own expert
struct SendToExperts : Exchange {
  static constexpr const char* kName = "send_to_experts";
  Range own_experts;
};

// a sum for each received row -> for each token that was sent, the total over all ranks
struct CollectFromExperts : Exchange {
  static constexpr const char* kName = "collect_from_experts";
};

}  // namespace moraine::op
