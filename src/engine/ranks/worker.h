#pragma once

#include <climits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "comm/world.h"
#include "device/cuda/gpu.h"
#include "engine/ranks/orders.h"
#include "engine/ranks/picture_store.h"
#include "engine/ranks/runner.h"
#include "models/model.h"

namespace moraine {

// One rank's part in running one model: its shard, its cache, and the sampling of its group's rows.
class Worker {
 public:
  // `world` is null if there is no other rank.
  Worker(Model shard, const OpenOrder& order, World* world);

  Report describe();
  void load(const LoadOrder& order);

  // A GPU runs the step between these two, and a CPU within the first.
  void start(const StepOrder& order);
  Report finish(const StepOrder& order);

  const Model& model() const { return model_; }
  bool encodes_pictures() const { return picture_settings_.has_value(); }
  std::string processor_name() const { return gpu_ ? gpu_->name() : std::string(kernels_.name); }
  ThreadPool& pool() { return pool_; }
  std::map<std::string, double> op_seconds() const;

  // Of the last pass, on a group's first rank.
  const ResultRows& logits();

 private:
  void load_on(Device& device, const LoadOrder& order);
  std::span<const float> hidden_states(std::span<const int> rows);
  std::vector<Answer> answers_of_gpu(std::span<const Question> questions);
  std::vector<Answer> answer(std::span<const Question> questions);
  RankCounters counters() const;

  const Model model_;
  const EngineOptions options_;
  const std::optional<PictureSettings> picture_settings_;
  const cpu::Kernels& kernels_;
  std::optional<Ranks> ranks_;
  bool is_leader_ = true;
  int64_t memory_bytes_;
  ThreadPool pool_;
  std::vector<Sampler> samplers_;  // one for each thread

  std::unique_ptr<cuda::Gpu> gpu_;  // null on the CPU
  int max_picture_tokens_ = INT_MAX;
  std::vector<Runner> runners_;  // by Pass
  std::optional<PictureStore> pictures_;
  std::span<const ResultRows> results_;
  ResultRows logits_;
  int num_outputs_ = 0;
  std::vector<float> hidden_states_;
  std::vector<cuda::DrawRequest> gpu_draws_;
};

}  // namespace moraine
