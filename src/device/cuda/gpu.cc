#include "device/cuda/gpu.h"

#include <numeric>

#include "device/cuda/program.h"

namespace moraine::cuda {
namespace {

// A grid has 65,535 blocks along the outputs, of 16 each.
constexpr int kMostOutputs = 65'535 * 16;

// For what CUDA, cuBLASLt and NCCL take as they go: code, graphs, buffers, and allocations rounded up.
constexpr int kReservedShare = 32;

class CudaGpu final : public Gpu {
 public:
  CudaGpu(const GpuSettings& settings, ThreadPool& pool) : resources_(settings, pool) {}

  std::string name() const override { return resources_.context.name(); }

  int64_t usable_bytes(double share) const override {
    resources_.context.enter();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking about memory");
    const auto allowed = static_cast<int64_t>(std::min(share * static_cast<double>(total), 1.0 * free));
    return std::max<int64_t>(allowed - static_cast<int64_t>(total) / kReservedShare, 0);
  }

  void require_kernels(const Graph& graph) const override {
    for (const Matrix& matrix : graph.matrices) {
      if (matrix.format.element == Element::int16) {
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
    const ArenaLayout arena(lower(graph, resources_.settings.exact), resources_.largest_extent(capacity));
    int64_t bytes = std::reduce(arena.slot_bytes.begin(), arena.slot_bytes.end());
    for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
      if (!graph.borrowed.contains(id)) bytes += stored_bytes(graph.matrices[id]);
    }
    return bytes - weight_bytes(graph) + StepBuffer::input_bytes(graph, capacity) +
           StateStore::spare_bytes(graph, capacity);
  }

  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity) override {
    require_kernels(graph);
    resources_.context.enter();
    if (resources_.links) resources_.links->connect();
    if (const int64_t bytes = capacity.num_outputs * int64_t{sizeof(Token)}; bytes > drawn_.bytes()) {
      drawn_ = Memory::on_gpu(bytes, "drawn tokens");
      drawn_on_host_ = Memory::pinned(bytes, "drawn tokens");
    }
    return std::make_unique<CudaProgram>(resources_, graph, capacity, nullptr);
  }

  void start(Plan& any_plan, const Step& step, std::span<const int> hidden_rows,
             std::span<const DrawRequest> draws) override {
    auto& plan = dynamic_cast<CudaPlan&>(any_plan);
    plan.start(step, {hidden_rows.empty() ? nullptr : running_->result(1), hidden_rows, draws});
    running_ = &plan.program();
    num_draws_ = static_cast<int>(draws.size());
    const Sampling sampling{running_->result(0), running_->result_width(0), running_->draws(),
                            drawn_.data<int>()};
    launch(resources_.context.queue(), sampling, num_draws_);
    resources_.context.copy(drawn_on_host_.data(), drawn_.data(), num_draws_ * int64_t{sizeof(Token)},
                            cudaMemcpyDeviceToHost);
  }

  std::span<const Token> finish() override {
    running_->finish();
    return {drawn_on_host_.data<Token>(), static_cast<size_t>(num_draws_)};
  }

  ResultRows fetch_logits(std::span<const int> rows) override {
    std::vector<Range> runs;
    for (const int row : rows) {
      if (runs.empty() || runs.back().end != row) runs.push_back({row, row});
      ++runs.back().end;
    }
    return running_->fetch(0, runs);
  }

 private:
  Resources resources_;
  CudaProgram* running_ = nullptr;
  int num_draws_ = 0;
  Memory drawn_;
  Memory drawn_on_host_;
};

}  // namespace

std::unique_ptr<Gpu> open_gpu(const GpuSettings& settings, ThreadPool& pool) {
  return std::make_unique<CudaGpu>(settings, pool);
}

}  // namespace moraine::cuda
