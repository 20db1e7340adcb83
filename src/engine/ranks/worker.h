#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "comm/world.h"
#include "engine/ranks/orders.h"
#include "engine/ranks/picture_store.h"
#include "engine/ranks/processor.h"
#include "engine/ranks/runner.h"
#include "models/model.h"

namespace moraine {

// One rank's part in running one model: its shard, its cache, and the sampling of its group's rows.
class Worker {
 public:
  // `world` is null if there is no other rank.
  Worker(Model shard, const OpenOrder& order, World* world);

  Report describe() const;
  void load(const LoadOrder& order);

  // Throws an Error for a picture that a step could not encode. May be called from any thread.
  void check(const Picture& picture) const;

  // A GPU runs the step between these two, and a CPU within the first.
  void start(const StepOrder& order);
  Report finish(const StepOrder& order);

  const Model& model() const { return model_; }
  std::string processor_name() const { return processor_->name(); }
  ThreadPool& pool() { return pool_; }
  std::map<std::string, double> op_seconds() const;

  // Of the last pass, on a group's first rank.
  const ResultRows& logits();

 private:
  std::span<const Question> own_questions(const StepOrder& order) const;
  std::vector<Answer> answer(std::span<const Question> questions);
  RankCounters counters() const;

  const Model model_;
  const EngineOptions options_;
  const std::optional<PictureSettings> picture_settings_;
  std::optional<Ranks> ranks_;
  bool is_leader_ = true;
  ThreadPool pool_;
  std::vector<Sampler> samplers_;  // one for each thread

  std::unique_ptr<Processor> processor_;
  std::vector<Runner> runners_;  // by Pass
  std::optional<PictureStore> pictures_;

  // Of the last pass.
  int num_outputs_ = 0;
  std::vector<int> rows_;  // whose logits are wanted
  ResultRows logits_;
};

}  // namespace moraine
