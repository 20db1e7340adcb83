#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "engine/drafting/draft_price.h"
#include "engine/execution/executor.h"
#include "engine/scheduling/scheduled_step.h"

namespace moraine {

// Guesses how sequences go on, for the next step to check. A wrong guess costs only time, so a draft is made
// only if its chance is worth its price.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // After each step, with the batch of each replica, once their sequences have advanced.
  Drafts draft(std::span<const Batch> batches);

 protected:
  // Until it has been measured. On a CPU one more row costs a fifth to a half of a step.
  static constexpr float kFirstPrice = 0.3F;

  Drafter(const Speculation& settings, float first_price)
      : is_adaptive_(settings.is_adaptive), price_(first_price) {}

  // How many drafts the next step has a use for, as it draws one token more than it accepts.
  static int max_drafts(const Chunk& chunk);

 private:
  using Clock = std::chrono::steady_clock;

  virtual Drafts draft_at(std::span<const Batch> batches, float price) = 0;

  bool is_adaptive_;
  DraftPrice price_;
  Clock::time_point last_round_ended_;
};

// From what followed the sequence's last tokens where they stood before.
std::unique_ptr<Drafter> make_ngram_drafter(const Speculation& settings);

// From the checkpoint's multi-token prediction head.
std::unique_ptr<Drafter> make_mtp_drafter(const Speculation& settings, Executor& executor);

}  // namespace moraine
