#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/ranks/orders.h"
#include "graph/device.h"

namespace moraine {

// A program with its captured plans, for the batches that it is ordered to run.
class Runner {
 public:
  Runner(std::unique_ptr<Program> program, std::span<const int> graph_sizes, int block_size);

  Program& program() const { return *program_; }

  Plan& plan_for(const StepOrder& order) const {
    return order.graph_size ? *plans_.at(*order.graph_size) : program_->eager();
  }

  // Without an input or pictures. It is valid until the next call.
  Step step_for(const StepOrder& order);

 private:
  std::unique_ptr<Program> program_;
  int block_size_;
  std::map<int, std::unique_ptr<Plan>> plans_;

  // What a Step points into, kept for their memory.
  std::vector<int> slots_;
  std::vector<StepSequence> sequences_;
};

}  // namespace moraine
