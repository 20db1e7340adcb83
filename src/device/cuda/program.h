#pragma once

#include <map>
#include <memory>
#include <optional>

#include "device/cuda/exchanges.h"
#include "device/cuda/gpu.h"
#include "device/cuda/stage.h"
#include "device/cuda/step_buffer.h"

namespace moraine::cuda {

// What the programs of one GPU share.
struct Resources {
  Resources(const GpuSettings& settings, ThreadPool& pool);

  void wait() { links ? links->wait() : context.wait(); }

  // Of any step within the capacity.
  Extent largest_extent(const Capacity& capacity) const;

  GpuSettings settings;
  ThreadPool& pool;
  Context context;
  Blas blas;
  std::optional<Links> links;
};

class CudaProgram;

// Eager, or a CUDA graph for each dispatcher that it meets.
class CudaPlan final : public Plan {
 public:
  CudaPlan(CudaProgram& program, std::optional<Extent> captured) : program_(program), captured_(captured) {}

  CudaProgram& program() const { return program_; }

  // Returns while the step runs.
  void start(const Step& step, const StepExtras& extras);

  std::span<const ResultRows> run(const Step& step) override;

 private:
  struct Replay {
    Context::CapturedGraph graph;
    Traffic traffic;
  };

  CudaProgram& program_;
  std::optional<Extent> captured_;
  std::map<DispatchMethod, Replay> replays_;
  std::vector<ResultRows> results_;
};

class CudaProgram final : public Program {
 public:
  CudaProgram(Resources& resources, const Graph& graph, const Capacity& capacity, const WeightStore* lender);

  Plan& eager() override { return eager_; }
  std::unique_ptr<Plan> capture(int num_tokens) override;
  std::unique_ptr<Program> load_beside(const Graph& graph) override;
  std::span<const ExpertLoad> expert_loads() const override { return expert_loads_; }
  Traffic dispatch_traffic() const override { return traffic_; }
  std::map<std::string, double> op_seconds() const override { return op_seconds_; }

  // These are on the GPU. There may be no such result.
  const float* result(size_t index) const;
  const DrawRequest* draws() const { return step_.draws(); }

  int result_width(size_t index) const { return graph_.type(graph_.results[index]).width; }

  // Waits for the step.
  void finish();

  // Brings some rows of a result to the host, where each has the same index. The runs ascend.
  ResultRows fetch(size_t index, std::span<const Range> runs);

 private:
  friend class CudaPlan;

  void make_stages();
  bool dispatches() const { return exchanges_ && exchanges_->has_experts(); }

  // Returns what it sends to other ranks.
  Traffic launch(Extent extent);

  Resources& resources_;
  const Graph& graph_;
  Capacity capacity_;
  Lowered lowered_;
  Arena arena_;
  WeightStore weights_;
  StateStore states_;
  StepBuffer step_;
  std::optional<Exchanges> exchanges_;
  std::vector<Stage> stages_;
  CudaPlan eager_;

  std::vector<Memory> fetched_;  // by result
  Memory loads_;
  Memory loads_on_host_;
  std::vector<ExpertLoad> expert_loads_;
  Traffic traffic_;
  std::map<std::string, double> op_seconds_;
};

}  // namespace moraine::cuda
