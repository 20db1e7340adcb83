#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/scheduler.h"
#include "graph/device.h"

namespace moraine {

// Turns chunks into a step, and runs it on the smallest captured plan that holds it.
class Runner {
 public:
  Runner(Program& program, std::span<const int> capture_sizes, int block_size);

  // The logits of each chunk's output positions, in order.
  ResultRows run(std::span<const Chunk> chunks);

  const std::map<int, int64_t>& num_replays() const { return num_replays_; }
  int64_t num_eager_steps() const { return num_eager_steps_; }

 private:
  Step describe(std::span<const Chunk> chunks);

  Program& program_;
  int block_size_;
  std::map<int, std::unique_ptr<Plan>> plans_;
  std::map<int, int64_t> num_replays_;
  int64_t num_eager_steps_ = 0;

  // What a Step points into, kept for their memory.
  std::vector<Token> tokens_;
  std::vector<int> positions_;
  std::vector<int> slots_;
  std::vector<StepSequence> sequences_;
  std::vector<int> output_rows_;
};

}  // namespace moraine
