#include "device/cpu/routing.h"
#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {

RowOp RowOpBinder::operator()(const op::Route& op) const {
  const Router router{op, op.bias ? context_.weights.vector(*op.bias) : nullptr,
                      op.expert_scales ? context_.weights.vector(*op.expert_scales) : nullptr};
  return [router, logits = input(0), ids = input(op.experts_by_token ? 1 : 0), y = y_](
             const RunningStep&, int row, float* scratch) {
    const auto [token, copy] = std::div(row, router.op.top_k);
    if (copy != 0) return;  // a token's first row makes them all
    const int id = router.op.experts_by_token ? static_cast<int>(*ids.row(token)) : 0;
    router.choose(std::span(logits.row(token), logits.type.width), id, y.row<Choice>(row), scratch);
  };
}

RowOp RowOpBinder::operator()(const op::Combine& /*op*/) const {
  return [kernels = kernels_, x = input(0), routes = input(1), y = y_](const RunningStep& step, int row,
                                                                       float*) {
    std::fill_n(y.row(row), y.type.width, 0.0F);
    const Range copies = step.copies_of(row, x.type);
    for (int copy = copies.begin; copy < copies.end; ++copy) {
      kernels->add_scaled(y.row(row), x.row(copy), routes.row<Choice>(copy)->weight, y.type.width,
                          y.row(row));
    }
  };
}

}  // namespace moraine::cpu
