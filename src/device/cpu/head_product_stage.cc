#include <array>
#include <utility>

#include "device/cpu/stage.h"

namespace moraine::cpu {
namespace {

constexpr int kRowsPerHeadTask = 48;

// A row's share of the scratch: its outputs, then its quantised inputs with a line of slack. It is an odd
// number of lines, as in the arena.
int64_t floats_per_row(const PanelLayout& layout) {
  const int64_t num_lines = layout.num_panels + ceil_div(layout.quantized_row_bytes, kLineBytes) + 1;
  return (num_lines | 1) * kPanelWidth;
}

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
    const PackedMatrix& matrix = weights_.matrix(matrices_[head]);
    const PanelLayout& layout = matrix.layout();
    float* rotated = scratch + kRowsPerHeadTask * floats_per_row(layout);
    std::array<const std::byte*, kRowsPerHeadTask> inputs;
    std::array<float*, kRowsPerHeadTask> outputs;
    for (int i = 0; i < rows.size(); ++i) {
      const float* input = x_.row(rows.begin + i) + head * (x_.type.width / num_heads());
      outputs[i] = scratch + i * floats_per_row(layout);
      inputs[i] = reinterpret_cast<const std::byte*>(input);
      if (!layout.is_integer()) continue;
      if (layout.format.input.rotate) {
        kernels_.rotate_blocks(std::exchange(input, rotated), layout.inputs, rotated);
      }
      auto* quantized = reinterpret_cast<std::byte*>(outputs[i] + layout.num_panels * kPanelWidth);
      kernels_.quantize(input, layout, quantized);
      inputs[i] = quantized;
    }

    // In four long streams, as in a ProductStage.
    const int num_sets = ceil_div(layout.num_panels, Product::kPanelsPerSet);
    const PackedMatrix& next = weights_.matrix(matrices_[(head + 1) % num_heads()]);
    for (int set = 0; set < num_sets; ++set) {
      kernels_.multiply({.matrix = matrix,
                         .first_panel = set,
                         .panel_stride = num_sets,
                         .inputs = std::span(inputs).first(rows.size()),
                         .outputs = std::span(outputs).first(rows.size()),
                         .upcoming = set + 1 < num_sets ? matrix.panel(set + 1) : next.panel(0)});
    }
    const int size = y_.type.width / num_heads();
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

int64_t scratch_floats(const op::HeadLinear& op, const WeightStore& weights) {
  int64_t floats = 0;
  for (const MatrixId id : op.matrices) {
    const PanelLayout& layout = weights.matrix(id).layout();
    floats = std::max(floats, kRowsPerHeadTask * floats_per_row(layout) + layout.inputs);
  }
  return floats;
}

}  // namespace moraine::cpu
