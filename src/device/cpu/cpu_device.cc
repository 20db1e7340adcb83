#include "device/cpu/cpu_device.h"

#include "base/error.h"
#include "base/machine.h"
#include "device/cpu/expert_runner.h"
#include "device/cpu/program.h"
#include "device/host_memory.h"

namespace moraine::cpu {
namespace {

Recipe in_fastest_formats(Recipe recipe, bool is_exact) {
  if (is_exact) return recipe;
  recipe = with_rounded_blocks(with_int16_encoder(std::move(recipe)));
#ifdef __x86_64__  // NEON needs more instructions for int16 than for floats
  recipe = with_int16_inputs(std::move(recipe));
#endif
  return recipe;
}

class CpuDevice final : public Device {
 public:
  CpuDevice(DeviceSettings settings, const Kernels& kernels)
      : settings_(std::move(settings)), kernels_(kernels) {}

  std::string name() const override { return std::string(kernels_.name); }

  void require_kernels(const Graph& graph) const override {
    for (const Node& node : graph.nodes) {
      if (!has_kernel(node.op)) {
        throw Error("the op {} has no CPU kernel", traits_of(node.op).name);
      }
    }
  }

  int64_t usable_bytes() const override {
    return std::max<int64_t>(available_memory_bytes() / settings_.num_local_ranks - kProcessBytes, 0);
  }

  int64_t working_bytes(const Graph& graph, const Capacity& capacity) const override {
    return estimate_activation_bytes(graph, capacity);
  }

  void map_weights(WeightFiles& files, const Residency& residency) override {
    mapping_ = {&files, residency};
  }

  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity,
                                const Program* lender) override {
    require_kernels(graph);
    return std::make_unique<CpuProgram>(graph, capacity, kernels_, settings_, mapping_,
                                        static_cast<const CpuProgram*>(lender));
  }

  std::unique_ptr<HostExperts> load_experts(const Graph& experts, int max_tokens) override {
    Graph graph = experts;
    const Recipe recipe = settings_.is_exact ? as_stored : with_rounded_blocks(as_stored);
    for (Matrix& matrix : graph.matrices) matrix = recipe({matrix}, MatrixRole::expert_input)[0];
    return std::make_unique<ExpertRunner>(std::move(graph), max_tokens, kernels_, settings_.pool, mapping_);
  }

 private:
  DeviceSettings settings_;
  const Kernels& kernels_;
  WeightMapping mapping_;
};

}  // namespace

std::unique_ptr<Device> open_device(const DeviceSettings& settings, const Kernels& kernels) {
  return std::make_unique<CpuDevice>(settings, kernels);
}

extern const DeviceType type = {.name = "cpu",
                                .platform = "cpu",
                                .rank_noun = "CPU rank",
                                .memory_owner = "this machine's",
                                .has_integer_attention = true,
                                .adapt_recipe = in_fastest_formats,
                                .lowering = [](bool /*is_exact*/) { return Lowering(); },
                                .open =
                                    [](const DeviceSettings& settings) {
                                      return open_device(settings,
                                                         kernels_named(settings.options.instruction_set));
                                    }};

}  // namespace moraine::cpu
