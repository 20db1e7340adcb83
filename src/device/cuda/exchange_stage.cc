#include <numeric>

#include "device/cuda/exchanges.h"
#include "device/cuda/stage.h"

namespace moraine::cuda {

// Its scratch is [rank][row][widest], as NCCL takes the same amount from every rank.
Stage make_stage(const op::GatherColumns& op, const Task& task, StageContext& context) {
  Links& links = context.exchanges->links();
  const int widest = std::ranges::max(op.widths);
  std::vector<int> columns;
  for (int index = 0; index < std::ssize(op.widths); ++index) {
    columns.resize(columns.size() + op.widths[index]);
    std::iota(columns.end() - op.widths[index], columns.end(), index * widest);
  }
  float* const gathered = context.at(task.outputs[1]);
  RowOp unpack = row_op_of(task, context);
  RowOp pad{.kind = RowOp::Kind::scale,
            .num_live = unpack.num_live,
            .copies = unpack.copies,
            .x = unpack.x,
            .x_width = unpack.x_width,
            .width = unpack.x_width,
            .y_stride = widest};
  unpack.kind = RowOp::Kind::unpack_gathered;
  unpack.x = gathered;
  unpack.x_width = widest;
  unpack.columns = context.weights.keep(columns);
  const bool is_wanted = !op.to_leader_only || links.ranks().tensor_rank() == 0;
  return [=, type = context.type(task.outputs[0]), &links,
          &queue = context.queue](const Extent& extent) mutable {
    const int num_rows = extent.num_rows(type);
    const int64_t floats_each = int64_t{num_rows} * widest;
    pad.y = gathered + links.ranks().tensor_rank() * floats_each;
    if (pad.width < widest) launch(queue, pad, num_rows);
    links.gather(pad.width < widest ? pad.y : pad.x, gathered, floats_each);
    if (is_wanted) launch(queue, unpack, num_rows);
  };
}

Stage make_stage(const op::AllReduce& /*op*/, const Task& task, StageContext& context) {
  return [x = context.arena[task.inputs[0]], y = context.arena[task.outputs[0]],
          type = context.type(task.outputs[0]), &links = context.exchanges->links()](const Extent& extent) {
    links.all_reduce(x, y, int64_t{extent.num_rows(type)} * type.width, type.element);
  };
}

// All ranks but one have zeros, so the order of the sum changes nothing.
Stage make_stage(const op::GatherEmbeddings& /*op*/, const Task& task, StageContext& context) {
  return make_stage(op::AllReduce(), task, context);
}

Stage make_stage(const op::SendToExperts& op, const Task& task, StageContext& context) {
  const ValueType& routes = context.type(task.inputs[1]);
  const int64_t row_bytes = context.tasks.layout(task.inputs[0]).row_bytes;
  const auto travellers = [&](const std::vector<Value>& values) -> Travellers {
    return {context.arena[values[1]], context.type(values[1]).copies * int64_t{sizeof(Route)},
            context.arena[values[0]], row_bytes};
  };
  const Exchanges::Cargo cargo{.tokens = travellers(task.inputs),
                               .num_live = context.num_live(task.inputs[0]),
                               .rows = context.type(task.inputs[0]).rows,
                               .num_experts = routes.width,
                               .top_k = routes.copies,
                               .row_bytes = static_cast<int>(row_bytes),
                               .outgoing = context.arena[task.outputs[2]],
                               .incoming = context.arena[task.outputs[3]]};
  Unpacking unpacking{.to = travellers(task.outputs),
                      .top_k = routes.copies,
                      .own_top_k = context.type(task.outputs[1]).copies,
                      .row_bytes = cargo.row_bytes,
                      .first_expert = op.own_experts.begin,
                      .num_experts = op.own_experts.size()};
  context.received_routes = context.at<Route>(task.outputs[1]);
  return [cargo, unpacking, &exchanges = *context.exchanges, &queue = context.queue](Extent& extent) mutable {
    unpacking.from = exchanges.dispatch(cargo, extent);
    launch(queue, unpacking, extent.num_received);
  };
}

Stage make_stage(const op::CollectFromExperts& /*op*/, const Task& task, StageContext& context) {
  const Exchanges::Returns returns{context.at(task.inputs[0]), context.width(task.inputs[0]),
                                   context.at(task.outputs[1]), context.at(task.outputs[2])};
  RowOp copy = row_op_of(task, context);
  copy.kind = RowOp::Kind::scale;
  copy.x = returns.sums;
  return [returns, copy, type = context.type(task.outputs[0]), &exchanges = *context.exchanges,
          &queue = context.queue](Extent& extent) {
    exchanges.combine(returns, extent);
    launch(queue, copy, extent.num_rows(type));
  };
}

}  // namespace moraine::cuda
