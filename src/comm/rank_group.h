#pragma once

#include <memory>

#include "comm/cluster_node.h"
#include "comm/communicator.h"

namespace moraine {

// Ranks that have been started and connected. Its end ends those that this process has started.
class RankGroup {
 public:
  virtual ~RankGroup() = default;

  virtual Communicator& communicator() = 0;

  // Whether a launcher reports for all ranks if rank 0 fails. If not, each node must fail by itself.
  virtual bool has_launcher() const = 0;

  // The orderly way out, which waits for all ranks without a deadline.
  virtual void finalize() = 0;
};

// Starts a group of `num_local_ranks` with this process as rank 0, or with 0 joins that of its launcher.
std::unique_ptr<RankGroup> start_mpi_group(int num_local_ranks);

// Starts the node's other ranks, each as `moraine node-rank HEAD_HOST HEAD_PORT WORLD_SIZE RANK`.
std::unique_ptr<RankGroup> start_tcp_group(const ClusterNode& node);
inline constexpr const char* kNodeRankCommand = "node-rank";

}  // namespace moraine
