#pragma once

#include <map>
#include <memory>
#include <optional>

#include "device/cuda/exchanges.h"
#include "device/cuda/host_layers.h"
#include "device/cuda/stage.h"
#include "device/cuda/step_buffer.h"
#include "device/device.h"

namespace moraine::cuda {

// What the programs of one GPU share.
struct Resources {
  explicit Resources(const DeviceSettings& settings);

  void wait() { links ? links->wait() : context.wait(); }

  // Of any step within the capacity.
  Extent largest_extent(const Capacity& capacity) const;

  DeviceSettings settings;
  Context context;
  Blas blas;
  std::optional<Links> links;
  std::optional<ExpertHost> host;
};

class CudaProgram;

// Eager, or a CUDA graph for each dispatcher that it meets.
class CudaPlan final : public Plan {
 public:
  CudaPlan(CudaProgram& program, std::optional<Extent> captured) : program_(program), captured_(captured) {}

  void start(const Step& step, std::span<const Binding> inputs, std::span<const DrawRequest> draws) override;
  std::span<const Token> finish() override;
  RowsView result(std::string_view name) const override;
  ResultRows fetch(std::string_view name, std::span<const int> rows) override;

 private:
  struct Replay {
    Context::CapturedGraph graph;
    Traffic traffic;
  };

  void launch_or_replay(const Step& step);

  CudaProgram& program_;
  std::optional<Extent> captured_;
  std::map<DispatchMethod, Replay> replays_;

  // Of the last step.
  int num_tokens_ = 0;
  int num_outputs_ = 0;
  int num_draws_ = 0;
};

class CudaProgram final : public Program {
 public:
  CudaProgram(Resources& resources, const Graph& graph, const Capacity& capacity, const CudaProgram* lender);

  Plan& eager() override { return eager_; }
  std::unique_ptr<Plan> capture(int num_tokens) override;
  void export_block(int group, int block, std::span<std::byte> bytes) override;
  void import_block(int group, int block, std::span<const std::byte> bytes) override;
  const Counters& counters() const override { return counters_; }

 private:
  friend class CudaPlan;

  void make_stages(const Graph& whole);
  void add_stage(const std::string& name, Stage stage);
  void end_step();
  bool dispatches() const { return exchanges_ && exchanges_->has_experts(); }

  // Returns what it sends to other ranks.
  Traffic launch(Extent extent);

  Resources& resources_;
  const Graph graph_;  // without the host's experts
  Capacity capacity_;
  Tasks tasks_;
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
  Memory drawn_;
  Memory drawn_on_host_;
  Counters counters_;
  std::optional<HostLayers> host_layers_;
};

}  // namespace moraine::cuda
