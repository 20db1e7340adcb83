#pragma once

#include "device/cpu/stage_runner.h"
#include "device/host_experts.h"

namespace moraine::cpu {

// Experts for an accelerator. Tokens reach them as they reach those of a rank: each with some of its routes.
class ExpertRunner final : public HostExperts {
 public:
  // The graph is from cut_out(), with its matrices as the CPU wants them.
  ExpertRunner(Graph graph, int max_tokens, const Kernels& kernels, ThreadPool& pool,
               const WeightMapping& mapping);

  void begin_step() override { weights_.begin_step(); }
  void run(int index, std::span<const float> x, std::span<const Choice> routes,
           std::span<float> sums) override;

 private:
  struct Layer {
    Buffer x;
    Buffer routes;
    Buffer sums;
    std::vector<StagePtr> stages;
  };

  const Graph graph_;
  WeightStore weights_;
  KvCache no_cache_;
  StateStore no_states_;
  std::optional<Pages> arena_;
  StageRunner runner_;
  std::vector<ExpertLoad> loads_;
  std::vector<Layer> layers_;

  // Of the tokens that have a route here.
  std::vector<int> tokens_;
  std::vector<int> num_routes_;
};

}  // namespace moraine::cpu
