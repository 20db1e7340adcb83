#pragma once

#include <string>
#include <vector>

namespace moraine {

// A node of a deployment that has no launcher: the operator starts a command on each, as in vLLM. The one
// with rank 0 is the head node.
struct ClusterNode {
  std::string head_host;
  int head_port = 0;
  int world_size = 0;
  std::vector<int> ranks;  // the process that was started is the first, and starts the others

  bool is_head() const { return ranks.front() == 0; }
};

// The secret that all nodes share. It is no flag, since every user of a machine sees those.
inline constexpr const char* kClusterKeyVariable = "MORAINE_CLUSTER_KEY";

}  // namespace moraine
