#include "device/cpu/stage_runner.h"

#include <gtest/gtest.h>

#include <random>

namespace moraine::cpu {
namespace {

// Counts the runs of each task, and those that came before the stage before was done.
class CountingStage final : public Stage {
 public:
  CountingStage(int num_tasks, int at_once, const CountingStage* before)
      : runs_(num_tasks), at_once_(at_once), before_(before) {}

  int prepare(RunningStep& /*step*/) override { return static_cast<int>(runs_.size()); }
  int most_tasks_at_once() const override { return at_once_; }

  void run(const RunningStep& /*step*/, int task, float* /*scratch*/) const override {
    if (before_ != nullptr && !before_->ran_each_task_once()) ++num_early;
    if (task % 7 == 0) std::this_thread::yield();  // so that others take from this thread's share
    ++runs_[task];
  }

  bool ran_each_task_once() const {
    return std::ranges::all_of(runs_, [](const std::atomic<int>& count) { return count == 1; });
  }

  mutable std::atomic<int> num_early = 0;

 private:
  mutable std::vector<std::atomic<int>> runs_;
  int at_once_;
  const CountingStage* before_;
};

TEST(StageRunner, RunsEachTaskOnceAndAfterTheStageBefore) {
  std::mt19937 random(1);
  for (const int num_threads : {1, 2, 5}) {
    ThreadPool pool(num_threads);
    StageRunner runner(pool, 1);
    std::vector<std::unique_ptr<Stage>> stages;
    std::vector<const CountingStage*> counts;
    for (int i = 0; i < 60; ++i) {
      auto stage = std::make_unique<CountingStage>(random() % (i % 2 == 0 ? 4 : 150), 1 + random() % 9,
                                                   counts.empty() ? nullptr : counts.back());
      counts.push_back(stage.get());
      stages.push_back(std::move(stage));
    }
    RunningStep step;
    runner.run(stages, step);
    for (const CountingStage* stage : counts) {
      EXPECT_TRUE(stage->ran_each_task_once()) << num_threads;
      EXPECT_EQ(stage->num_early, 0) << num_threads;
    }
  }
}

}  // namespace
}  // namespace moraine::cpu
