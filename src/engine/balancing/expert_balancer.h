#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/balancing/expert_move.h"
#include "platform/model_shape.h"
#include "platform/options.h"

namespace moraine {

// Rank 0's part in rebalancing, and in saving the load. Layers move one at a time, and each takes effect in
// the first step after all ranks have loaded it, so no step waits.
class ExpertBalancer {
 public:
  // `totals` gives the load since the start. Throws an Error for options that cannot work.
  ExpertBalancer(const ParallelOptions& options, const ModelShape& model,
                 std::function<ExpertLoads()> totals);

  // Saves the load, if that is asked for.
  ~ExpertBalancer();

  const ExpertLoads& saved_loads() const { return saved_; }

  // For each step.
  MoveOrders next_orders();

  void on_progress(int rank, const MoveProgress& progress);

  // That have moved anything, and are complete.
  int64_t num_rebalances() const { return num_rebalances_; }

 private:
  ExpertLoads current_totals() const;
  void close_window();
  std::optional<ExpertMove> next_move();
  void save() const;

  EplbOptions options_;
  int num_ranks_;  // of a stage
  int num_layers_;
  std::function<ExpertLoads()> totals_;
  ExpertLoads saved_;
  std::map<int, ExpertPlacement> placements_;  // of the layers that have been looked at

  int64_t num_steps_ = 0;  // since the last window closed
  ExpertLoads at_start_of_window_;
  ExpertLoads to_balance_;  // the window's load, in the layers that are left

  int64_t num_moves_ = 0;
  bool is_moving_ = false;
  std::vector<int64_t> num_loaded_;  // by rank
  int64_t num_rebalances_ = 0;

  // Of the rebalancing under way, summed over the layers.
  int num_seen_ = 0;
  int num_moved_ = 0;
  double before_ = 0;
  double after_ = 0;
};

}  // namespace moraine
