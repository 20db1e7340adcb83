#pragma once

#include <memory>

#include "engine/options.h"

namespace moraine {
class World;
}

namespace moraine::cli {

// This process's part among ranks that a launcher may have started. All have the same command line, but only
// rank 0 acts on it. It meets the others at once, so that they leave with it whatever it then refuses.
class RankRole {
 public:
  explicit RankRole(const EngineOptions& options);

  // If so, the command is to call run_as_worker() and nothing else.
  bool is_worker() const { return is_worker_; }

 private:
  bool is_worker_ = false;
  std::shared_ptr<World> world_;
};

void run_as_worker();

// Holds the place of rank 0 among the ranks that moraine starts itself.
void stand_in();

}  // namespace moraine::cli
