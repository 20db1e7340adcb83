#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "base/pages.h"
#include "base/thread_pool.h"
#include "device/cpu/stage.h"

namespace moraine::cpu {

// Takes the pool through a list of stages on one wake-up, without barriers: whoever finishes the last task
// of a stage opens the next. Each thread gets a contiguous share of the tasks, so that it streams through
// memory, and then takes from the far end of the others' shares.
class StageRunner {
 public:
  StageRunner(ThreadPool& pool, int64_t scratch_floats);

  void run(std::span<const std::unique_ptr<Stage>> stages, RunningStep& step);

 private:
  using Clock = std::chrono::steady_clock;

  // Aligned so that it can be swapped whole.
  struct alignas(8) Tasks : Range {};

  struct alignas(kLineBytes) Share {
    std::atomic<Tasks> tasks;
  };

  void work(int thread);
  Range claim(int thread);
  void open_next_stage(int thread);
  int prepare_stage();
  void close_stage();
  float* scratch(int thread) const;

  ThreadPool& pool_;
  int64_t scratch_bytes_;
  Pages scratch_;
  std::vector<Share> shares_;

  // Written only while no task is open.
  RunningStep* step_ = nullptr;
  std::exception_ptr failure_;
  Stage* stage_ = nullptr;
  std::span<const std::unique_ptr<Stage>> later_stages_;
  Clock::time_point opened_at_;

  alignas(kLineBytes) std::atomic<int> num_unfinished_ = 0;
  alignas(kLineBytes) std::atomic<uint32_t> num_openings_ = 0;
  std::atomic<bool> finished_ = false;
  std::atomic<int> most_at_once_ = 1;  // of the open stage
};

}  // namespace moraine::cpu
