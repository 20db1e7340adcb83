#include <stdexcept>

#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {
namespace {

RowOp bind_row_op(const Node& node, const StageContext& context) {
  return std::visit(
      [&]<typename Held>(const Held& op) -> RowOp {
        if constexpr (std::invocable<RowOpBinder, Held>) return RowOpBinder(node, context)(op);
        throw std::logic_error(std::string(Held::kTraits.name) + " is no row op");
      },
      node.op);
}

// A task is a token. Where every op works on a token's copies alike, it is one copy, so that the threads can
// share a single token's experts, and each goes on with the rows that it has just written.
class RowStage final : public Stage {
 public:
  RowStage(std::span<const Node> nodes, const StageContext& context)
      : type_(context[nodes[0].outputs[0]].type) {
    for (const Node& node : nodes) {
      const ValueType& type = context[node.outputs[0]].type;
      ops_.push_back({bind_row_op(node, context), type});
      by_copy_ &= type.copies == type_.copies && !holds_alternative<op::Route>(node.op);
    }
  }

  int prepare(RunningStep& step) override {
    return step.num_rows(type_.rows) * (by_copy_ ? type_.copies : 1);
  }

  int most_tasks_at_once() const override { return by_copy_ ? type_.copies : 1; }

  void run(const RunningStep& step, int task, float* scratch) const override {
    for (const auto& [compute, type] : ops_) {
      const Range rows = by_copy_ ? overlap(step.copies_of(task / type.copies, type), {task, task + 1})
                                  : step.copies_of(task, type);
      for (int row = rows.begin; row < rows.end; ++row) compute(step, row, scratch);
    }
  }

 private:
  struct BoundOp {
    RowOp compute;
    ValueType type;
  };

  ValueType type_;  // of the first op's output
  bool by_copy_ = true;
  std::vector<BoundOp> ops_;
};

}  // namespace

bool has_kernel(const Op& op) {
  return std::visit(
      []<typename Held>(const Held&) { return HasOwnStage<Held> || std::invocable<RowOpBinder, Held>; }, op);
}

StagePtr make_row_stage(std::span<const Node> nodes, const StageContext& context) {
  return std::make_unique<RowStage>(nodes, context);
}

}  // namespace moraine::cpu
