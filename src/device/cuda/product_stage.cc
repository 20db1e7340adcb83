#include <utility>

#include "device/cuda/exchanges.h"
#include "device/cuda/stage.h"

// Products, and the routing that decides which rows an expert's has.
namespace moraine::cuda {
namespace {

// How a value of groups is cut up and laid out in a plan. The dispatch and its products each work it out.
class GroupsShape {
 public:
  GroupsShape(Value groups, const StageContext& context)
      : type_(context.type(groups)),
        start_(context.at<int>(groups)),
        num_sharers_(type_.rows == Rows::received ? context.exchanges->num_ranks() : 1) {}

  // Tiles of many rows pay once an expert can expect to fill half of a small one.
  int tile_rows(const Extent& extent) const {
    return extent.num_rows(type_) / num_sharers_ > type_.width * kFewRows / 2 ? kManyRows : kFewRows;
  }
  int most_tiles(const Extent& extent) const {
    return std::min(extent.num_rows(type_), extent.num_rows(type_) / tile_rows(extent) + type_.width);
  }
  Groups groups(const Extent& extent) const {
    return {start_, reinterpret_cast<ExpertTile*>(start_ + 1 + extent.num_rows(type_)), start_ + 1};
  }

 private:
  ValueType type_;
  int* start_;
  int num_sharers_;  // of the received places, about one in so many is in use
};

Product product_of(const Task& task, const StageContext& context) {
  const WeightStore::Set& matrices = context.weights.matrices(*task.node);
  return {.method = task.method,
          .matrices = matrices.views,
          .outputs = matrices.first.outputs,
          .inputs = round_up(context.width(task.inputs[0]), kInputStep),
          .x = context.operand(task.inputs[0]),
          .y = context.at(task.outputs[0]),
          .num_live = context.num_live(task.outputs[0])};
}

// Of a matrix, or of one for each head.
Stage dense_product(const Task& task, const StageContext& context) {
  Product product = product_of(task, context);
  product.num_heads = context.type(task.inputs[0]).copies;
  return [product, matrix = context.weights.matrices(*task.node).first,
          rows = context.type(task.outputs[0]).rows, &queue = context.queue,
          &blas = context.blas](const Extent& extent) {
    const int num_rows = extent.count(rows);
    if (num_rows <= kFewRows) return launch(queue, product, std::min(num_rows, 1), kFewRows);
    if (product.num_heads > 1 || !blas.multiply(matrix, product, num_rows)) {
      return launch(queue, product, ceil_div(num_rows, kManyRows), kManyRows);
    }
    if (matrix.type == Type::int8 || matrix.bias != nullptr) finish_sums(queue, product, num_rows);
  };
}

Stage expert_product(const Task& task, const StageContext& context) {
  Product product = product_of(task, context);
  product.rows_per_x = context.type(task.outputs[0]).copies / context.type(task.inputs[0]).copies;
  return [product, shape = GroupsShape(task.inputs[1], context),
          &queue = context.queue](const Extent& extent) mutable {
    product.groups = shape.groups(extent);
    launch(queue, product, shape.most_tiles(extent), shape.tile_rows(extent));
  };
}

Stage routing_stage(const op::Route& op, const Task& task, const StageContext& context) {
  const bool is_sigmoid = op.scoring == op::Route::Scoring::sigmoid;
  const Routing routing{.num_live = context.num_live(task.outputs[0]),
                        .logits = context.at(task.inputs[0]),
                        .bias = context.weights.keep(op.bias),
                        .routes = context.at<Route>(task.outputs[0]),
                        .num_experts = context.width(task.inputs[0]),
                        .top_k = op.top_k,
                        .num_groups = op.num_groups,
                        .top_groups = op.top_groups,
                        .scale = op.scale,
                        .least_total = is_sigmoid ? op::Route::kLeastSigmoidTotal : 0,
                        .is_sigmoid = is_sigmoid,
                        .renormalize = op.renormalize};
  return [routing, rows = context.type(task.outputs[0]).rows, &queue = context.queue](const Extent& extent) {
    launch(queue, routing, extent.count(rows));
  };
}

Stage grouping_stage(const Task& task, StageContext& context) {
  const ValueType& type = context.type(task.outputs[0]);
  Grouping grouping{.num_live = context.num_live(task.outputs[0]),
                    .routes = context.at<Route>(task.inputs[0]),
                    .top_k = type.copies,
                    .num_experts = type.width,
                    .loads = std::exchange(context.next_loads, context.next_loads + type.width)};
  return [grouping, rows = type.rows, shape = GroupsShape(task.outputs[0], context),
          &queue = context.queue](const Extent& extent) mutable {
    grouping.num_tokens = extent.count(rows);
    grouping.tile_rows = shape.tile_rows(extent);
    grouping.groups = shape.groups(extent);
    if (grouping.num_tokens > 0) launch(queue, grouping);
  };
}

}  // namespace

Stage make_product_stage(const Task& task, StageContext& context) {
  const Op& op = task.node->op;
  if (holds_alternative<op::Linear>(op) || holds_alternative<op::HeadLinear>(op)) {
    return dense_product(task, context);
  }
  if (holds_alternative<op::GroupedLinear>(op)) return expert_product(task, context);
  if (const auto* route = std::get_if<op::Route>(&op)) return routing_stage(*route, task, context);
  return holds_alternative<op::Dispatch>(op) ? grouping_stage(task, context) : Stage();
}

}  // namespace moraine::cuda
