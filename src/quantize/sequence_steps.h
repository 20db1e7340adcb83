#pragma once

#include <span>
#include <vector>

#include "graph/device.h"

namespace moraine {

// Steps that take one sequence at a time through a program, with an output for every token.
class SequenceSteps {
 public:
  SequenceSteps(int max_length, int max_step_tokens);

  Capacity capacity(Element cache_element) const;

  // The tokens at `positions`, for a program that has seen those before. Valid until the next call.
  Step step(std::span<const Token> sequence, Range positions);

 private:
  static constexpr int kBlockSize = 16;

  int max_step_tokens_;
  std::vector<int> counting_;  // 0, 1, 2, ...: the positions, slots, blocks and rows of a lone sequence
  StepSequence sequence_;
};

}  // namespace moraine
