#include "device/ascend/npu.h"

#include "device/ascend/coverage.h"
#include "device/ascend/program.h"

namespace moraine::ascend {
namespace {

class Npu final : public Device {
 public:
  explicit Npu(const DeviceSettings& settings) : settings_(settings), context_(settings.local_rank) {
    if (settings.platform.value_or(context_.soc()) == context_.soc()) return;
    throw Error("this NPU is an {}, whose platform is {} and not {}; leave out --platform", context_.name(),
                name_of(context_.soc()), name_of(*settings.platform));
  }

  std::string name() const override { return context_.name(); }

  void require_kernels(const Graph& graph) const override {
    if (const auto missing = find_missing_kernel(graph, context_.soc())) {
      throw Error("{}; use --device cpu", *missing);
    }
  }

  int64_t usable_bytes() const override {
    const auto [free, total] = context_.memory();
    return usable_share(total, free, settings_.options.memory_utilization);
  }

  int64_t working_bytes(const Graph& graph, const Capacity& capacity) const override {
    return ascend::working_bytes(graph, capacity);
  }

  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity,
                                const Program* lender) override {
    return failing_all_ranks(settings_.ranks, [&] {
      require_kernels(graph);
      context_.enter();
      if (settings_.ranks != nullptr) {
        links_.connect(*settings_.ranks, capacity, dispatches(graph));
      }
      return std::make_unique<AscendProgram>(context_, settings_, links_, graph, capacity,
                                             static_cast<const AscendProgram*>(lender));
    });
  }

 private:
  DeviceSettings settings_;
  Context context_;
  Links links_;
};

}  // namespace

std::unique_ptr<Device> open_npu(const DeviceSettings& settings) { return std::make_unique<Npu>(settings); }

}  // namespace moraine::ascend
