#include <utility>

#include "device/cuda/exchanges.h"
#include "device/cuda/stage.h"

// Products, and the routing that decides which rows an expert's has.
namespace moraine::cuda {
namespace {

// How sorted routes are cut up and laid out in a plan. The sort and its products each work it out.
class SortedShape {
 public:
  SortedShape(Value sorted, const StageContext& context)
      : type_(context.type(sorted)),
        start_(context.at<int>(sorted)),
        num_sharers_(type_.rows == Rows::received ? context.exchanges->num_ranks() : 1) {}

  // Tiles of many rows pay once an expert can expect to fill half of a small one.
  int tile_rows(const Extent& extent) const {
    return extent.num_rows(type_) / num_sharers_ > type_.width * kFewRows / 2 ? kManyRows : kFewRows;
  }
  int most_tiles(const Extent& extent) const {
    return std::min(extent.num_rows(type_), extent.num_rows(type_) / tile_rows(extent) + type_.width);
  }
  SortedRoutes sorted(const Extent& extent) const {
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
          .y_type = type_of(context.type(task.outputs[0]).element),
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

Routing::Scoring scoring_of(const op::Route& op) {
  if (op.scoring == op::Route::Scoring::softmax) return Routing::Scoring::softmax;
  return op.scoring == op::Route::Scoring::sigmoid ? Routing::Scoring::sigmoid
                                                   : Routing::Scoring::sqrt_softplus;
}

}  // namespace

Stage make_stage(const op::Linear& /*op*/, const Task& task, StageContext& context) {
  return dense_product(task, context);
}

Stage make_stage(const op::HeadLinear& /*op*/, const Task& task, StageContext& context) {
  return dense_product(task, context);
}

Stage make_stage(const op::GroupedLinear& /*op*/, const Task& task, StageContext& context) {
  Product product = product_of(task, context);
  product.rows_per_x = context.type(task.outputs[0]).copies / context.type(task.inputs[0]).copies;
  return [product, shape = SortedShape(task.inputs[1], context),
          &queue = context.queue](const Extent& extent) mutable {
    product.sorted = shape.sorted(extent);
    launch(queue, product, shape.most_tiles(extent), shape.tile_rows(extent));
  };
}

Stage make_stage(const op::Route& op, const Task& task, StageContext& context) {
  const Routing routing{
      .num_live = context.num_live(task.outputs[0]),
      .logits = context.at(task.inputs[0]),
      .bias = context.weights.keep(op.bias),
      .expert_scales = context.weights.keep(op.expert_scales),
      .experts_by_token = op.experts_by_token ? context.weights.keep(*op.experts_by_token) : nullptr,
      .token_ids = op.experts_by_token ? context.at(task.inputs[1]) : nullptr,
      .routes = context.at<Route>(task.outputs[0]),
      .num_experts = context.width(task.inputs[0]),
      .top_k = op.top_k,
      .num_groups = op.num_groups,
      .top_groups = op.top_groups,
      .scale = op.scale,
      .least_total = op.scoring == op::Route::Scoring::softmax ? 0 : op::Route::kLeastTotal,
      .scoring = scoring_of(op),
      .renormalize = op.renormalize};
  return [routing, rows = context.type(task.outputs[0]).rows, &queue = context.queue](const Extent& extent) {
    launch(queue, routing, extent.count(rows));
  };
}

Stage make_stage(const op::SortRoutes& /*op*/, const Task& task, StageContext& context) {
  const ValueType& type = context.type(task.outputs[0]);
  Sorting sorting{.num_live = context.num_live(task.outputs[0]),
                  .routes = context.at<Route>(task.inputs[0]),
                  .top_k = type.copies,
                  .num_experts = type.width,
                  .loads = std::exchange(context.next_loads, context.next_loads + type.width)};
  return [sorting, rows = type.rows, shape = SortedShape(task.outputs[0], context),
          &queue = context.queue](const Extent& extent) mutable {
    sorting.num_tokens = extent.count(rows);
    sorting.tile_rows = shape.tile_rows(extent);
    sorting.sorted = shape.sorted(extent);
    if (sorting.num_tokens > 0) launch(queue, sorting);
  };
}

}  // namespace moraine::cuda
