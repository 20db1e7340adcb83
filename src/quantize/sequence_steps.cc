#include "quantize/sequence_steps.h"

#include <numeric>

namespace moraine {

SequenceSteps::SequenceSteps(int max_length, int max_step_tokens)
    : max_step_tokens_(max_step_tokens), counting_(max_length) {
  std::iota(counting_.begin(), counting_.end(), 0);
}

Capacity SequenceSteps::capacity(Element cache_element) const {
  return {.num_tokens = max_step_tokens_,
          .num_outputs = max_step_tokens_,
          .num_blocks = ceil_div(static_cast<int>(counting_.size()), kBlockSize),
          .block_size = kBlockSize,
          .cache_element = cache_element};
}

Step SequenceSteps::step(std::span<const Token> sequence, Range positions) {
  const std::span<const int> counting = counting_;
  sequence_ = {.rows = {0, positions.size()}, .blocks = counting.first(ceil_div(positions.end, kBlockSize))};
  return {.tokens = sequence.subspan(positions.begin, positions.size()),
          .positions = counting.subspan(positions.begin, positions.size()),
          .slots = counting.subspan(positions.begin, positions.size()),
          .sequences = {&sequence_, 1},
          .output_rows = counting.first(positions.size())};
}

}  // namespace moraine
