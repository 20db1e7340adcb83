#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "comm/ranks.h"

namespace moraine {

// The ranks of a deployment, as one of them sees them. Rank 0 decides everything; the
// others answer its calls until its world ends, which dismisses them with an empty one.
class World {
 public:
  virtual ~World() = default;

  virtual Communicator& communicator() = 0;

  // Which ranks share a machine, and so its memory.
  virtual const Topology& machines() const = 0;

  // How many ranks may run on exactly this one's cores, with itself.
  virtual int num_sharing_cores() const = 0;
};

void dismiss_workers(Communicator& communicator);

// A process's place among those that mpirun or srun started.
struct Launch {
  int rank = 0;
  int size = 0;
};
std::optional<Launch> find_launch();

// The command that a rank which rank 0 starts is given.
inline constexpr const char* kWorkerCommand = "rank";

// Joins the ranks that this process was launched with, or else starts the others on this machine. A rank that
// ends, or is silent for `timeout`, fails the communicator; a process that has not put its affairs in order
// after as long again is ended. A process has one such world in its life, which a second call shares.
std::shared_ptr<World> lead_ranks(int num_ranks, std::chrono::seconds timeout);

std::shared_ptr<World> join_rank_zero();

// Among nodes that have no launcher. On the head node, lead_ranks() then waits for the others.
struct ClusterNode;
void become_head_node(const ClusterNode& node);
std::shared_ptr<World> join_head_node(const ClusterNode& node);

}  // namespace moraine
