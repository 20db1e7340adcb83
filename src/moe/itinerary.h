#pragma once

#include <vector>

#include "moe/hop.h"

// Which ranks each dispatcher sends to, and for which experts, on whatever device the rows are. `max_slice`
// is the most tokens that a rank sets out with.
namespace moraine {

// All2AllV and MC2: each rank stands for its own experts.
Hop::Routing hop_to_all(const Ranks& ranks, int num_experts, int max_slice);

// Hierarchical MC2: this rank's counterpart in each node stands for all the experts there, and fans out.
Hop::Routing hop_to_nodes(const Ranks& ranks, int num_experts, int max_slice);
Hop::Routing hop_within_node(const Ranks& ranks, int num_experts, int max_slice);

// AllGather: the ranks of a replica have its tokens already, so a rank needs those of one rank in each other.
std::vector<int> peers_in_other_replicas(const Ranks& ranks);

}  // namespace moraine
