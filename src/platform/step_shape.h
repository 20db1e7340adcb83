#pragma once

#include <numeric>

#include "base/numbers.h"

namespace moraine {

// How large the steps of one replica get. Graph sizes and the MC2 capacity both come from
// aligned(), so the two cannot disagree.
struct StepShape {
  int tensor_ranks = 1;
  int tokens_per_request = 1;  // in a decode step: 1 and the draft tokens
  int max_num_seqs = 1;
  int max_num_batched_tokens = 1;

  // A multiple of this holds whole requests and splits evenly over the tensor ranks.
  int alignment() const { return std::lcm(tensor_ranks, tokens_per_request); }
  int aligned(int tokens) const { return round_up(tokens, alignment()); }
  int aligned_below(int tokens) const { return tokens / alignment() * alignment(); }

  // What holds a decode step of every request that may run at once.
  int full_decode_size() const { return aligned(max_num_seqs * tokens_per_request); }
};

}  // namespace moraine
