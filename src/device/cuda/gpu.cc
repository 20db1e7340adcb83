#include "device/cuda/gpu.h"

#include "device/cuda/coverage.h"
#include "device/cuda/program.h"

namespace moraine::cuda {
namespace {

class Gpu final : public Device {
 public:
  explicit Gpu(const DeviceSettings& settings) : resources_(settings) {}

  std::string name() const override { return resources_.context.name(); }

  int64_t usable_bytes() const override {
    resources_.context.enter();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking about memory");
    return usable_share(static_cast<int64_t>(total), static_cast<int64_t>(free),
                        resources_.settings.options.memory_utilization);
  }

  void require_kernels(const Graph& graph) const override {
    if (const std::optional<std::string> missing = coverage::find_missing_kernel(graph)) {
      throw Error("{}; use --device cpu", *missing);
    }
    for (const StateSpec& spec : graph.states) {
      if (shared_bytes_of(delta_rule_of(spec)) <= resources_.context.queue().max_shared_bytes) continue;
      throw Error("a recurrent state of {} x {} does not fit the shared memory of {}; use --device cpu",
                  spec.key_dim, spec.value_dim, name());
    }
  }

  int64_t working_bytes(const Graph& whole, const Capacity& capacity) const override {
    const DeviceSettings& settings = resources_.settings;
    const Extent most = resources_.largest_extent(capacity);
    const Graph graph = without_host_experts(whole);
    int64_t bytes = Arena::bytes_for(graph, make_tasks(graph, settings.is_exact), most);
    if (settings.options.host_experts.copy_bytes != 0) {
      bytes += ExpertProgram::working_bytes(whole, most, settings.is_exact);
    }
    for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
      if (!graph.borrowed.contains(id)) bytes += stored_bytes(graph.matrices[id]);
    }
    return bytes - weight_bytes(graph) + StepBuffer::input_bytes(graph, capacity) +
           StateStore::spare_bytes(graph, capacity);
  }

  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity,
                                const Program* lender) override {
    return failing_all_ranks(resources_.settings.ranks, [&] {
      require_kernels(graph);
      resources_.context.enter();
      if (resources_.links) resources_.links->connect();
      return std::make_unique<CudaProgram>(resources_, graph, capacity,
                                           static_cast<const CudaProgram*>(lender));
    });
  }

  void work_beside(const ExpertHost& host) override { resources_.host.emplace(host); }

 private:
  Resources resources_;
};

}  // namespace

std::unique_ptr<Device> open_gpu(const DeviceSettings& settings) { return std::make_unique<Gpu>(settings); }

}  // namespace moraine::cuda
