#include "device/cpu/stage_list.h"

#include <algorithm>
#include <utility>

namespace moraine::cpu {
namespace {

bool has_own_stage(const Op& op) {
  return std::visit([]<typename Held>(const Held&) { return HasOwnStage<Held>; }, op);
}

// The tasks of two stages that need nothing of each other. An adapter's few tasks would leave threads idle in
// a stage of their own, so they go first in that of its product.
class SideBySide final : public Stage {
 public:
  SideBySide(StagePtr first, StagePtr second) : first_(std::move(first)), second_(std::move(second)) {}

  int prepare(RunningStep& step) override {
    num_first_ = first_->prepare(step);
    return num_first_ + second_->prepare(step);
  }

  int most_tasks_at_once() const override { return second_->most_tasks_at_once(); }

  void run(const RunningStep& step, int task, float* scratch) const override {
    run_several(step, {task, task + 1}, scratch);
  }

  void run_several(const RunningStep& step, Range tasks, float* scratch) const override {
    const int cut = std::clamp(num_first_, tasks.begin, tasks.end);
    if (cut > tasks.begin) first_->run_several(step, {tasks.begin, cut}, scratch);
    if (cut < tasks.end) second_->run_several(step, Range{cut, tasks.end} + -num_first_, scratch);
  }

 private:
  StagePtr first_;
  StagePtr second_;
  int num_first_ = 0;  // in this step
};

}  // namespace

std::vector<Range> cut_into_stages(const Graph& graph) {
  const auto fuses = [&](const Node& a, const Node& b) {
    if (std::holds_alternative<op::Lora>(b.op)) {
      return !matrices_multiplied(a.op).empty() && std::ranges::count(b.inputs, a.outputs[0]) == 0;
    }
    return !has_own_stage(a.op) && !has_own_stage(b.op) && !traits_of(b.op).reads_cache &&
           graph.type(a.outputs[0]).rows == graph.type(b.outputs[0]).rows;
  };
  std::vector<Range> stages;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (node == 0 || !fuses(graph.nodes[node - 1], graph.nodes[node])) stages.push_back({node, node});
    ++stages.back().end;
  }
  return stages;
}

StagePtr stage_for(std::span<const Node> nodes, const StageContext& context) {
  if (nodes.size() == 2 && has_own_stage(nodes[0].op)) {
    return std::make_unique<SideBySide>(stage_for(nodes.last(1), context),
                                        stage_for(nodes.first(1), context));
  }
  return std::visit(
      [&]<typename Held>(const Held& op) {
        if constexpr (HasOwnStage<Held>) {
          return make_stage(op, nodes[0], context);
        } else {
          return make_row_stage(nodes, context);
        }
      },
      nodes[0].op);
}

int64_t most_scratch_floats(const Graph& graph, const WeightStore& weights) {
  int64_t floats = 0;
  for (const Node& node : graph.nodes) {
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { scratch_floats(op, node, graph); }) {
            floats = std::max(floats, scratch_floats(op, node, graph));
          } else if constexpr (requires { scratch_floats(op, weights); }) {
            floats = std::max(floats, scratch_floats(op, weights));
          }
        },
        node.op);
  }
  for (const ValueType& type : graph.values) {
    floats = std::max<int64_t>(floats, 2 * type.width);  // for row ops
  }
  return floats;
}

}  // namespace moraine::cpu
