#pragma once

#include <chrono>
#include <cstdint>

#include "engine/stats.h"

namespace moraine {

// Tells an engine that is stuck from one in a long step, by looking at its stats once in every beat. Time is
// counted in beats, so that a process which was held up as a whole raises no alarm.
//
// An engine with work is stuck if its thread has not run for the timeout. A thread may also spin for ever, so
// a step gets the timeout and as much again for every 16 tokens. One that encodes an image has no such
// bound: its cost grows with the square of the image's area.
class StallDetector {
 public:
  static constexpr int kBeatsPerTimeout = 20;

  explicit StallDetector(std::chrono::milliseconds timeout) : timeout_(timeout) {}

  std::chrono::milliseconds beat() const { return timeout_ / kBeatsPerTimeout; }

  void observe(const EngineStats& stats);
  bool is_stalled() const;

 private:
  static constexpr int kTokensPerTimeout = 16;

  std::chrono::milliseconds timeout_;
  EngineStats last_;
  int64_t num_step_tokens_ = 0;  // at most: all that were scheduled in the beat when the step began
  bool encodes_image_ = false;
  int64_t num_beats_in_step_ = 0;
  int64_t num_beats_asleep_ = 0;
};

}  // namespace moraine
