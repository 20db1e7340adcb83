#include "device/cpu/stage_runner.h"

#include <algorithm>
#include <utility>

namespace moraine::cpu {

StageRunner::StageRunner(ThreadPool& pool, int64_t scratch_floats)
    : pool_(pool),
      scratch_bytes_(round_up(scratch_floats * 4, kLineBytes)),
      scratch_(scratch_bytes_ * pool.size(), "the threads' scratch"),
      shares_(pool.size()) {}

void StageRunner::run(std::span<const std::unique_ptr<Stage>> stages, RunningStep& step) {
  step_ = &step;
  later_stages_ = stages;
  finished_ = false;
  open_next_stage(0);
  if (!finished_) pool_.run([this](int thread) { work(thread); });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void StageRunner::work(int thread) {
  while (true) {
    const uint32_t seen = num_openings_;
    if (finished_) return;
    int num_done = 0;
    // A claimed task keeps its stage open, so stage_ holds still.
    for (Range tasks = claim(thread); tasks.size() > 0; tasks = claim(thread)) {
      stage_->run_several(*step_, tasks, scratch(thread));
      num_done += tasks.size();
    }
    if (num_done > 0 && num_unfinished_.fetch_sub(num_done) == num_done) {
      close_stage();
      open_next_stage(thread);
    } else {
      spin_until([&] { return num_openings_ != seen; });
    }
  }
}

// Claims shrink with what is left of a share, so that the threads finish together.
Range StageRunner::claim(int thread) {
  for (size_t distance = 0; distance < shares_.size(); ++distance) {
    std::atomic<Tasks>& share = shares_[(thread + distance) % shares_.size()].tasks;
    for (Tasks tasks = share; tasks.size() > 0;) {
      const int count = std::min(ceil_div(tasks.size(), 4), most_at_once_.load(std::memory_order_relaxed));
      const bool is_own = distance == 0;
      const int cut = is_own ? tasks.begin + count : tasks.end - count;
      const Tasks front{{tasks.begin, cut}};
      const Tasks back{{cut, tasks.end}};
      if (share.compare_exchange_weak(tasks, is_own ? back : front)) return is_own ? front : back;
    }
  }
  return {};
}

void StageRunner::open_next_stage(int thread) {
  while (!later_stages_.empty()) {
    stage_ = later_stages_.front().get();
    later_stages_ = later_stages_.subspan(1);
    if (stage_->seconds != nullptr) opened_at_ = Clock::now();
    const int num_tasks = prepare_stage();
    if (num_tasks > 1) {
      num_unfinished_.store(num_tasks, std::memory_order_relaxed);
      most_at_once_.store(stage_->most_tasks_at_once(), std::memory_order_relaxed);
      for (int owner = 0; owner < pool_.size(); ++owner) {
        const Range tasks = share({0, num_tasks}, owner, pool_.size());
        if (tasks.size() > 0) shares_[owner].tasks.store({tasks}, std::memory_order_release);
      }
      ++num_openings_;
      return;
    }
    if (num_tasks == 1) stage_->run(*step_, 0, scratch(thread));
    close_stage();
  }
  finished_ = true;
  ++num_openings_;
}

// A job of the pool must not throw, so a failure ends the list and waits for run() to return.
int StageRunner::prepare_stage() {
  try {
    return stage_->prepare(*step_);
  } catch (...) {
    failure_ = std::current_exception();
    later_stages_ = {};
    return 0;
  }
}

void StageRunner::close_stage() {
  if (stage_->seconds != nullptr) {
    *stage_->seconds += std::chrono::duration<double>(Clock::now() - opened_at_).count();
  }
}

float* StageRunner::scratch(int thread) const {
  return reinterpret_cast<float*>(scratch_.data() + thread * scratch_bytes_);
}

}  // namespace moraine::cpu
