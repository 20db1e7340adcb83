#include "server/stall_detector.h"

namespace moraine {

void StallDetector::observe(const EngineStats& stats) {
  const bool has_work = stats.num_running + stats.num_waiting > 0;
  if (!has_work || stats.num_step_tokens != last_.num_step_tokens) {
    num_step_tokens_ = stats.num_step_tokens - last_.num_step_tokens;
    encodes_image_ = false;
    num_beats_in_step_ = 0;
  } else {
    ++num_beats_in_step_;
  }
  encodes_image_ = encodes_image_ || stats.num_encoded_images != last_.num_encoded_images;
  num_beats_asleep_ = has_work && stats.thread_time == last_.thread_time ? num_beats_asleep_ + 1 : 0;
  last_ = stats;
}

bool StallDetector::is_stalled() const {
  const int64_t num_beats_allowed = kBeatsPerTimeout * (1 + num_step_tokens_ / kTokensPerTimeout);
  return num_beats_asleep_ >= kBeatsPerTimeout ||
         (!encodes_image_ && num_beats_in_step_ >= num_beats_allowed);
}

}  // namespace moraine
