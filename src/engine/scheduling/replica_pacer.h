#pragma once

#include <algorithm>
#include <chrono>
#include <climits>
#include <cmath>

namespace moraine {

// Replicas step together, so a long prefill on one would stall the decodes of all. While others decode, it
// gets as many rows as keep a step within twice the time of one without a prefill.
class ReplicaPacer {
 public:
  using Seconds = std::chrono::duration<double>;

  // In a pipeline a step's rows show in the time of as many turns as there are stages, and one more.
  explicit ReplicaPacer(int num_stages = 1) : lag_(num_stages > 1 ? num_stages : 0) {}

  // How many rows of prompts the next step may have. Now and then none, to time a step without.
  int next_prompt_rows(bool is_contended) {
    num_steps_ = is_contended ? num_steps_ + 1 : 0;
    if (!is_contended) rows_ = std::min(rows_, kFirstRows);
    return !is_contended ? INT_MAX : is_probe() ? 0 : static_cast<int>(rows_);
  }

  void record_step(Seconds taken) {
    if (num_steps_ == 0) return;
    if (phase() == lag_) {
      usual_ = num_steps_ == lag_ + 1 ? taken : (usual_ + taken) / 2;
    } else if (phase() > 2 * lag_) {
      const double factor =
          std::pow(std::clamp(kAim * usual_ / taken, 0.5, 1.5), 1.0 / static_cast<double>(lag_ + 1));
      rows_ = std::clamp(rows_ * factor, 1.0, kMostRows);
    }
  }

 private:
  static constexpr double kAim = 1.55;  // with room for noise
  static constexpr double kFirstRows = 4;
  static constexpr double kMostRows = 1 << 20;
  static constexpr int kStepsBetweenProbes = 16;

  int64_t phase() const { return (num_steps_ - 1) % (int64_t{kStepsBetweenProbes} * (lag_ + 1)); }
  bool is_probe() const { return phase() <= lag_; }

  int64_t lag_;
  int64_t num_steps_ = 0;  // that were contended, in a row
  double rows_ = kFirstRows;
  Seconds usual_{};
};

}  // namespace moraine
