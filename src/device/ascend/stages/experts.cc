#include <numeric>

#include "device/ascend/stages/dispatchers.h"

namespace moraine::ascend {
namespace {

// 310P has no fused gate for every number of experts. A softmax over the chosen logits is the renormalised
// one.
void route_on_310p(Queue& queue, const op::Route& op, const View& logits, const Routes& routes) {
  const auto softmax = [&](const View& x, View y) {
    queue.launch(MORAINE_ACLNN(Softmax), x, -1, y);
    return y;
  };
  const View best = op.renormalize ? queue.temporary_like(routes.weights) : routes.weights;
  const View experts = queue.temporary(ACL_INT64, best.shape);
  queue.launch(MORAINE_ACLNN(Topk), op.renormalize ? logits : softmax(logits, queue.temporary_like(logits)),
               op.top_k, -1, true, true, best, experts);
  queue.launch(MORAINE_ACLNN(Cast), experts, ACL_INT32, routes.experts);
  if (op.renormalize) softmax(best, routes.weights);
  if (op.scale != 1) scale(queue, routes.weights, op.scale, routes.weights);
}

LocalExperts local_experts(const op::Experts& op, int num_experts, Workbench& at) {
  const Range own = op.own_experts.value_or(Range{0, num_experts});
  std::vector numbers(num_experts, own.size());
  std::iota(numbers.begin() + own.begin, numbers.begin() + own.end, 0);
  return {at.weights.for_experts(std::span(op.matrices).first(own.size())),
          at.weights.for_experts(op.down_projections()),
          op.split,
          own,
          num_experts,
          at.weights.integers(numbers, ACL_INT32, {num_experts})};
}

// As RowSplit::whole_outputs().
void run_sliced(Workbench& at, const LocalExperts& experts, const View& x, const Routes& routes,
                const View& y) {
  const op::RowSplit& split = experts.split;
  if (split.inputs.size() <= 1 || split.stays_partial) return run_in_place(at, experts, x, routes, y);
  const View own = at.queue.temporary(y.type, {y.rows(), experts.down.values.shape[1]});
  run_in_place(at, experts, x, routes, own);
  split.all_reduce ? at.links.tensor_ranks.all_reduce(at.queue, own, y)
                   : gather_columns(at, own, widths_of(split.outputs), y);
}

}  // namespace

Stage make_stage(const op::Route& op, const Node& node, Workbench& at) {
  std::optional<View> bias;
  if (op.bias) bias = at.weights.constant(op.bias->read(), ACL_FLOAT, {op.bias->size});
  return [&at, &op, &node, bias] {
    const Routes routes = at.routes(node.outputs[0]);
    if (at.queue.is_310p()) return route_on_310p(at.queue, op, *at[node.inputs[0]], routes);
    const View logits = cast(at.queue, *at[node.inputs[0]], ACL_FLOAT);
    const int is_sigmoid = op.scoring == op::Route::Scoring::sigmoid ? 1 : 0;
    const bool has_groups = op.top_groups < op.num_groups;
    const int by_best_two = has_groups && logits.width() > op.num_groups ? is_sigmoid : 0;
    at.queue.launch(MORAINE_ACLNN(MoeGatingTopK), logits, bias, op.top_k, has_groups ? op.top_groups : 1,
                    has_groups ? op.num_groups : 1, by_best_two, op.renormalize ? 1 - is_sigmoid : 0,
                    is_sigmoid, /*out_flag=*/false, op.scale, op::Route::kLeastTotal, routes.weights,
                    routes.experts, at.queue.temporary_like(logits));
  };
}

Stage make_stage(const op::Experts& op, const Node& node, Workbench& at) {
  const ValueType& choices = at.graph.type(node.inputs[1]);
  std::function<void(const View&)> count;
  if (at.links.tensor_ranks.index() == 0) {
    count = at.loads.watch(op.layer, choices, ValueLayout::most_rows(at.capacity, choices.rows));
  }
  return [&at, &op, &node, count, experts = local_experts(op, choices.width, at)] {
    const Routes routes = at.routes(node.inputs[1]);
    if (count) count(routes.experts);
    (op.own_experts ? dispatch : run_sliced)(at, experts, *at[node.inputs[0]], routes, *at[node.outputs[0]]);
  };
}

}  // namespace moraine::ascend
