#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/deployment.h"
#include "engine/ranks/picture_rows.h"
#include "engine/ranks/worker.h"
#include "engine/stats.h"
#include "engine/step_rules.h"

namespace moraine {

// A model loaded on all ranks, as the front commands it. The front is the first rank of group 0 too.
class Crew {
 public:
  // Starts or joins the ranks, unless it is given them. `model_number` counts the crews of one world. What
  // the front can tell to be impossible is refused before any rank starts.
  Crew(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world = nullptr,
       int model_number = 0);

  // Runs a batch on each data-parallel group, all in step, and returns each group's answers. Any failure on
  // several ranks is a RankFailure.
  std::vector<std::vector<Answer>> run(Pass pass, std::vector<Batch> batches);

  // The same in two halves, between which GPUs are at work.
  void start(Pass pass, std::vector<Batch> batches);
  std::vector<std::vector<Answer>> finish();

  const Deployment& deployment() const { return deployment_; }
  const std::shared_ptr<World>& world() const { return world_; }  // null with one rank
  Worker& own_worker() const { return *worker_; }

  // May be called from any thread.
  CrewStats stats() const;

 private:
  void open(const Checkpoint& checkpoint, EngineOptions options, Model own_shard);
  void log_layout(const OpenOrder& order, std::span<const Report> shards) const;

  // The front does its own part between giving the orders and taking the reports, which are by rank.
  std::vector<Report> start_all(const Order& order, const std::function<Report()>& own_part);
  void give(const Order& order, Range ranks);
  Report take_report(int rank);
  void count(const StepOrder& order, int num_new_pictures);
  void start_in_step(std::vector<Batch>& batches);
  std::vector<std::vector<Answer>> take_answers();
  [[noreturn]] void give_up_step(const std::exception& error);  // which is being handled

  Layout layout_;
  int model_number_;
  StepRules rules_;
  std::shared_ptr<World> world_;
  std::unique_ptr<Worker> worker_;
  Deployment deployment_;
  std::vector<EncodedPictures> pictures_;  // by group
  std::vector<std::byte> message_;

  // Of the step under way.
  Order step_;                   // with the batch of the first group
  std::vector<int> busy_ranks_;  // descending

  mutable std::mutex stats_mutex_;
  CrewStats stats_;
  std::vector<RankCounters> counters_;  // by rank
};

}  // namespace moraine
