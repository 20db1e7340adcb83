#pragma once

#include "device/cpu/exchange_stage.h"
#include "device/cpu/stage_runner.h"

namespace moraine::cpu {

class CpuProgram final : public Program {
 public:
  CpuProgram(const Graph& graph, const Capacity& capacity, const Kernels& kernels,
             const DeviceSettings& settings, const WeightMapping& mapping, const CpuProgram* lender);

  Plan& eager() override { return *eager_; }
  std::unique_ptr<Plan> capture(int num_tokens) override { return compile(num_tokens, /*is_whole=*/true); }
  void export_block(int group, int block, std::span<std::byte> bytes) override;
  void import_block(int group, int block, std::span<const std::byte> bytes) override;
  const Counters& counters() const override { return counters_; }
  MovableExperts* movable_experts() override { return weights_.slots(); }

 private:
  class CpuPlan;

  std::unique_ptr<Plan> compile(int num_tokens, bool is_whole);
  Range stages_before_attention(int layer) const;  // of an encoder, since the one before
  BoundInputs bind(const Step& step, std::span<const Binding> bindings);

  const Graph& graph_;
  Capacity capacity_;
  const Kernels& kernels_;
  bool profile_;
  Counters counters_;

  WeightStore weights_;
  KvCache cache_;
  StateStore states_;
  std::vector<Range> stages_;
  Activations activations_;
  Pages arena_;
  Pages shared_scratch_;
  std::array<std::vector<std::byte>, kMaxInputs> copied_inputs_;
  StageRunner runner_;
  std::unique_ptr<Exchanges> exchanges_;
  std::unique_ptr<Plan> eager_;
};

}  // namespace moraine::cpu
