#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/ranks/orders.h"
#include "graph/device.h"

namespace moraine {

// A program with its captured plans, which runs the batches that it is ordered to.
class Runner {
 public:
  Runner(std::unique_ptr<Program> program, std::span<const int> graph_sizes, int block_size);

  Program& program() const { return *program_; }

  // `input` has a row for each token, for a graph that takes any.
  std::span<const ResultRows> run(const StepOrder& order, std::span<const float> input,
                                  std::span<const float* const> picture_rows);

 private:
  std::unique_ptr<Program> program_;
  int block_size_;
  std::map<int, std::unique_ptr<Plan>> plans_;

  // What a Step points into, kept for their memory.
  std::vector<int> slots_;
  std::vector<StepSequence> sequences_;
};

}  // namespace moraine
