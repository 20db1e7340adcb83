#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "device/ascend/queue.h"
#include "device/device.h"

namespace moraine::ascend {

// Counts the tokens of each expert on the host, which knows what is padding. A replica's first rank counts
// its own tokens, for all experts.
class ExpertLoads {
 public:
  explicit ExpertLoads(Queue& queue) : queue_(queue) {}

  // Returns what queues a layer's chosen experts for the next add_step().
  std::function<void(const View& experts)> watch(int layer, const ValueType& routes, int most_rows);

  // Once the NPU is done with a step of so many rows.
  void add_step(int num_tokens, int num_outputs);

  const std::vector<ExpertLoad>& totals() const { return totals_; }

 private:
  Queue& queue_;
  std::vector<std::pair<ValueType, Memory>> choices_;
  std::vector<ExpertLoad> totals_;
};

}  // namespace moraine::ascend
