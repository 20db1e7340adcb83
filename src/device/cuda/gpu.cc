#include "device/cuda/gpu.h"

#include "device/cuda/program.h"

namespace moraine::cuda {
namespace {

// A grid has 65,535 blocks along the outputs, of 16 each.
constexpr int kMostOutputs = 65'535 * 16;

// For what CUDA, cuBLASLt and NCCL take as they go: code, graphs, buffers, and allocations rounded up.
constexpr int kReservedShare = 32;

// Of an op that has a kernel. Null if that does all that the op asks for.
const char* missing_setting(const Op& op) {
  if (const auto* attention = std::get_if<op::Attention>(&op); attention != nullptr && attention->sinks) {
    return "sinks";
  }
  if (const auto* route = std::get_if<op::Route>(&op)) {
    if (route->experts_by_token) return "experts that go by the token";
    if (route->scoring == op::Route::Scoring::sqrt_softplus) return "scores by softplus";
    if (route->expert_scales) return "a scale for each expert";
  }
  if (const auto* delta = std::get_if<op::GatedDelta>(&op)) {
    if (delta->decays_per_head() > 1 || delta->least_log_decay) return "a decay for each channel";
    if (delta->has_sigmoid_gates) return "sigmoid gates";
  }
  return nullptr;
}

class Gpu final : public Device {
 public:
  explicit Gpu(const DeviceSettings& settings) : resources_(settings) {}

  std::string name() const override { return resources_.context.name(); }

  int64_t usable_bytes() const override {
    const double share = resources_.settings.options.memory_utilization;
    resources_.context.enter();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking about memory");
    const auto allowed = static_cast<int64_t>(std::min(share * static_cast<double>(total), 1.0 * free));
    return std::max<int64_t>(allowed - static_cast<int64_t>(total) / kReservedShare, 0);
  }

  void require_kernels(const Graph& graph) const override {
    for (const Node& node : graph.nodes) {
      if (!has_kernel(node.op)) {
        throw Error("the op {} has no CUDA kernel; use --device cpu", traits_of(node.op).name);
      }
      if (const char* setting = missing_setting(node.op)) {
        throw Error("the op {} has no CUDA kernel for {}; use --device cpu", traits_of(node.op).name,
                    setting);
      }
    }
    for (const Matrix& matrix : graph.matrices) {
      const MatrixFormat& format = matrix.format;
      if (format.element == Element::fp4 || format.element == Element::int16 ||
          format.element == Element::blocks || format.input.kind == InputQuantization::Kind::per_block ||
          format.input.order) {
        throw Error("{} is {}, which has no CUDA kernel; use --device cpu", matrix.name, matrix.scheme);
      }
      if (matrix.outputs > kMostOutputs) {
        throw Error("{} has {} outputs, and the CUDA kernels take {}; use --device cpu", matrix.name,
                    matrix.outputs, kMostOutputs);
      }
    }
    for (const StateSpec& spec : graph.states) {
      if (shared_bytes_of(delta_rule_of(spec)) <= resources_.context.queue().max_shared_bytes) continue;
      throw Error("a recurrent state of {} x {} does not fit the shared memory of {}; use --device cpu",
                  spec.key_dim, spec.value_dim, name());
    }
  }

  int64_t working_bytes(const Graph& graph, const Capacity& capacity) const override {
    int64_t bytes = Arena::bytes_for(graph, make_tasks(graph, resources_.settings.is_exact),
                                     resources_.largest_extent(capacity));
    for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
      if (!graph.borrowed.contains(id)) bytes += stored_bytes(graph.matrices[id]);
    }
    return bytes - weight_bytes(graph) + StepBuffer::input_bytes(graph, capacity) +
           StateStore::spare_bytes(graph, capacity);
  }

  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity,
                                const Program* lender) override {
    return resources_.or_fail_all([&] {
      require_kernels(graph);
      resources_.context.enter();
      if (resources_.links) resources_.links->connect();
      return std::make_unique<CudaProgram>(resources_, graph, capacity,
                                           static_cast<const CudaProgram*>(lender));
    });
  }

 private:
  Resources resources_;
};

}  // namespace

std::unique_ptr<Device> open_gpu(const DeviceSettings& settings) { return std::make_unique<Gpu>(settings); }

}  // namespace moraine::cuda
