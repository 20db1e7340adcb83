#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/ranks/crew.h"
#include "engine/scheduling/scheduler.h"

namespace moraine {

// A group's part in a step.
struct GroupStep {
  Scheduler& scheduler;
  std::span<const Chunk> chunks;
};

// Guesses how sequences go on, for the next step to check. A wrong guess costs only time.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // After a step has moved its sequences on, and before those that have finished leave. Fills
  // Sequence::drafts, to Sequence::max_drafts() at most.
  virtual void draft(std::span<const GroupStep> groups) = 0;
};

// From what followed the sequence's last tokens where they stood before.
std::unique_ptr<Drafter> make_ngram_drafter(const Speculation& settings, int max_model_len);

// From the checkpoint's multi-token prediction head.
std::unique_ptr<Drafter> make_mtp_drafter(const Speculation& settings, Crew& crew);

}  // namespace moraine
