#include <array>

#include "device/cpu/stage.h"

namespace moraine::cpu {
namespace {

constexpr int kRowsPerHeadTask = 48;

// An odd number of lines, as in the arena.
int64_t padded_outputs(int outputs) { return round_up(outputs, kPanelWidth) | kPanelWidth; }

// A task is one head's matrix times a block of rows. Products write whole panels, which would run into the
// next head, so they go through the scratch.
class HeadProductStage final : public Stage {
 public:
  HeadProductStage(const Node& node, const StageContext& context)
      : kernels_(context.kernels),
        weights_(context.weights),
        matrices_(std::get<op::HeadLinear>(node.op).matrices),
        x_(context[node.inputs[0]]),
        y_(context[node.outputs[0]]) {}

  int prepare(RunningStep& step) override {
    num_blocks_ = ceil_div(step.num_rows(y_.type.rows), kRowsPerHeadTask);
    return num_blocks_ * num_heads();
  }

  void run(const RunningStep& step, int task, float* scratch) const override {
    const int head = task / num_blocks_;
    const Range rows = share({0, step.num_rows(y_.type.rows)}, task % num_blocks_, num_blocks_);
    const int size = y_.type.width / num_heads();
    std::array<const std::byte*, kRowsPerHeadTask> inputs;
    std::array<float*, kRowsPerHeadTask> outputs;
    for (int i = 0; i < rows.size(); ++i) {
      const float* input = x_.row(rows.begin + i) + head * (x_.type.width / num_heads());
      inputs[i] = reinterpret_cast<const std::byte*>(input);
      outputs[i] = scratch + i * padded_outputs(size);
    }
    kernels_.multiply({.matrix = weights_.matrix(matrices_[head]),
                       .first_panel = 0,
                       .panel_stride = 1,
                       .inputs = std::span(inputs).first(rows.size()),
                       .outputs = std::span(outputs).first(rows.size()),
                       .upcoming = weights_.matrix(matrices_[(head + 1) % num_heads()]).panel(0)});
    for (int i = 0; i < rows.size(); ++i) std::copy_n(outputs[i], size, y_.row(rows.begin + i) + head * size);
  }

 private:
  int num_heads() const { return static_cast<int>(matrices_.size()); }

  const Kernels& kernels_;
  const WeightStore& weights_;
  std::span<const MatrixId> matrices_;
  Buffer x_;
  Buffer y_;
  int num_blocks_ = 0;  // of rows, in this step
};

}  // namespace

StagePtr make_stage(const op::HeadLinear& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<HeadProductStage>(node, context);
}

int64_t scratch_floats(const op::HeadLinear& op, const Node& /*node*/, const Graph& graph) {
  return kRowsPerHeadTask * padded_outputs(graph.matrices[op.matrices.front()].outputs);
}

}  // namespace moraine::cpu
