#pragma once

#include <memory>
#include <span>
#include <string>

#include "cli/flags/flags.h"

namespace moraine {
class World;
}

namespace moraine::cli {

// This process's part among ranks that a launcher, or the operator on each node, may have started. Only rank
// 0 acts on its command line. Under a launcher it meets the others at once, so that they leave with it
// whatever it then refuses. A head node meets them only once it has a model that will run, so that they
// outlast its mistakes.
class RankRole {
 public:
  explicit RankRole(const EngineFlags& flags);

  // If so, the command is to call work() and nothing else.
  bool is_worker() const { return is_worker_; }
  void work() const;

 private:
  bool is_worker_ = false;
  std::shared_ptr<World> world_;
};

// The commands of the processes that moraine starts itself: a rank under mpirun, the one that holds the place
// of rank 0 there, and a rank of a node that has no launcher.
void run_as_worker();
void stand_in();
void run_as_rank_of_node(std::span<const std::string> arguments);

}  // namespace moraine::cli
