#pragma once

#include <future>
#include <string>

#include "device/movable_experts.h"
#include "engine/balancing/expert_move.h"
#include "engine/weights/source.h"
#include "platform/options.h"

namespace moraine {

// Has the graph count only as many experts of each layer as this rank holds.
void limit_to_own_slots(Graph& graph, const ParallelOptions& options, int rank);

// A rank's part in rebalancing.
class ExpertMover {
 public:
  // Loads the first placement. `experts` is null in a pipeline stage that has none.
  ExpertMover(MovableExperts* experts, const Graph& graph, const ParallelOptions& options,
              const ExpertLoads& saved, const ChecksummedSource& source, ThreadPool& pool);

  void apply(const MoveOrders& orders);
  // Never waits for the move under way.
  const MoveProgress& progress();

 private:
  MovableExperts* experts_;
  ChecksummedSource source_;
  MovableLayers layers_;
  bool is_own_move_ = false;
  MoveProgress progress_;
  std::future<void> loading_;
};

}  // namespace moraine
