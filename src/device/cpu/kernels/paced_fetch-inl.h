#pragma once

#include "device/cpu/kernels/tile-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Prefetches runs of the cache evenly over some work, so that memory is never idle and never holds it up.
// They go four side by side, and whole, which memory serves a quarter faster than one after another.
class PacedFetch {
 public:
  static constexpr int kStreams = 4;

  PacedFetch() = default;
  PacedFetch(std::span<const CacheLayer::Run> runs, int64_t run_bytes, int all_work)
      : set_(runs.data()),
        run_bytes_(run_bytes),
        num_turns_(static_cast<int>(std::ssize(runs) / kStreams * ceil_div(run_bytes, kLineBytes))),
        all_work_(all_work) {}

  // The calls add up to `all_work` at most.
  MORAINE_INLINE void after_work(int work) {
    for (credit_ += int64_t{work} * num_turns_; credit_ >= all_work_; credit_ -= all_work_) {
      MORAINE_UNROLL
      for (int i = 0; i < kStreams; ++i) __builtin_prefetch(set_[i].keys + offset_, 0, kIntoL2);
      offset_ += kLineBytes;
      if (offset_ >= run_bytes_) {
        offset_ = 0;
        set_ += kStreams;
      }
    }
  }

 private:
  const CacheLayer::Run* set_ = nullptr;
  int64_t offset_ = 0;
  int64_t run_bytes_ = 0;
  int64_t num_turns_ = 0;
  int64_t all_work_ = 0;
  int64_t credit_ = 0;
};

}  // namespace moraine::cpu::MORAINE_ISA
