#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/balancing/expert_balancer.h"
#include "engine/cache/block_file.h"
#include "engine/execution/image_inputs.h"
#include "engine/execution/worker.h"
#include "engine/memory/deployment.h"
#include "engine/stats.h"

namespace moraine {

// Runs a model on all ranks. It lives on rank 0, calls that rank's worker directly, and sends the others
// messages.
class Executor {
 public:
  // Starts or joins the ranks, unless it is given them. `model_number` counts the executors of one world.
  // What rank 0 can tell to be impossible is refused before any other starts.
  Executor(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world = nullptr,
           int model_number = 0);

  // Runs a pass on each replica, all in step, and returns each one's samples. Asynchronous devices are at
  // work between the two. Any failure on several ranks is a RankFailure.
  //
  // A target pass enters the first pipeline stage, and moves each earlier one on by a stage. The samples, and
  // the draft passes after them, are of the one that has reached the last. No inputs stand for a bubble.
  void start(Pass pass, std::vector<WorkerInput> inputs);
  std::vector<std::vector<SampleResult>> finish();

  // These three need all stages to be idle. Each replica that has a part does it, all at once. Fails as a
  // pass does.
  void encode_parts(std::span<const std::optional<EncodePart>> parts);
  EncoderCacheManager& encoder_cache(int replica) { return encoder_caches_[replica]; }

  // A shard has the layers of all stages.
  Shards export_block(int replica, int group, int block);
  void import_block(int replica, int group, int block, Shards shards);
  std::vector<BlockParts> shard_parts(int group) const;  // by tensor rank

  int num_stages() const { return parallel_.num_stages; }
  const Deployment& deployment() const { return deployment_; }
  const std::shared_ptr<World>& world() const { return world_; }  // null with one rank
  Worker& own_worker() const { return *worker_; }

  // Whether that worker has the hidden states of every token in its own memory.
  bool has_states_at_hand() const { return !has_own_memory_ && layout_.data == 1 && num_stages() == 1; }

  // All that decides the last bits of a result, beside the model and the options for its weights and cache.
  // Blocks that outlive this process are keyed by it.
  std::string numerics_key() const;

  // May be called from any thread.
  ExecutorStats stats() const;

 private:
  void open(const Checkpoint& checkpoint, EngineOptions options, Model own_shard);
  Range all_ranks() const { return {0, parallel_.world_size()}; }
  Range ranks_of(int replica, int stage) const {
    return Range{replica, replica + 1} * layout_.tensor + parallel_.first_rank_of(stage);
  }

  void prepare(Pass pass, std::vector<WorkerInput>& inputs);
  bool takes_part(const WorkerInput& input) const;
  std::vector<WorkerInput> advance_pipeline(std::vector<WorkerInput> entering);

  // Rank 0 does its own part, after `prepare`, between sending the call and taking the outputs.
  std::vector<WorkerOutput> call_all(const WorkerCall& call, Range ranks,
                                     const std::function<void()>& prepare = {});
  void send(const WorkerCall& call, Range ranks);
  WorkerOutput receive(int rank);
  void record_pass(int rank, PassOutput output);
  void count(const WorkerInput& input, int num_new_images);
  [[noreturn]] void abort_pass(const std::exception& error);  // from the handler of that error

  ParallelOptions parallel_;
  Layout layout_;  // of a stage
  int model_number_;
  bool has_own_memory_;  // as an accelerator does
  StepRules rules_;
  std::shared_ptr<World> world_;
  std::unique_ptr<Worker> worker_;
  Deployment deployment_;
  std::vector<EncoderCacheManager> encoder_caches_;   // by replica
  std::vector<std::vector<BlockParts>> block_parts_;  // by rank and cache group
  std::vector<std::byte> message_;

  // Of the stages before the last.
  std::deque<std::vector<WorkerInput>> in_flight_;  // by stage
  std::vector<int> pending_ranks_;                  // whose outputs are still to be received

  // Of the pass under way.
  WorkerCall pass_;              // with the input of the first replica
  std::vector<int> busy_ranks_;  // descending

  mutable std::mutex stats_mutex_;
  ExecutorStats stats_;
  std::vector<Counters> counters_;  // by rank

  std::optional<ExpertBalancer> balancer_;  // after the counters, which its destructor reads
};

}  // namespace moraine
