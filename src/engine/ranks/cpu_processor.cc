#include "base/machine.h"
#include "device/cpu/cpu_device.h"
#include "engine/ranks/processor.h"

namespace moraine {
namespace {

class CpuProcessor final : public Processor {
 public:
  explicit CpuProcessor(const Setting& setting)
      : options_(setting.options),
        kernels_(cpu::kernels_named(options_.instruction_set)),
        memory_bytes_(available_memory_bytes() / setting.num_local_ranks),
        device_(setting.pool, kernels_, options_.profile, setting.ranks) {}

  std::string name() const override { return std::string(kernels_.name); }

  CacheRoom room_for(const Model& model) const override { return cache_room(model, options_, memory_bytes_); }

  void load(const std::function<void(Device&)>& load_programs) override { load_programs(device_); }

  void start(Plan& plan, Step step, std::span<const int> hidden_rows,
             std::span<const Question> /*questions*/) override {
    // Copied, since a draft's own pass overwrites those of the draft before.
    hidden_states_.clear();
    for (const int row : hidden_rows) {
      hidden_states_.insert(hidden_states_.end(), results_[1][row].begin(), results_[1][row].end());
    }
    step.input = hidden_states_;
    results_ = plan.run(step);
  }

  void finish(std::span<Answer> /*answers*/) override {}

  ResultRows logits(std::span<const int> /*rows*/) override { return results_[0]; }

 private:
  const EngineOptions& options_;
  const cpu::Kernels& kernels_;
  int64_t memory_bytes_;
  CpuDevice device_;
  std::span<const ResultRows> results_;
  std::vector<float> hidden_states_;
};

}  // namespace

std::unique_ptr<Processor> make_cpu_processor(const Processor::Setting& setting) {
  return std::make_unique<CpuProcessor>(setting);
}

}  // namespace moraine
