#pragma once

#include <memory>
#include <span>

#include "engine/execution/executor.h"
#include "engine/scheduling/scheduled_step.h"

namespace moraine {

// Guesses how sequences go on, for the next step to check. A wrong guess costs only time.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // After each step, with the batch of each replica, once their sequences have advanced.
  virtual Drafts draft(std::span<const Batch> batches) = 0;

 protected:
  // How many drafts the next step has a use for, as it draws one token more than it accepts.
  static int max_drafts(const Chunk& chunk) {
    const Sequence& sequence = *chunk.sequence;
    const bool is_decoding = sequence.num_generated() > 0 && chunk.positions.end >= sequence.num_tokens() - 1;
    return is_decoding ? std::max(sequence.num_tokens_left() - 1, 0) : 0;
  }
};

// From what followed the sequence's last tokens where they stood before.
std::unique_ptr<Drafter> make_ngram_drafter(const Speculation& settings);

// From the checkpoint's multi-token prediction head.
std::unique_ptr<Drafter> make_mtp_drafter(const Speculation& settings, Executor& executor);

}  // namespace moraine
