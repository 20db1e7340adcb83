#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "device/ascend/stages/stage.h"
#include "device/device.h"

namespace moraine::ascend {

class AscendProgram;

class AscendPlan final : public Plan {
 public:
  // Eager without a size.
  AscendPlan(AscendProgram& program, std::optional<int> size);

  void start(const Step& step, std::span<const Binding> inputs, std::span<const DrawRequest> draws) override;
  std::span<const Token> finish() override;
  RowsView result(std::string_view name) const override;
  ResultRows fetch(std::string_view name, std::span<const int> rows) override;

 private:
  AscendProgram& program_;
  int size_ = 0;
  std::optional<Recording> recording_;
  int num_tokens_ = 0;  // of the latest step
  int num_outputs_ = 0;
};

class AscendProgram final : public Program {
 public:
  AscendProgram(const Context& context, const DeviceSettings& settings, const Links& links,
                const Graph& graph, const Capacity& capacity, const AscendProgram* lender);
  ~AscendProgram() override;

  Plan& eager() override { return eager_; }
  std::unique_ptr<Plan> capture(int num_tokens) override;
  void export_block(int group, int block, std::span<std::byte> bytes) override;
  void import_block(int group, int block, std::span<const std::byte> bytes) override;
  const Counters& counters() const override { return counters_; }

 private:
  friend AscendPlan;

  // Sends what the host knows of a step. `size` is that of a captured plan, or 0.
  void begin(const Step& step, std::span<const Binding> inputs, int size);
  void launch();
  void wait();

  struct Fetched {
    Memory pinned;
    std::vector<float> floats;
  };

  const Context& context_;
  ThreadPool& pool_;
  const bool is_profiled_;
  const bool dispatches_;
  Workbench at_;
  std::vector<std::pair<const Node*, Stage>> stages_;
  std::set<DispatchMethod> warmed_up_;
  std::map<Value, Fetched> fetched_;
  Counters counters_;
  AscendPlan eager_;
};

}  // namespace moraine::ascend
