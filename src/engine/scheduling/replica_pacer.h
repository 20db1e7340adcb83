#pragma once

#include <algorithm>
#include <chrono>
#include <climits>

namespace moraine {

// Replicas step together, so one's long prompt would hold up the streams of all. While others have streams,
// it gets as many rows as keep a step within twice the time of one without a prompt.
class ReplicaPacer {
 public:
  using Seconds = std::chrono::duration<double>;

  // How many rows of prompts the next step may have. Now and then none, which shows the usual time.
  int next_prompt_rows(bool is_contended) {
    num_steps_ = is_contended ? num_steps_ + 1 : 0;
    if (!is_contended) rows_ = std::min(rows_, kFirstRows);
    return !is_contended ? INT_MAX : is_probe() ? 0 : static_cast<int>(rows_);
  }

  void record_step(Seconds taken) {
    if (num_steps_ == 0) return;
    if (is_probe()) {
      usual_ = num_steps_ == 1 ? taken : (usual_ + taken) / 2;
    } else {
      rows_ = std::clamp(rows_ * std::clamp(kAim * usual_ / taken, 0.5, 1.5), 1.0, kMostRows);
    }
  }

 private:
  static constexpr double kAim = 1.55;  // with room for noise
  static constexpr double kFirstRows = 4;
  static constexpr double kMostRows = 1 << 20;
  static constexpr int kStepsBetweenProbes = 16;

  bool is_probe() const { return num_steps_ % kStepsBetweenProbes == 1; }

  int64_t num_steps_ = 0;  // that were contended, in a row
  double rows_ = kFirstRows;
  Seconds usual_{};
};

}  // namespace moraine
