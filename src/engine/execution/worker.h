#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "comm/rank_range.h"
#include "comm/world.h"
#include "engine/balancing/expert_mover.h"
#include "engine/execution/encoder_cache.h"
#include "engine/execution/stage_link.h"
#include "engine/execution/worker_io.h"
#include "engine/weights/source.h"

namespace moraine {

// One rank's part in running one model: its shard on a device, and the sampling of its replica's rows.
class Worker {
 public:
  // `world` is null if there is no other rank.
  Worker(Model shard, const OpenModel& open, World* world);

  // Answers any call but a pass. OpenModel is the one that this worker was made from.
  WorkerOutput execute(const WorkerCall& call);

  // A pass. An asynchronous device runs it between these two, and the CPU within start().
  void start(const WorkerInput& input);
  PassOutput finish(const WorkerInput& input);

  // Throws an Error for an image that a step could not encode. May be called from any thread.
  void check(const Image& image) const;

  const Model& model() const { return model_; }
  const Device& device() const { return *device_; }
  ThreadPool& pool() { return pool_; }
  ChecksummedSource& source() { return source_; }  // if weights or prefixes are kept on disk

  // Of the last pass, on a replica's first rank.
  ResultRows logits() { return plan_->fetch_all(ports::kLogits); }
  ResultRows hidden_states() { return plan_->fetch_all(ports::kHiddenStates); }

 private:
  struct LoadedGraph {
    const Graph& graph;
    std::unique_ptr<Program> program;
    std::map<int, std::unique_ptr<Plan>> captured;  // by size
  };

  ShardInfo plan_shard();
  void load(const LoadModel& load);
  void open_host(const MemoryPlan& memory);
  void map_weights();
  std::vector<std::byte> transfer(const TransferBlock& transfer);
  void join_ranks(World& world, std::optional<int> ranks_per_node);
  bool reads_images() const { return !model_.stage || model_.stage->reads_images; }
  bool samples() const { return is_leader() && (!link_ || link_->is_last()); }
  bool is_leader() const { return !ranks_ || ranks_->tensor_rank() == 0; }
  std::vector<Binding> bind(const WorkerInput& input, const Graph& graph);
  std::vector<SampleResult> sample(std::span<const SampleRequest> requests, std::span<const Token> drawn);
  Counters counters() const;

  Model model_;
  const EngineOptions options_;
  const std::optional<ImageSettings> image_settings_;
  std::optional<RankRange> stage_ranks_;  // with several pipeline stages, like the next
  std::optional<StageLink> link_;
  std::optional<Ranks> ranks_;  // of its stage, if that has others
  ThreadPool pool_;
  std::vector<Sampler> samplers_;  // one for each thread

  ChecksummedSource source_{model_.source};
  WeightPlacement placement_;                  // of the weights in the host's memory
  std::unique_ptr<WeightFiles> weight_files_;  // null if the weights are read into memory
  std::optional<ThreadPool> host_pool_;        // as pool_ is busy while a step runs
  std::unique_ptr<Device> host_;               // if it runs experts for the device
  std::unique_ptr<Device> device_;
  Capacity capacity_;
  std::vector<LoadedGraph> graphs_;  // by Pass
  std::optional<EncoderCache> encoder_;
  std::optional<ExpertMover> mover_;

  // Of the last pass.
  Plan* plan_ = nullptr;
  Plan* plan_with_states_ = nullptr;  // that WorkerInput::hidden_rows refer to
  std::vector<DrawRequest> draws_;
  std::vector<std::vector<int>> rows_of_tokens_;  // by named input
};

}  // namespace moraine
